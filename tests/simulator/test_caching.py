import asyncio

import pytest

from tests.support.simulated_api import (
    ADAPTIVE,
    HOUR,
    OPUS,
    SHORT,
    SONNET,
    Api,
    assistant,
    text,
    tool,
    tool_result,
    tool_use,
    user,
    words,
)

MARKED = user(text(900, SHORT))
MARKED_1H = user(text(900, HOUR))


async def test_entries_are_written_only_at_markers():
    api = Api()
    assert await api.split(user(text(900), text(600, SHORT), text(30))) == (0, 0, 1500, 30)
    assert await api.split(user(text(900), text(600, SHORT), text(60))) == (1500, 0, 0, 60)
    assert await api.split(user(text(900), text(300, SHORT))) == (0, 0, 1200, 0)
    assert await api.split(user(text(900), text(600))) == (0, 0, 0, 1500)
    api.sim.reset_cache()
    assert await api.read(user(text(900), text(600, SHORT))) == 0


async def test_a_read_renews_from_the_start_of_the_request():
    api = Api()
    reads = [await api.read(MARKED, at=time) for time in (0, 299, 598, 898)]
    assert reads == [0, 900, 900, 0]


async def test_generation_time_uses_up_the_lifetime():
    api = Api()
    response = await api.send(MARKED, stream=True)
    api.now = 200
    await response.read()
    assert await api.read(MARKED, at=301) == 0


async def test_requests_sent_together_each_pay_for_the_write():
    api = Api()
    assert await asyncio.gather(api.split(MARKED), api.split(MARKED)) == [(0, 0, 900, 0)] * 2
    assert await api.read(MARKED) == 900


async def test_live_entries_survive_the_sweep_of_expired_ones():
    api = Api(min_cacheable_5_6=1)
    await api.ask(MARKED_1H)
    for number in range(1100):
        await api.read(
            user({"type": "text", "text": str(number), "cache_control": SHORT}), at=number
        )
    assert await api.read(MARKED_1H) == 900


@pytest.mark.parametrize(("positions", "back", "read"), [(20, 19, 900), (20, 20, 0), (5, 5, 0)])
async def test_lookback(positions, back, read):
    api = Api(lookback_positions=positions)
    await api.ask(MARKED)
    assert await api.read(user(text(900), *[text(3)] * (back - 1), text(3, SHORT))) == read


@pytest.mark.parametrize(("after", "read"), [(17, 900), (18, 0)])
async def test_adjacent_calls_and_results_share_a_position(after, read):
    api = Api()
    await api.ask(MARKED)
    ids = [f"t{number}" for number in range(30)]
    results = user(*map(tool_result, ids), *[text(3)] * (after - 1), text(3, SHORT))
    assert await api.read(user(text(900)), assistant(*map(tool_use, ids)), results) == read


@pytest.mark.parametrize(
    ("model", "below"), [(OPUS, 510), ("claude-sonnet-5", 1023), ("claude-haiku-4-5", 4095)]
)
async def test_minimum_size(model, below):
    api = Api()
    assert await api.split(user(text(below, SHORT)), model=model) == (0, 0, 0, below)
    assert await api.split(user(text(below + 3, SHORT)), model=model) == (0, 0, below + 3, 0)


async def test_mixed_lifetimes():
    api = Api()
    await api.ask(MARKED_1H)
    prompt = user(text(900), text(600, HOUR), text(300, SHORT), text(30))
    assert await api.split(prompt) == (900, 600, 300, 30)
    assert api.sim.calls[-1].usd == pytest.approx((180 + 4800 + 1500 + 120 + 600) / 1e6)
    assert await api.split(prompt, at=3599) == (1500, 0, 300, 30)


@pytest.mark.parametrize(
    ("reading", "meeting", "later"),
    [
        ("rewrites", (0, 900, 0, 0), 900),
        ("reads", (900, 0, 0, 0), 0),
        ("extends", (900, 0, 0, 0), 900),
    ],
)
async def test_an_hour_marker_meets_a_short_entry(reading, meeting, later):
    api = Api(hour_marker_on_short_entry=reading)
    await api.ask(MARKED)
    assert await api.split(MARKED_1H) == meeting
    assert await api.read(MARKED_1H, at=3000) == later


@pytest.mark.parametrize(
    ("reading", "reads"), [("renews", [900, 900]), ("reads", [900, 0]), ("misses", [0, 0])]
)
async def test_a_short_marker_meets_an_hour_entry(reading, reads):
    api = Api(short_marker_on_hour_entry=reading)
    await api.ask(MARKED_1H)
    assert [await api.read(MARKED, at=time) for time in (3000, 6000)] == reads


@pytest.mark.parametrize(("renews", "read"), [(False, 0), (True, 900)])
async def test_whether_a_hit_renews_shorter_entries(renews, read):
    api = Api(hit_renews_shorter_entries=renews)
    for time in (0, 200):
        await api.read(user(text(900, SHORT), text(300, SHORT)), at=time)
    assert await api.read(MARKED, at=400) == read


@pytest.mark.parametrize(("renews", "read"), [(True, 900), (False, 0)])
async def test_prewarming(renews, read):
    api = Api(prewarm_renews=renews)
    reply = await api.ask(MARKED, max_tokens=0)
    assert (reply["content"], reply["stop_reason"]) == ([], "max_tokens")
    assert api.sim.total_usd == pytest.approx(900 * 5 / 1e6)
    assert await api.read(MARKED, max_tokens=0, at=200) == 900
    assert await api.read(MARKED, at=400) == read


async def test_a_top_level_marker_goes_on_the_last_eligible_block():
    api = Api()
    assert await api.split(user(text(900), text(0)), cache_control=HOUR) == (0, 900, 0, 0)
    assert await api.split(MARKED_1H, cache_control=HOUR) == (900, 0, 0, 0)


@pytest.mark.parametrize("shared", [True, False])
async def test_a_string_is_one_text_block(shared):
    api = Api(string_and_block_share_a_key=shared)
    opening = [user(text(900)), assistant(tool_use("t"))]
    written = (await api.split(*opening, user(tool_result("t", [text(300, SHORT)]))))[2]
    flipped = user(tool_result("t", words(300), cache_control=SHORT))
    assert await api.read(*opening, flipped) == (written if shared else 0)
    await api.ask(MARKED)
    as_string = {"role": "user", "content": words(900)}
    assert await api.read(as_string, cache_control=SHORT) == (900 if shared else 0)


async def test_a_marker_inside_a_result_leaves_the_later_parts_out():
    result = user(tool_result("t", [text(300, SHORT), text(60)]))
    assert (await Api().split(user(text(900)), assistant(tool_use("t")), result))[3] == 60


async def test_key_order_counts_inside_a_tool_input_only():
    api = Api()
    rest = user(tool_result("t"), text(900, SHORT))
    await api.ask(user(text(3)), assistant(tool_use("t", a=1, b=2)), rest)
    reordered = dict(reversed(tool_use("t", a=1, b=2).items()))
    assert await api.read(user(text(3)), assistant(reordered), rest) > 900
    assert await api.read(user(text(3)), assistant(tool_use("t", b=2, a=1)), rest) == 0


async def test_the_attribution_block_is_stripped_only_when_first():
    api = Api()
    one, two = ({"type": "text", "text": f"x-anthropic-billing-header: cch={n};"} for n in (1, 2))
    assert await api.split(MARKED, system=[one, text(30)]) == (0, 0, 930, 0)
    assert await api.read(MARKED, system=[two, text(30)]) == 930
    assert await api.read(MARKED, system=[text(30), two]) == 0


LOOK = tool("look", cache_control=SHORT)
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
CITED = {"type": "document", "source": {"type": "url"}, "citations": {"enabled": True}}


@pytest.mark.parametrize(
    ("change", "settings_reach_tools", "levels_kept"),
    [
        ({"model": SONNET}, False, 0),
        ({"key": "other"}, False, 0),
        ({"headers": {"anthropic-workspace-id": "w"}}, False, 0),
        ({"tools": [{**LOOK, "name": "see"}]}, False, 0),
        ({"tools": [LOOK, tool("later", defer_loading=True)]}, True, 3),
        ({"tools": [LOOK, {"type": "web_search_20250305", "name": "web_search"}]}, True, 1),
        ({"system": [text(600, SHORT, "b")]}, True, 1),
        ({"speed": "fast"}, True, 1),
        ({"append": user(CITED)}, True, 1),
        ({"append": user(IMAGE)}, True, 2),
        ({"append": {"role": "system", "content": "Note."}}, True, 3),
        ({"tool_choice": {"type": "none"}}, True, 2),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, True, 2),
        ({"tool_choice": {"type": "auto"}, "thinking": ADAPTIVE}, True, 3),
        ({"output_config": {"effort": "medium"}}, True, 3),
        ({"output_config": {"effort": "low"}}, True, 0),
        ({"output_config": {"effort": "low"}}, False, 2),
        ({"output_config": {"format": {"type": "json_schema"}}}, False, 1),
        ({"beta": "effort-2025-11-24"}, True, 0),
        ({"beta": "thinking-binding-controls-2026-08-01"}, True, 3),
    ],
)
async def test_what_a_change_invalidates(change, settings_reach_tools, levels_kept):
    api = Api(settings_invalidate_tools_and_system=settings_reach_tools)
    fields = {"model": "claude-opus-5-5", "tools": [LOOK], "system": [text(600, SHORT)]}
    tools = (await api.split(MARKED, **fields))[2] - 1500
    changed = {**fields, **change}
    messages = [MARKED, changed.pop("append")] if "append" in change else [MARKED]
    assert (
        await api.read(*messages, **changed) == [0, tools, tools + 600, tools + 1500][levels_kept]
    )


@pytest.mark.parametrize(
    ("beta", "read"), [("afk-mode-2026-01-31", 3000), ("context-1m-2025-08-07", 0)]
)
async def test_only_some_betas_leave_the_cache_alone(beta, read):
    api = Api()
    await api.ask(user(text(3000, SHORT)), beta=beta)
    assert await api.read(user(text(3000, SHORT)), beta="fallback-credit-2026-06-01") == read
