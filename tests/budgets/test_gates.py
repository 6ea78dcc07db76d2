import asyncio
import getpass
import re

import pytest

from proxy.simulator import Reply
from routing_rules.loader import RulesError, load_rules
from routing_rules.summary import summarize
from tests.support.agent import BYPASS, DESIGN, LOOKUP, Agent, rules
from tests.support.gateway import until
from tests.support.simulated_api import tool_result
from tests.support.team import PASSING


def gate(**settings):
    return rules("lossless", gates={"review": settings})


def pause_in(answer):
    return re.search(r"tokenthrift approve (\w+)", answer.json["error"]["message"])[1]


async def test_a_named_tool_pauses_until_approved_and_the_ledger_says_by_whom(start_team, database):
    team = await start_team(gate(after_tool=["bash", "deploy*"]), database)
    rig, key = team.rig, await team.key("ci")
    agent = Agent(rig, headers=key)
    await agent.say(DESIGN, calls="Read")
    await agent.give("text", calls="Bash")
    conversation = agent.record.conversation
    pause = pause_in(await agent.give("done", status=402))

    agent.rig = await team.another_node()
    assert pause_in(await agent.send(status=402, headers=BYPASS)) == pause
    await agent.fork(keep=2).give("another way round", status=402)
    (waiting,) = await team.json("approve")
    assert (waiting["id"], waiting["conversation"], waiting["key"]) == (pause, conversation, "ci")
    assert "nothing was approved" in await team.cli("approve", pause, "feed", status=1)

    assert "it ran Bash" in await team.cli("approve", pause, "--by", "on-call", "--note", "[ok]")
    await agent.send(calls="Read")
    (approval,) = agent.record.approvals
    assert (approval.id, approval.by, approval.gate) == (pause, "on-call", "review")
    explained = await team.cli("explain", agent.record.id)
    assert "by on-call" in explained and "[ok]" in explained
    await agent.give("text", calls="Bash")
    assert not agent.record.approvals
    assert pause_in(await agent.give("again", status=402)) != pause


async def test_a_paused_session_cannot_talk_its_way_on(start_team):
    team = await start_team(gate(failed_rounds=2), access=PASSING)
    rig = team.rig
    agent = Agent(rig, headers={"x-claude-code-session-id": "one"})
    await agent.say(DESIGN, calls="Bash")
    await agent.give("no", failed=True, calls="Bash")
    answer = await agent.give("no", failed=True, status=402)
    assert "2 rounds of tool calls failed" in answer.json["error"]["message"]
    await agent.fork(keep=0).say("Carry on.", status=402)
    await Agent(rig).say(LOOKUP)
    await rig.server.protection.enforcer.publish()
    assert await rig.metric("paused_conversations", gate="review") == 1

    await team.cli("approve", pause_in(answer))
    await agent.send(calls="Bash")
    assert agent.record.approvals[0].by == getpass.getuser()
    await agent.give("no", failed=True, calls="Bash")
    await agent.give("no", failed=True, status=402)
    await rig.edit_rules(rules("lossless"))
    await agent.send()


async def test_spend_pauses_at_each_multiple_and_survives_a_restart(start_team):
    team = await start_team(gate(spend_usd=1), access=PASSING)
    price = team.rig.server.rules().catalogue.get("claude-opus-5-6").prices.output
    agent, dear = Agent(team.rig), Reply(output_tokens=round(0.6 / price))
    for _ in range(2):
        await agent.say(DESIGN, reply=dear)
    conversation = agent.record.conversation
    await team.restart()
    await agent.say(DESIGN, status=402)
    await team.cli("approve", conversation)
    await agent.send(reply=dear)
    await agent.say(DESIGN, reply=dear)
    assert "it has spent $2" in (await agent.say(DESIGN, status=402)).json["error"]["message"]


async def test_a_request_that_waits_goes_on_by_itself(start_team):
    team = await start_team(gate(after_tool="Bash", wait_seconds=60), access=PASSING)
    agent = Agent(team.rig)
    await agent.say(DESIGN, calls="Bash")
    waiting = asyncio.create_task(agent.give("done"))
    await until(lambda: any(team.rig.server.protection.enforcer._counter._last_pauses.values()))
    (pause,) = await team.json("approve")
    assert len(team.rig.simulator.calls) == 1
    await team.cli("approve", pause["id"])
    assert (await waiting).status == 200


async def test_a_server_held_thread_cannot_hide_a_tool_from_a_gate(start_team):
    rig = (await start_team(gate(after_tool="Bash"), access=PASSING)).rig
    beta = {"anthropic-beta": "message-threads-2026-08-12"}
    agent = Agent(rig, headers=beta, thread={"type": "create"})
    first = await agent.say(DESIGN, calls="Bash")
    light = agent.fork(keep=0)
    thread = {"type": "continue", "previous_message_id": first.json["id"]}
    light.fields |= {"system": None, "tools": None, "thread": thread}
    light.messages = [{"role": "user", "content": [tool_result(agent.open_calls[0], "done")]}]
    answer = await light.send(status=404)
    assert answer.json["error"]["details"] == {"error_code": "thread_not_found"}
    await agent.give("done", status=402)


async def test_a_gate_stays_shut_while_the_database_is_down(start_team, database_url, postgres):
    team = await start_team(gate(after_tool="Bash"), database_url, PASSING)
    agent = Agent(team.rig)
    postgres.crash()
    await agent.say(DESIGN, calls="Bash")
    await agent.give("done", status=503)
    postgres.start()
    await until(lambda: not team.rig.server.protection.enforcer._counter.is_down)
    await team.cli("approve", pause_in(await agent.send(status=402)))
    await agent.send()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("budgets:\n  a: {per: key}", "has no threshold"),
        ("budgets:\n  a: {warn_usd: 9, stop_usd: 5}", "`warn_usd` is above `stop_usd`"),
        ("budgets:\n  a: {stop_usd: $5}", "with no unit or comma"),
        ("budgets:\n  a: {stop_usd: 5, period: week}", "cannot be"),
        ("budgets:\n  a b: {stop_usd: 5}", "cannot be a name"),
        ("rate_limits:\n  a: {per: team}", "has no rate"),
        ("gates:\n  a: {wait_seconds: 5}", "would never pause anything"),
    ],
)
def test_a_limit_that_cannot_work_is_refused_with_its_line(tmp_path, lines, expected):
    (tmp_path / "rules.yaml").write_text(f"version: 1\n{lines}\n")
    with pytest.raises(RulesError, match=re.escape(expected)) as error:
        load_rules(str(tmp_path / "rules.yaml"))
    assert re.search(r"rules.yaml(:|, line )3", str(error.value))


def test_the_summary_shows_the_limits(tmp_path):
    (tmp_path / "rules.yaml").write_text(rules(budgets={"a": {"stop_usd": 0, "teams": ["x", "y"]}}))
    summary = summarize(load_rules(str(tmp_path / "rules.yaml")))
    assert "a: teams x or y; per key; period month; stop_usd 0" in summary
