import pytest

from proxy.simulator import Reply
from tests.support.simulated_api import (
    ADAPTIVE,
    HAIKU,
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

STALE = "bound to a different conversation"
CONTROLS = "thinking-binding-controls-2026-08-01"
DROP = {
    "beta": CONTROLS,
    "thinking": {**ADAPTIVE, "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
}
TOOLS = [tool("look"), tool("see")]


async def step(api, history, **fields):
    """One more tool call, opened by 1,000 tokens of hidden thinking."""
    call_id = f"t{len(history)}"
    api.sim.script(Reply([tool_use(call_id, a=1, b=2)], thinking_tokens=1000))
    reply = await api.ask(*history, **fields)
    history += [assistant(*reply["content"]), user(tool_result(call_id))]


async def loop(api, **fields):
    history = [user(text(900))]
    for _ in range(3):
        await step(api, history, **fields)
    return history


def without_thinking(history, *places):
    return [assistant(*m["content"][1:]) if i in places else m for i, m in enumerate(history)]


async def thinking_billed(api, history, **fields):
    bare = without_thinking(history, *range(1, len(history) - 1, 2))
    return sum(await api.split(*history, **fields)) - sum(await api.split(*bare, **fields))


async def test_hidden_thinking_is_billed_as_input_even_after_a_restart():
    history = await loop(Api())
    assert history[1]["content"][0]["thinking"] == ""
    assert await thinking_billed(Api(), history) == 3000


async def test_what_counts_as_a_change():
    api = Api()
    history = await loop(api, tools=TOOLS)
    edited = [*history[:2], user(tool_result("t1", "short")), *history[3:]]
    assert "messages.3.content.0" in await api.refusal(*edited, tools=TOOLS)
    assert STALE in await api.refusal(user(text(3)), *history, tools=TOOLS)
    assert STALE in await api.refusal(*without_thinking(history, 3), tools=TOOLS)
    assert STALE in await api.refusal(*history, tools=TOOLS, system="New.")
    assert STALE in await api.refusal(*history, tools=TOOLS[:1])
    assert STALE in await api.refusal(*history, tools=[TOOLS[0], tool("see", defer_loading=True)])
    assert STALE in await api.refusal(*edited, tools=TOOLS, path="/v1/messages/count_tokens")


async def test_what_does_not_count():
    api = Api()
    history = await loop(api, tools=TOOLS)
    history[0] = {"role": "user", "content": words(900).strip() + "\n"}
    history[1]["content"][1]["input"] = {"b": 2, "a": 1}
    history[2] = user(tool_result("t1", [text(3, SHORT)]))
    tools = [*reversed(TOOLS), tool("later", defer_loading=True)]
    assert await thinking_billed(api, history, tools=tools, output_config={"effort": "low"}) == 3000
    for omitted in [(1,), (1, 3), (5,), (1, 5)]:
        await api.ask(*without_thinking(history, *omitted), tools=tools)


async def test_restoring_an_omitted_block_is_a_change():
    api = Api()
    full = await loop(api)
    shortened = without_thinking(full, 1)
    await step(api, shortened)
    await api.ask(*shortened)
    assert "messages.7.content.0" in await api.refusal(*full, *shortened[-2:])


async def test_a_deferred_tool_counts_once_it_is_loaded():
    api, later = Api(), tool("later", defer_loading=True)
    loaded = tool_result("t", [{"type": "tool_reference", "tool_name": "later"}])
    history = [user(text(3)), assistant(tool_use("t")), user(loaded)]
    await step(api, history, tools=[TOOLS[0], later])
    assert api.sim.calls[0].usage["input_tokens"] > 1800
    assert STALE in await api.refusal(*history, tools=[TOOLS[0], {**later, "description": "New."}])


async def test_damage():
    api = Api()
    history = await loop(api)
    block = history[1]["content"][0]
    block["thinking"] = "added"
    assert "cannot be modified" in await api.refusal(*history)
    block.update(thinking="", signature="AAAA" + block["signature"][4:])
    assert "Invalid `signature`" in await api.refusal(*history)


async def test_redacted_thinking_round_trips_and_takes_no_marker():
    api = Api()
    api.sim.script(Reply([text(3), {"type": "redacted_thinking", "data": words(60)}]))
    said, redacted = (await api.ask(user(text(3))))["content"]
    assert await api.split(user(text(3)), assistant(said, redacted), user(text(3))) == (0, 0, 0, 69)
    marked = assistant(said, {**redacted, "cache_control": SHORT})
    assert "Extra inputs" in await api.refusal(user(text(3)), marked, user(text(3)))


async def test_drop_block_drops_stale_thinking_unbilled_and_must_be_resent():
    api = Api()
    history = await loop(api)
    history[2] = user(tool_result("t1", "short"))
    await step(api, history, **DROP)
    assert (await api.ask(*history, **DROP))["input_transformations"] == [
        {"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"}
        for path in ("messages.3.content.0", "messages.5.content.0")
    ]
    assert await thinking_billed(api, history, **DROP) == 2000
    assert STALE in await api.refusal(*history)
    assert "Extra inputs" in await api.refusal(*history, thinking=DROP["thinking"])
    assert "Extra inputs" in await Api(drop_block_supported=False).refusal(*history, **DROP)


@pytest.mark.parametrize(
    ("producer", "target", "billed"),
    [
        (OPUS, SONNET, 0),
        (SONNET, OPUS, 3000),
        (HAIKU, SONNET, 3000),
        ("claude-sonnet-5", HAIKU, 3000),
    ],
)
async def test_switching_models(producer, target, billed):
    api = Api()
    assert await thinking_billed(api, await loop(api, model=producer), model=target) == billed


async def test_thinking_is_read_again_after_switching_back():
    api = Api()
    history = await loop(api)
    await step(api, history, model=SONNET)
    assert await thinking_billed(api, history) == 4000
    assert await thinking_billed(Api(sonnet_5_6_thinking_readers=frozenset()), history) == 3000


async def test_an_edit_during_a_downgrade_fails_only_on_return():
    api = Api()
    history = await loop(api)
    reply = await api.ask(*history, system="New.", model=HAIKU, beta=CONTROLS)
    assert [t["reason"] for t in reply["input_transformations"]] == ["model_binding_mismatch"] * 3
    assert STALE in await api.refusal(*history, system="New.")


async def test_some_thinking_stays_in_its_organization():
    api = Api({"organizations": {"stranger": "other"}})
    history = await loop(api, model=SONNET)
    assert await thinking_billed(api, history, model=SONNET, key="rotated") == 3000
    assert await thinking_billed(api, history, model=SONNET, key="stranger") == 0


async def test_models_that_check_less():
    history = await loop(Api(), model=HAIKU)
    assert STALE in await Api().refusal(*history, model=HAIKU, system="New.")
    lenient = Api(lenient_models_refuse_edits=False)
    assert await thinking_billed(lenient, history, model=HAIKU, system="New.") == 3000
    older = await loop(Api(), model="claude-opus-5")
    assert await thinking_billed(Api(), older, system="New.") == 3000


async def test_haiku_4_5_forgets_thinking_at_a_new_user_turn():
    api = Api()
    fields = {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}
    history = await loop(api, **fields)
    assert await thinking_billed(api, history, **fields) == 3000
    assert await thinking_billed(api, [*history, user(text(3))], **fields) == 0


async def test_a_moved_marker_can_be_made_to_count():
    api = Api(marker_moves_keep_signatures=False)
    history = await loop(api)
    await api.ask(*history)
    assert STALE in await api.refusal(user(text(900, SHORT)), *history[1:])
