import asyncio
import itertools
import json

import pytest

from proxy.simulator import Fault
from tests.support.agent import BYPASS, CLAUDE_CODE, CODE, DESIGN, Agent, pin, rules, table
from tests.support.gateway import SONNET, until
from tests.support.simulated_api import HOUR, SHORT, words

OLD_OPUS = "claude-opus-4-6"
SUBAGENT = {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}


def fixed(**caps):
    keepalive = {"policy": "fixed", "max_count": 3} | caps
    return rules("lossless", cache={"ttl": "client", "keepalive": keepalive})


@pytest.fixture
async def rig(start):
    return await start(fixed())


async def test_a_keepalive_is_the_last_request_as_sent_with_no_output(rig):
    headers = {"anthropic-beta": "effort-2025-11-24", "x-tokenthrift-project": "shop"}
    agent = Agent(rig, headers=headers, stream=True, output_config={"effort": "high"})
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table())
    await rig.idle(300)
    [keepalive] = rig.keepalives
    assert json.loads(keepalive.body) == agent.sent | {"max_tokens": 0, "stream": False}
    assert keepalive.credential == agent.call.credential
    assert keepalive.headers["anthropic-beta"] == "effort-2025-11-24"
    assert keepalive.usage["cache_read_input_tokens"] == agent.prompt_tokens
    record = rig.records[-1]
    assert (record.kind, record.project) == ("keepalive", "shop")
    assert record.conversation == agent.record.conversation
    assert record.actual_usd == pytest.approx(keepalive.usd)
    assert (record.baseline_usd, record.savings) == (0, {"cache_lifetime": -record.actual_usd})


@pytest.mark.parametrize(("marker", "ttl"), [(SHORT, 300), (HOUR, 3600)])
async def test_keepalives_come_just_in_time_and_spare_the_rewrite(rig, marker, ttl):
    agent = Agent(rig, size=30_000, marker=marker)
    await agent.say(DESIGN)
    await rig.idle(ttl * 3.5)
    times = [call.time for call in rig.simulator.calls]
    assert len(times) == 4
    assert all(0.8 * ttl < b - a < ttl for a, b in itertools.pairwise(times))
    await agent.say(DESIGN)
    assert agent.read > 30_000
    assert agent.record.miss is None
    assert agent.record.keepalive_return_usd == pytest.approx(
        agent.record.savings["cache_lifetime"], rel=0.01
    )


async def test_the_timing_runs_from_the_start_of_a_slow_request(rig):
    rig.simulator.fail_next(Fault(delay=0.1))
    started, asking = rig.clock.now, asyncio.create_task(Agent(rig).say(DESIGN))
    await until(lambda: rig.simulator.calls)
    rig.clock.now += 200
    await asking
    await rig.idle(99)
    [keepalive] = rig.keepalives
    assert keepalive.time < started + 300


async def test_the_server_sends_them_by_itself(rig):
    await Agent(rig).say(DESIGN)
    rig.clock.now += 295
    await until(lambda: len(rig.records) == 2)
    assert rig.records[1].usage.cache_read > 3000


async def test_the_count_is_capped_for_each_pause(rig):
    agent = Agent(rig)
    for pauses in (1, 2):
        await agent.say(DESIGN)
        await rig.idle(86_400)
        assert len(rig.keepalives) == 3 * pauses


async def test_the_dollars_are_capped(start):
    rig = await start(fixed(max_count=20, max_usd=0.015))
    await Agent(rig, size=30_000).say(DESIGN)
    await rig.idle(86_400)
    assert len(rig.keepalives) == 2
    assert sum(call.usd for call in rig.keepalives) <= 0.015


async def test_the_memory_is_capped_and_the_oldest_goes_first(start):
    rig = await start(fixed(max_count=1, max_memory_mb=1))
    for number in range(3):
        await Agent(rig, metadata={"user_id": "x" * 400_000}).say(f"{DESIGN} {number}")
    await rig.idle(300)
    kept = {record.conversation for record in rig.records[3:]}
    assert kept == {record.conversation for record in rig.records[1:3]}


async def test_they_stop_when_the_conversation_moves_on(rig):
    agent = Agent(rig)
    for _ in range(4):
        await agent.say(DESIGN)
        await rig.idle(200)
    assert not rig.keepalives
    await rig.idle(100)
    assert [json.loads(call.body)["messages"] for call in rig.keepalives] == [
        agent.sent["messages"]
    ]


@pytest.mark.parametrize(
    "headers", [{}, {"x-claude-code-session-id": "s"}], ids=["bare", "session"]
)
async def test_they_stop_when_the_conversation_is_compacted(rig, headers):
    agent = Agent(rig, headers=headers)
    await agent.say(DESIGN)
    await agent.say("CRITICAL: Respond with TEXT ONLY. Summarize the conversation.")
    await rig.idle(3600)
    assert not rig.keepalives


async def test_they_stop_when_one_misses(rig):
    await Agent(rig).say(DESIGN)
    rig.simulator.reset_cache()
    await rig.idle(3600)
    assert len(rig.keepalives) == 1
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


@pytest.mark.parametrize("status", [400, 401, 429])
async def test_they_stop_when_one_fails(rig, status):
    await Agent(rig).say(DESIGN)
    rig.simulator.fail_next(Fault(status=status))
    await rig.idle(3600)
    assert [call.status for call in rig.keepalives] == [status]


async def test_they_stop_when_the_rules_turn_them_off(rig):
    await Agent(rig).say(DESIGN)
    await rig.edit_rules(fixed(enabled=False))
    await rig.idle(3600)
    assert not rig.keepalives


async def test_none_goes_out_for_an_entry_that_expired_while_the_machine_slept(rig):
    await Agent(rig).say(DESIGN)
    rig.clock.now += 1000
    await rig.idle(3600)
    assert not rig.keepalives


async def test_none_outlives_a_restart(rig):
    await Agent(rig).say(DESIGN)
    await rig.restart(fixed())
    await rig.idle(3600)
    assert not rig.keepalives


EXCLUDED = {
    "subscription": {"headers": {"anthropic-beta": "oauth-2025-04-20"}},
    "thread": {
        "headers": {"anthropic-beta": "message-threads-2026-08-12"},
        "thread": {"type": "create"},
    },
    "side call": {"headers": {"x-claude-code-request-class": "auxiliary"}},
    "finished subagent": {"headers": SUBAGENT},
    "bypass": {"headers": BYPASS},
    "thinking budget": {"model": OLD_OPUS, "thinking": {"type": "enabled", "budget_tokens": 2000}},
    "output format": {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
    "forced tool": {"model": OLD_OPUS, "thinking": None, "tool_choice": {"type": "any"}},
}


@pytest.mark.parametrize("options", EXCLUDED.values(), ids=EXCLUDED)
async def test_none_goes_out_for(rig, options):
    agent = Agent(rig, size=9000, marker=SHORT, **options)
    await agent.say(DESIGN)
    assert agent.written > 9000
    await rig.idle(3600)
    assert not rig.keepalives


async def test_a_subagent_that_waits_for_a_tool_is_kept_alive(rig):
    await Agent(rig, headers=SUBAGENT).say(DESIGN, calls="Bash")
    await rig.idle(300)
    assert len(rig.keepalives) == 1


@pytest.mark.parametrize("failures", [1, 2])
async def test_what_keepalives_spared_is_booked_when_the_client_has_to_retry(lossless, failures):
    agent = Agent(lossless, size=30_000, marker=HOUR)
    await agent.say(DESIGN)
    await lossless.idle(3600 * 1.5)
    lossless.simulator.fail_next(Fault(status=529, count=failures))
    await agent.say(DESIGN, status=529)
    for _ in range(failures - 1):
        await agent.send(status=529)
    await agent.send()
    assert agent.record.keepalive_return_usd == pytest.approx(agent.read * (8e-6 - 0.2e-6))
    assert lossless.total("keepalive_return_usd") == agent.record.keepalive_return_usd


async def test_another_models_entry_is_not_kept_once_a_trim_has_replaced_it(start):
    rig = await start(rules("aggressive", cache={"ttl": "client"}))
    agent = Agent(rig, marker=SHORT, headers=CLAUDE_CODE, thinking=None)
    await agent.say(DESIGN, calls="Bash")
    for number in range(6):
        await agent.give(f"Run {number}. {words(15_000)}", calls="Bash")
    await agent.give("ok")
    await agent.say(CODE, headers=pin("sonnet"))
    assert agent.record.trims
    await rig.idle(1000)
    assert {call.model for call in rig.keepalives} == {SONNET}
