import asyncio
import gzip
import itertools
import json

import pytest

from proxy.recordings.bundles.files import read_bundle
from proxy.simulator import Fault
from routing_rules.classifier.weights import shipped_weights
from tests.support.agent import CLAUDE_CODE, CODE, DESIGN, LOOKUP, Agent, rules, table
from tests.support.captures import cli, exported, on, verdict
from tests.support.gateway import OPUS
from tests.support.simulated_api import words

MARKER = {"type": "ephemeral"}


async def work(agent, opening=DESIGN):
    await agent.say(opening, calls="list_orders")
    await agent.give(table())
    await agent.rig.idle(900)
    await agent.say(LOOKUP, calls="Read")
    await agent.give("LIMIT = 3")
    return agent.record.conversation


async def assert_reproduced(rig, name, requests):
    found = await verdict(await exported(rig, name))
    assert found["differences"] == []
    assert (found["matches"], found["checked"]) == (True, requests)
    return found


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tenants_later_conversation_is_reproduced_from_its_bundle_alone(rig, stream):
    def agent():
        return Agent(rig, size=21_000, marker=MARKER, headers=CLAUDE_CODE, stream=stream)

    await work(agent(), f"{DESIGN} Mind the zebras.")
    await agent().say(f"{DESIGN} And the zebras?")
    name = await work(agent())
    own = [record for record in rig.records if record.conversation == name]
    assert own[0].usage.cache_read, "it must lean on the earlier conversation's cache"

    found = await assert_reproduced(rig, name[:8], 4)

    assert found["actual_usd"] == pytest.approx(sum(record.actual_usd for record in own))
    bundle = read_bundle(path := rig.folder / "bundle.jsonl")
    assert list(bundle.records.values()) == own
    sent = [parts.body(each.sent) for call, parts in bundle.requests for each in call.attempts]
    assert set(sent) <= {call.body for call in rig.simulator.calls}
    assert "zebras" not in path.read_text()


async def test_what_the_tenant_had_learned_is_needed_and_a_difference_is_named(rig):
    for number in range(30):
        last = Agent(rig, size=3000 + 3 * number)
        await last.say(DESIGN)
    assert not last.written, "it has learned that these prompts never come again"
    await assert_reproduced(rig, last.record.id, 1)

    path = rig.folder / "bundle.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    next(line for line in lines if line["type"] == "call")["attempts"][0]["reuse_chance"] = 1.0
    path.write_text("\n".join(map(json.dumps, lines)))
    result = await cli("replay", path)

    assert result.exit_code == 1
    assert "differ" in result.output and "cache_markers" in result.output


async def test_a_fork_survives_a_restart_and_an_edit_of_the_rules(rig):
    await rig.restart(rules(), capture=True)
    parent = Agent(rig)
    await work(parent)
    await rig.restart(rules(), capture=True)
    fork = parent.fork(4)
    fork.headers["x-desk"] = "risk"
    await fork.say(CODE)
    desk = {"name": "desk", "when": {"header": {"x-desk": ["risk"]}}, "tier": "haiku"}
    await rig.edit_rules(rules(rules=[desk], models={OPUS: {"window": 500_000}}))
    await fork.say(DESIGN)
    assert fork.record.conversation != parent.record.conversation
    assert fork.record.rule == "desk" and fork.record.tokens_saved
    rig.rules_file.unlink()

    found = await assert_reproduced(rig, fork.record.conversation, 2)

    assert len(found["rules"]) == 2


async def test_trims_retries_and_failures_are_reproduced_for_a_whole_session(rig):
    await rig.restart(rules("aggressive", trim={"budget_tokens": 20_000}), capture=True)
    agent = Agent(rig, headers={"x-tokenthrift-session": "night shift"})
    for number in range(5):
        await agent.say(DESIGN, calls="Bash")
        await agent.give(f"{number} {words(5100)}")
    other = Agent(rig, headers=agent.headers)
    rig.simulator.fail_next(Fault(status=529))
    await other.say(LOOKUP)
    rig.simulator.fail_next(Fault(status=500))
    await other.say(LOOKUP, status=500)
    assert any(record.trims for record in rig.records)
    assert {"retried", "error"} < {record.outcome for record in rig.records}

    found = await assert_reproduced(rig, "night shift", 12)

    assert len(found["conversations"]) == 2


@pytest.mark.parametrize("text", ["observe", rules(holdout=0.5)], ids=["observe", "holdout"])
async def test_parallel_conversations_are_reproduced(rig, text):
    rig.clock = itertools.count(rig.clock.now, 0.001).__next__  # A real clock never stands still.
    await rig.restart(text, capture=True)
    headers = [{"x-session-id": "fan-out", "x-claude-code-agent-id": str(n)} for n in range(6)]

    async def turns(agent):
        for prompt in (DESIGN, LOOKUP):
            await agent.say(prompt)

    await asyncio.gather(*(turns(Agent(rig, size=9000, marker=MARKER, headers=h)) for h in headers))

    await assert_reproduced(rig, "fan-out", 12)


async def test_a_bundle_carries_the_classifier_that_the_rules_named(rig):
    (weights := rig.folder / "own.json").write_bytes(shipped_weights().to_json())
    await rig.restart(rules(routing={"classifier": weights.name}), capture=True)
    await (agent := Agent(rig)).say(LOOKUP)
    weights.unlink()

    await assert_reproduced(rig, agent.record.conversation, 1)

    [carried] = read_bundle(rig.folder / "bundle.jsonl").rules.values()
    assert carried.classifier.to_json() == shipped_weights().to_json()


async def test_other_rules_are_tried_beside_the_recorded_ones(rig):
    path = await exported(rig, await work(Agent(rig)))
    packed = rig.folder / "bundle.gz"
    packed.write_bytes(gzip.compress(path.read_bytes()))

    both = await cli("replay", packed, "--rules", "observe")
    alone = json.loads((await cli("replay", path, "--rules", "observe", "--json")).stdout)

    assert "recorded" in both.stdout and "observe" in both.stdout
    assert (alone["requests"], alone["saved_usd"]) == (4, 0)


async def test_a_damaged_or_newer_bundle_is_refused(rig):
    path = await exported(rig, await work(Agent(rig)))
    lines = path.read_text().splitlines(keepends=True)
    for text, cause in (
        ("".join(lines[:-1]), "is not whole"),
        ("".join([lines[0], *lines[2:]]), "is missing"),
        ("".join(lines).replace('"version":1', '"version":2', 1), "version 2"),
        ("".join(lines).replace('"arrived":', '"left":', 1), "request 1 is damaged"),
    ):
        path.write_text(text)
        result = await cli("replay", path)
        assert result.exit_code == 1 and cause in result.output


async def test_a_name_must_mean_one_captured_conversation(rig):
    for session in ("team-a", "team-b"):
        await Agent(rig, headers={"x-tokenthrift-session": session}).say(LOOKUP)
    await rig.restart("balanced")
    rig.clock.now -= 60
    await (unseen := Agent(rig)).say(CODE)

    for name, cause in (
        ("team", "team-a, team-b"),
        ("%", "no captured conversation"),
        (" ", "is empty"),
    ):
        result = await on(rig, "export", name)
        assert result.exit_code and cause in result.output
    assert "--capture" in (await on(rig, "export", unseen.record.conversation)).output
