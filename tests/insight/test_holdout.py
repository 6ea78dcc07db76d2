"""The holdout comparison finds what is there, and nothing else."""

import random

import pytest

from benchmarks.holdout import sessions
from proxy.ledger.holdout import Comparison, Session
from tests.support.agent import CHORE, Agent, rules
from tests.support.gateway import OPUS, running

FOUND = ("higher", "lower")


def verdicts(holdout, treated):
    return {name: each.verdict for name, each in Comparison.of(holdout, treated).measures.items()}


@pytest.mark.parametrize(("held", "treated"), [(25, 225), (100, 100)])
def test_with_no_effect_it_raises_few_alarms(held, treated):
    alarms = 0
    for seed in range(150):
        rng = random.Random(seed)
        found = verdicts(sessions(rng, held), sessions(rng, treated))
        alarms += any(verdict in FOUND for verdict in found.values())
    assert alarms / 150 <= 0.05


def test_it_finds_a_fifth_more_requests_per_turn():
    for seed in range(10):
        rng = random.Random(seed)
        comparison = Comparison.of(sessions(rng, 600), sessions(rng, 600, more_requests=0.2))
        turns = comparison.measures["requests_per_user_turn"]
        assert turns.verdict == "higher"
        assert turns.change == pytest.approx(0.2, abs=0.1)
        assert turns.interval[0] < turns.leave_one_out[0] < turns.change < turns.leave_one_out[1]


def test_few_sessions_are_not_enough_however_large_the_gap():
    rng = random.Random(0)
    found = verdicts(sessions(rng, 19), sessions(rng, 500, more_requests=3))
    assert set(found.values()) == {"not_enough_data"}
    assert set(verdicts([], [Session()]).values()) == {"not_enough_data"}


def test_one_runaway_session_is_no_finding():
    usual = [Session(1.0, 1, 9 + number % 3, 2, 10, 1) for number in range(40)]
    runaway = Session(500.0, 1, 3000, 2, 10, 1)
    measures = Comparison.of(usual, [*usual, runaway]).measures
    assert measures["usd_per_conversation"].change > 10
    assert measures["usd_per_conversation"].leave_one_out[0] == pytest.approx(0)
    assert not any(measure.verdict in FOUND for measure in measures.values())
    assert measures["tool_error_rate"].verdict == "no_clear_change"


def test_a_finding_that_needs_one_session_says_so():
    usual = [Session(1.0, 1, 100 + number % 2 * 20, 1) for number in range(30)]
    seen = [
        verdicts(usual, [s._replace(requests=s.requests + more / 10) for s in usual])
        for more in range(0, 120, 2)
    ]
    in_order = dict.fromkeys(each["requests_per_user_turn"] for each in seen)
    assert list(in_order) == ["no_clear_change", "rests_on_one_session", "higher"]


@pytest.mark.parametrize("extra_requests", [0, 1])
async def test_a_cheaper_model_that_takes_more_turns_is_caught(tmp_path, report, extra_requests):
    """Five requests a turn on average, and with the planted rise six on the routed model."""
    async with running(tmp_path, rules(holdout=0.5)) as rig:
        played = {"holdout": 0, "treated": 0}
        while min(played.values()) < 30:
            session = {"x-tokenthrift-session": str(sum(played.values()))}
            agent = Agent(rig, size=30, thinking=None, headers=session)
            await agent.say(CHORE, calls="Bash")
            arm, is_routed = agent.record.arm, agent.answer.model != OPUS
            played[arm] += 1
            for _ in range(2 + played[arm] % 3 + is_routed * extra_requests):
                await agent.give("fine", calls="Bash")
            await agent.give("fine")

    holdout = report(rig.data_dir, "--json")["holdout"]
    assert (holdout["holdout_sessions"], holdout["treated_sessions"]) == tuple(played.values())
    turns = holdout["measures"]["requests_per_user_turn"]
    assert turns["change"] == pytest.approx(extra_requests / 5, abs=0.02)
    assert turns["verdict"] == ("higher" if extra_requests else "no_clear_change")
    assert holdout["measures"]["usd_per_conversation"]["verdict"] == "lower"
    assert "Tool error rate 0.0% 0.0% - not enough data" in report(rig.data_dir)


async def test_a_session_is_charged_for_its_subagents_and_keepalives(tmp_path, report):
    keeps_alive = {"keepalive": {"policy": "fixed", "max_count": 2}, "ttl": "client"}
    async with running(tmp_path, rules(holdout=1e-9, cache=keeps_alive)) as rig:
        session = {"x-claude-code-session-id": "one"}
        await Agent(rig, size=30_000, headers=session).say(CHORE)
        await Agent(rig, headers=session | {"x-claude-code-agent-id": "a"}).say(CHORE)
        await rig.idle(900)
    assert rig.keepalives
    figures = report(rig.data_dir, "--json")
    measures = figures["holdout"]["measures"]
    assert measures["usd_per_conversation"]["treated"] == pytest.approx(figures["actual_usd"])
    assert measures["requests_per_user_turn"]["treated"] == 2
    assert "That is not enough data" in report(rig.data_dir)
