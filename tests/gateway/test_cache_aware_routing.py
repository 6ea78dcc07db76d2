import pytest

from proxy.simulator import Fault
from tests.support.agent import (
    CLAUDE_CODE,
    CODE,
    DEBUG,
    DESIGN,
    LOOKUP,
    Agent,
    pin,
    rules,
)
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.support.simulated_api import SHORT

NO_KEEPALIVES = rules(cache={"ttl": "client", "keepalive": {"enabled": False}})


async def test_a_large_warm_cache_is_not_given_up_for_one_question_and_a_cold_one_is(start):
    rig = await start(NO_KEEPALIVES)
    headless = {"user-agent": "claude-cli/2.1.358 (external, sdk-cli)"}
    agent = Agent(rig, size=300_000, marker=SHORT, tools=None, headers=headless)
    await agent.say(DESIGN)
    assert (await agent.say(CODE)).model == OPUS
    [decision] = [each for each in agent.record.decisions if each.topic == "routing"]
    dollars = {option.name: option.usd for option in decision.options}
    assert dollars[OPUS] < dollars[SONNET]
    await rig.idle(600)
    assert (await agent.say(LOOKUP)).model != OPUS


async def test_a_subagent_switches_although_its_parent_is_warm(rig):
    session = CLAUDE_CODE | {"x-claude-code-session-id": "one"}
    parent = Agent(rig, size=90_000, marker=SHORT, headers=session)
    await parent.say(DESIGN, calls="Bash")
    child = Agent(rig, marker=SHORT, headers=session | {"x-claude-code-agent-id": "a"})
    assert (await child.say(LOOKUP)).model == HAIKU
    assert (await parent.give("Found it.")).model == OPUS
    assert parent.read > 90_000


async def test_haikus_price_step_is_counted(rig):
    per_token = []
    for size in (60_000, 120_000):
        agent = Agent(rig, size=size, marker=SHORT)
        await agent.say(LOOKUP)
        [decision] = [each for each in agent.record.decisions if each.topic == "routing"]
        [haiku] = [option for option in decision.options if option.name == HAIKU]
        per_token.append(haiku.terms["this request"] / size)
    assert per_token[1] / per_token[0] == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("marker", [None, SHORT], ids=["our markers", "the client's"])
async def test_the_way_back_is_kept_alive_and_within_lookback(start, marker):
    rig = await start(rules(cache={"ttl": "client", "keepalive": {"policy": "fixed"}}))
    agent = Agent(rig, size=30_000, marker=marker)
    await agent.say(DESIGN)
    await agent.say(DESIGN)
    left_on_opus = agent.prompt_tokens
    await agent.say(LOOKUP, calls="Bash", headers=pin("haiku"))
    for _ in range(12):
        await rig.idle(60)
        assert (await agent.give("ok", calls="Bash")).model == HAIKU
    await agent.give("ok")
    assert (await agent.say(DEBUG)).model == OPUS
    assert agent.read == left_on_opus
    assert [call.model for call in rig.keepalives] == [OPUS, OPUS]
    upkeep = [record.savings for record in rig.records if record.kind == "keepalive"]
    assert all(savings.keys() == {"routing"} and savings["routing"] < 0 for savings in upkeep)


async def test_repeated_failures_escalate_a_tier_at_a_time_inside_the_loop(rig):
    agent = Agent(rig)
    await agent.say(LOOKUP, calls="Bash")
    models = [(await agent.give("Exit code 1", True, calls="Bash")).model for _ in range(7)]
    assert models == [HAIKU, HAIKU, SONNET, SONNET, SONNET, OPUS, OPUS]
    assert [r.escalation for r in rig.records if r.escalation] == ["failing_tools"] * 2
    assert (await agent.give("ok")).model == OPUS
    assert not rig.refusals


async def test_failures_between_successes_do_not_escalate(rig):
    agent = Agent(rig)
    await agent.say(LOOKUP, calls="Bash")
    for failed in (True, True, False, True, True, False):
        assert (await agent.give("output", failed, calls="Bash")).model == HAIKU


async def test_a_blind_retry_escalates(start):
    limits = {"failed_rounds": 10, "blind_retries": 1}
    agent = Agent(await start(rules(routing={"escalate_after": limits})))
    same = {"calls": "Bash", "arguments": {"command": "make"}}
    await agent.say(LOOKUP, **same)
    assert (await agent.give("Exit code 2", True, **same)).model == HAIKU
    assert (await agent.give("Exit code 2", True, **same)).model == SONNET
    assert agent.record.escalation == "blind_retry"


async def test_a_complaint_escalates_but_never_above_the_requested_model(start):
    agent = Agent(await start(rules(rules=[{"tier": "haiku"}])), model=SONNET)
    assert (await agent.say(LOOKUP)).model == HAIKU
    assert (await agent.say("That did not work.")).model == SONNET
    assert agent.record.escalation == "user_complaint"
    assert (await agent.say("It still does not work.")).model == SONNET


@pytest.mark.parametrize(
    ("fault", "stream"),
    [({"status": 529}, False), ({"status": 429}, True), ({"error_after": 0}, True)],
    ids=["overloaded", "rate-limited", "overloaded in the stream"],
)
async def test_a_busy_routed_model_falls_back_and_the_loss_is_routings(start, fault, stream):
    rig = await start(NO_KEEPALIVES)
    agent = Agent(rig, size=30_000, marker=SHORT, stream=stream)
    await agent.say(LOOKUP, calls="Bash")
    rig.simulator.fail_next(Fault(model=HAIKU, **fault))
    assert (await agent.give("ok", calls="Bash")).model == OPUS
    assert b"error" not in agent.answer.raw
    assert [record.outcome for record in rig.records] == ["ok", "retried", "ok"]
    assert agent.record.escalation == "overloaded"
    assert agent.record.savings.keys() == {"routing"}
    assert agent.record.savings["routing"] == pytest.approx(-30_000 * 4.8e-6, rel=0.05)
    assert (await agent.give("ok")).model == OPUS


async def test_the_fallback_is_tried_once(rig):
    rig.simulator.fail_next(Fault(status=529, count=5))
    await Agent(rig).say(LOOKUP, status=529)
    await Agent(rig).say(DESIGN, status=529)
    assert [call.model for call in rig.simulator.calls] == [HAIKU, OPUS, OPUS]
