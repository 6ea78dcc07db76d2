"""Effort is lowered for one turn by a message that then stays in the history."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.simulator import Assumptions, Fault
from tests.support.agent import BYPASS, CHORE, CODE, DESIGN, LOOKUP, Agent, rules
from tests.support.captures import exported, verdict
from tests.support.gateway import SONNET, play
from tests.support.simulated_api import HOUR, SHORT

BETA = "mid-conversation-output-config-2026-07-01"
OWN_BETA = {"anthropic-beta": "per-turn-control-2026-07-01"}
EASY = {"name": "easy", "when": {"class": ["lookup", "chore"]}, "effort": "low"}
BY_RULE = rules("lossless", rules=[EASY])


def levels(agent):
    """The effort messages that were sent, by how many answers come before each."""
    found, answers = {}, 0
    for message in agent.sent["messages"]:
        answers += message["role"] == "assistant"
        if message["role"] == "system":
            assert message["content"] == []
            found[answers] = message["output_config"]["effort"]
    return found


async def test_a_rule_lowers_a_turn_and_the_next_gets_the_clients_level_back(start):
    agent, cached = Agent(await start(BY_RULE), marker=SHORT), []
    await agent.say(DESIGN)
    for step in (
        agent.say(LOOKUP, calls="Read"),
        agent.give("the file"),
        agent.say(CHORE),
        agent.say(CODE),
        agent.say(LOOKUP),
    ):
        before = agent.prompt_tokens
        await step
        cached.append(agent.read >= before)
    assert levels(agent) == {1: "low", 4: "medium", 5: "low"}
    assert [record.effort for record in agent.rig.records] == ["", "low", "low", "low", "", "low"]
    assert all(cached)
    assert {call.headers["anthropic-beta"] for call in agent.rig.simulator.calls} == {BETA}
    assert "output_config" not in agent.sent


async def test_its_saving_is_an_estimate_that_is_in_no_other_figure(start):
    agent = Agent(
        await start(rules("lossless", rules=[EASY], cache={"ttl": "client"})), marker=SHORT
    )
    await agent.say(LOOKUP)
    record = agent.record
    assert record.effort_estimate_usd == pytest.approx(record.usage.output * 20e-6 * (21 / 11 - 1))
    assert (record.savings, record.baseline_usd) == ({}, record.actual_usd)


@pytest.mark.parametrize(
    ("said", "options"),
    [
        (LOOKUP, {"output_config": {"effort": "high"}}),
        (LOOKUP, {"output_config": {"effort": "low"}}),
        (f"{LOOKUP} Think hard.", {}),
        (f"{LOOKUP} +opus", {}),
        (LOOKUP, {"headers": BYPASS}),
        (LOOKUP, {"model": "claude-opus-4-8"}),
        (LOOKUP, {"model": "claude-opus-5", "thinking": {"type": "disabled"}}),
    ],
)
async def test_it_is_not_lowered_against_the_person_or_the_model(start, said, options):
    agent = Agent(await start(BY_RULE), **options)
    await agent.say(said)
    assert (levels(agent), agent.record.effort) == ({}, "")


async def test_a_rule_never_raises_it(start):
    agent = Agent(await start(rules("lossless", rules=[{"name": "all", "effort": "high"}])))
    await agent.say(CODE)
    assert levels(agent) == {}


async def test_a_level_that_the_client_raises_later_takes_effect(start):
    agent = Agent(await start(BY_RULE))
    await agent.say(LOOKUP)
    await agent.say(CODE)
    agent.fields["output_config"] = {"effort": "max"}
    await agent.say(LOOKUP)
    assert levels(agent) == {0: "low", 1: "medium", 2: "max"}


async def test_a_turn_that_is_sent_again_at_a_raised_level_is_not_lowered(start):
    agent = Agent(await start(BY_RULE))
    await agent.say(CODE)
    await agent.say(LOOKUP)
    again = agent.fork(3)
    again.fields["output_config"] = {"effort": "max"}
    await again.send()
    await again.say(CODE)
    assert (levels(again), agent.rig.refusals) == ({}, [])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("other", [{"headers": BYPASS}, {"output_config": {"effort": "high"}}])
async def test_conversations_that_open_alike_each_keep_their_own(start, stream, other):
    rig = await start(BY_RULE)
    lowered, plain = Agent(rig, stream=stream), Agent(rig, stream=stream, **other)
    for said in (LOOKUP, CODE, DESIGN):
        for agent in (lowered, plain):
            agent.headers["x-api-key"] = "another" if said == DESIGN else "first"
            await agent.say(said if said == LOOKUP else f"{said} {agent is plain}")
    assert (levels(lowered), levels(plain), rig.refusals) == ({0: "low", 1: "medium"}, {}, [])


async def test_a_message_that_was_never_answered_does_not_come_back(start):
    agent = Agent(await start(BY_RULE))
    agent.rig.simulator.fail_next(Fault(status=500))
    await agent.say(LOOKUP, status=500)
    await agent.send(headers=BYPASS)
    await agent.say(CODE, headers={"x-api-key": "another"})
    assert (levels(agent), len(agent.rig.refusals)) == ({}, 1)


async def warm_and_long(rig, **options):
    """With a long prompt and turns of one request, no switch pays."""
    agent = Agent(rig, size=300_000, marker=HOUR, model=SONNET, **options)
    for _ in range(25):
        await agent.say(CODE)
    await agent.say(CHORE)
    return agent


@pytest.mark.parametrize(("setting", "expected"), [(True, {25: "low", 26: "medium"}), (False, {})])
async def test_an_easy_turn_that_stays_for_its_warm_cache_runs_low(start, setting, expected):
    rig = await start(rules(routing={"lower_effort": setting}))
    agent = await warm_and_long(rig, headers=OWN_BETA)
    await agent.say(CODE)
    assert (levels(agent), {call.model for call in rig.simulator.calls}) == (expected, {SONNET})
    assert agent.call.headers["anthropic-beta"] == OWN_BETA["anthropic-beta"]
    assert [record.miss for record in rig.records] == [None] * 27


async def test_a_turn_that_goes_to_haiku_keeps_its_effort(rig):
    agent = Agent(rig, marker=SHORT, headers=OWN_BETA)
    await agent.say(DESIGN)
    await agent.say(CHORE)
    assert (agent.record.tier, levels(agent)) == ("haiku", {})


async def test_the_beta_is_added_late_where_that_keeps_the_cache(start):
    rig = await start(assumptions=Assumptions(cache_neutral_betas=frozenset({BETA})))
    agent = await warm_and_long(rig)
    assert (levels(agent), agent.record.miss) == ({25: "low"}, None)


async def test_where_the_beta_costs_the_cache_that_is_booked_and_happens_once(rig):
    lost = (await warm_and_long(rig)).record
    assert lost.savings["effort"] == pytest.approx(-lost.miss.usd, rel=0.05)
    await rig.restart("balanced")
    other = await warm_and_long(rig, tools=[{"name": "Bash", "input_schema": {"type": "object"}}])
    assert (levels(other), other.record.miss) == ({25: "low"}, None)


async def test_a_refused_message_is_withdrawn_for_good(start):
    rig = await start(BY_RULE)
    rig.simulator.fail_next(Fault(status=400, message="messages.1.output_config: not permitted"))
    agent = Agent(rig)
    await agent.say(LOOKUP)
    assert agent.record.withdrawn == ("effort",)
    await agent.say(LOOKUP, headers={"x-api-key": "another"})
    assert (levels(agent), len(rig.refusals)) == ({1: "low"}, 1)


async def test_old_messages_are_left_out_for_a_model_that_would_refuse_them(start):
    agent = Agent(await start(BY_RULE))
    await agent.say(LOOKUP)
    agent.fields["model"] = "claude-opus-4-8"
    await agent.say(CODE)
    assert (levels(agent), agent.rig.refusals) == ({}, [])


async def test_counting_tokens_carries_the_messages(start):
    agent = Agent(await start(BY_RULE))
    await agent.say(LOOKUP)
    agent.messages.append({"role": "user", "content": CODE})
    body = {name: value for name, value in agent.body.items() if name != "max_tokens"}
    assert (await agent.rig.post(body, path="/v1/messages/count_tokens")).status == 200


async def test_a_bundle_reproduces_it(start):
    rig = await start(BY_RULE)
    await rig.restart(BY_RULE, capture=True)
    agent = Agent(rig, marker=SHORT, headers={"x-session-id": "one"})
    for said in (LOOKUP, "Stay on +sonnet", CODE, f"+auto {CHORE}", DESIGN):
        await agent.say(said)
    await rig.stop()
    found = await verdict(await exported(rig, agent.record.conversation))
    assert (found["matched"], found["differences"]) == (5, [])


EVENTS = ["easy", "hard", "bypass", "fork", "rewind", "resend", "new key", "new session"]


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*EVENTS, "easy", "observe", "lossless", BY_RULE]), max_size=12))
def test_a_message_stays_whatever_happens(events):
    async def scenario(rig):
        agent = Agent(rig, marker=SHORT, headers={"x-session-id": "first"})
        await agent.say(LOOKUP)
        for number, event in enumerate(events):
            before, said = levels(agent), f"{CODE if event == 'hard' else LOOKUP} ({number})"
            if event in ("new key", "new session"):
                agent.headers["x-api-key" if event == "new key" else "x-session-id"] = f"n{number}"
            elif event == "fork":
                await agent.fork().say(said, headers={"x-claude-code-request-class": "auxiliary"})
            elif event == "rewind" and len(agent.messages) > 2:
                agent = agent.fork(len(agent.messages) - 2)
            elif event == "resend" and len(agent.messages) > 2:
                agent = agent.fork(len(agent.messages) - 1)
                await agent.send(headers=BYPASS)
            elif event not in EVENTS:
                await rig.restart(event)
            answers = len(agent.messages) // 2
            await agent.say(said, headers=BYPASS if event == "bypass" else None)
            now = levels(agent)
            assert {n: v for n, v in now.items() if n < answers} == {
                n: v for n, v in before.items() if n < answers
            }
            assert now[max(now)] == (agent.record.effort or "medium")
            assert not (agent.record.effort and event in ("hard", "bypass"))
        assert rig.refusals == []

    play(scenario, BY_RULE)
