"""Promise 7: traffic and upstreams that are out to make the gateway dearer than going direct."""

import asyncio
import random

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.cli import main
from proxy.simulator import Assumptions, Fault
from tests.support.agent import CLAUDE_CODE, CODE, DESIGN, Agent, markers_in, pin, rules
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.support.in_process import beside_direct, in_process
from tests.support.losing_traffic import (
    LOSING,
    AnswersKeepalives,
    DropsAfterFiveMinutes,
    NeverReads,
    OnlyOpusAnswers,
    agent,
    detour_past_expiry,
    easy_then_hard,
    easy_turn_that_grows,
    one_shot_among_chats,
    person_who_returns,
    shared_prefix_left_to_expire,
    subagent_that_is_resumed,
    tool_loop,
    traffic,
    unmarked_one_shot,
)
from tests.support.simulated_api import SHORT, words

RENEWS_NOTHING = Assumptions(prewarm_renews=False)


def bound(conversations):
    """As docs/gateway.md states it."""
    return 1.015 + 2.4 / conversations


def lost(rig):
    return sum(record.actual_usd - record.baseline_usd for record in rig.records)


@settings(max_examples=3)
@given(
    kinds=st.lists(st.sampled_from(LOSING), min_size=2, unique=True),
    apart=st.sampled_from([0, 60, 2000]),
    seed=st.integers(0, 1000),
)
def test_ninety_losing_conversations_cost_at_most_a_twentieth_more(kinds, apart, seed):
    draw = random.Random(seed)
    conversations = [(draw.choice(kinds), draw.randint(2000, 12_000)) for _ in range(90)]
    _, ratio = asyncio.run(beside_direct(traffic(conversations, apart)))
    assert ratio <= 1.05


@pytest.mark.parametrize(
    ("kind", "lever", "apart", "upstream"),
    [
        (one_shot_among_chats, "cache_markers", 1200, {}),
        (easy_then_hard, "routing", 1200, {}),
        (easy_turn_that_grows, "routing", 0, {}),
        (detour_past_expiry, "routing", 0, {}),
        (subagent_that_is_resumed, "routing", 400, {}),
        (shared_prefix_left_to_expire, "routing", 4000, {}),
        (tool_loop, "cache_markers", 100, {"simulator": NeverReads}),
        (person_who_returns, "cache_lifetime", 2000, {"simulator": NeverReads}),
    ],
)
async def test_a_losing_lever_is_stopped_within_the_bound(kind, lever, apart, upstream):
    rig, ratio = await beside_direct(traffic([(kind, 9000)] * 30, apart), **upstream)
    assert 1 < ratio <= bound(30)
    assert any(lever in record.limited for record in rig.records)


@pytest.mark.parametrize(
    "own", [[], [{"name": "a", "when": {"client": "other"}, "tier": "sonnet"}]]
)
async def test_a_model_that_keeps_refusing_is_not_tried_after_each_cooldown(tmp_path, own):
    path = tmp_path / "rules.yaml"
    path.write_text(rules(rules=own))
    play = traffic([(unmarked_one_shot, 9000)] * 30, 4000)
    rig, ratio = await beside_direct(play, str(path), simulator=OnlyOpusAnswers)
    one_refusal = max(record.actual_usd for record in rig.records if record.model == SONNET)
    assert 1 < ratio <= bound(30) + one_refusal * ratio / rig.simulator.total_usd
    assert sum(record.rule == "resting" for record in rig.records) >= 20


async def test_the_bound_holds_for_cheap_traffic():
    async def on_haiku(rig, number, size):
        each = agent(rig, number, size if number % 3 else 700, model=HAIKU)
        await each.say(DESIGN)
        if not number % 3:
            yield 5
            await each.say("Go on.")

    _, ratio = await beside_direct(traffic([(on_haiku, 6000)] * 90, 1200))
    assert 1 < ratio <= bound(90)


async def test_a_stopped_lever_tries_again_and_carries_on_if_that_pays():
    async with in_process() as rig:
        await traffic([(easy_then_hard, 6000)] * 20, 400)(rig)
        assert rig.records[-2].rule == "resting"
        for number in range(20, 85):
            await rig.idle(500)
            await agent(rig, number, 6000, marker=SHORT).say(CODE)
    assert [record.model for record in rig.records[-5:]] == [SONNET] * 5


async def test_other_traffic_and_other_tenants_keep_the_lever():
    async with in_process() as rig:
        await traffic([(one_shot_among_chats, 9000)] * 30, 10)(rig)
        stopped, plain = agent(rig, 30, 9000), agent(rig, 31, 6000, tools=None)
        stranger = agent(rig, 32, 9000, headers={"x-api-key": "another"})
        for each in (stopped, plain, stranger):
            await each.say(DESIGN)
    assert [bool(markers_in(each.sent)) for each in (stopped, plain, stranger)] == [0, 1, 1]


async def test_what_a_lever_has_saved_lets_it_bet_more():
    losing = [(one_shot_among_chats, 9000)] * 24
    async with in_process() as rig:
        await traffic([(tool_loop, 9000)] * 6 + losing, 30)(rig)
    assert lost(rig) < 0 and not any(record.limited for record in rig.records)


async def test_a_chosen_tier_and_a_rule_for_a_whole_job_are_not_held_back(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text(rules(rules=[{"name": "bulk", "when": {"project": "bulk"}, "tier": "sonnet"}]))
    async with in_process(str(path)) as rig:
        await traffic([(easy_then_hard, 6000)] * 12, 400)(rig)
        assert rig.records[-2].rule == "resting"
        for number, headers in enumerate([pin("sonnet"), {"x-tokenthrift-project": "bulk"}] * 8):
            each = agent(rig, 12 + number, 6000, marker=SHORT, headers=headers)
            assert (await each.say(CODE)).model == SONNET
        assert (await agent(rig, 99, 6000, marker=SHORT).say(f"{CODE} +sonnet")).model == SONNET


async def test_requests_that_are_under_way_together_share_the_limit(rig):
    rig.simulator.fail_next(Fault(delay=0.3, count=20))
    await asyncio.gather(*(agent(rig, n, 9000, marker=SHORT).say(CODE) for n in range(20)))
    assert 1 <= [record.model for record in rig.records].count(SONNET) <= 4


async def test_the_limit_outlasts_a_restart_and_is_shown(rig):
    await traffic([(easy_then_hard, 6000)] * 12, 400)(rig)
    assert await rig.metric("lever_rests_total", lever="routing", cause="loss") == 1
    await rig.restart("balanced")
    await rig.idle(7 * 86_400)
    each = agent(rig, 12, 6000, marker=SHORT)
    assert (await each.say(CODE)).model == OPUS
    arguments = ["explain", each.record.id, "--data-dir", str(rig.data_dir)]
    explained = " ".join(
        (await asyncio.to_thread(CliRunner().invoke, main, arguments)).output.split()
    )
    assert "Loss limit: no routing" in explained and f"lost ${lost(rig):.4f}" in explained
    held = sum("routing" in record.limited for record in rig.records)
    page = (await rig.get("/?period=all")).raw.decode()
    assert f"The loss limit held back routing on {held} calls" in page


@pytest.mark.parametrize(
    ("upstream", "fault"),
    [
        ({"simulator": AnswersKeepalives}, f"a keep-alive on {OPUS} was answered with output"),
        ({"assumptions": RENEWS_NOTHING}, f"a keep-alive on {OPUS} did not keep its entry"),
    ],
)
async def test_a_keepalive_that_does_not_work_is_the_last_for_hours(upstream, fault):
    rig, ratio = await beside_direct(traffic([(person_who_returns, 30_000)] * 6, 2000), **upstream)
    assert len(rig.keepalives) == 1 and ratio < 1
    assert [record.upstream_fault for record in rig.records if record.upstream_fault] == [fault]


async def test_keepalives_that_fall_due_together_wait_for_the_first(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text(rules("lossless", cache={"ttl": "client", "keepalive": {"policy": "fixed"}}))

    class Slow(AnswersKeepalives):
        async def send(self, request):
            await asyncio.sleep(0.001)
            return await super().send(request)

    async with in_process(str(path), simulator=Slow) as rig:
        for number in range(8):
            await agent(rig, number, 6000, marker=SHORT).say(DESIGN)
        await rig.idle(3000)
    assert len(rig.keepalives) == 1


async def test_an_hour_that_is_billed_and_not_kept_is_not_bought_again(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text(rules("lossless", cache={"ttl": "1h"}))
    async with in_process(str(path), simulator=DropsAfterFiveMinutes) as rig:
        await traffic([(person_who_returns, 9000)] * 2, 2000)(rig)
    requests = [record for record in rig.records if record.kind == "request"]
    assert [bool(record.usage.cache_write_1h) for record in requests] == [1, 1, 0, 0, 0, 0]


async def test_after_a_clock_step_a_warm_cache_is_not_rewritten_unseen():
    async def stepping(rig):
        own, behind = rig.clock, [0]
        rig.simulator._clock = lambda: own() - behind[0]
        each = Agent(rig, size=60_000, marker=SHORT, headers=CLAUDE_CODE, thinking=None)
        for turn in range(12):
            await each.say(words(300), DESIGN)
            step = 7200 * (turn % 4 == 1)
            behind[0] += step
            rig.clock.now += step + 20

    rig, ratio = await beside_direct(stepping)
    assert not any(record.usage.cache_write_1h for record in rig.records)
    true_loss = rig.simulator.total_usd * (1 - 1 / ratio)
    assert lost(rig) == pytest.approx(true_loss, abs=1e-6)
