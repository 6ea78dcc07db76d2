"""A whole session of real, interactive Claude Code, set against the same requests sent directly."""

import asyncio
import json
import random
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from aiohttp import web
from click.testing import CliRunner

from proxy.cli import main
from proxy.http import Headers, Request
from proxy.simulator import Reply, Simulator
from tests.clients.test_claude_code import claude, with_and_without_hints
from tests.dialects.harness import text, tool_use
from tests.support.gateway import HAIKU, listening, running
from tests.support.sandbox import sandboxed
from tests.support.terminal import at_a_terminal

TASKS = {
    "Where is the retry limit defined?": "settings.py",
    "Add a --verbose flag to the command line, with a test": "cli.py",
    "Fix the off-by-one error in the pagination helper": "paging.py",
    "Write unit tests for the invoice totals": "invoices.py",
    "Commit the changes with a short message": "orders.py",
}
LINES = [*list(TASKS)[:2], "/btw what does paging.py export?", list(TASKS)[2], "/recap"]
LINES += [list(TASKS)[3], "/compact", list(TASKS)[4]]
ASIDES = {
    "[SUGGESTION MODE": "run the tests",
    "The user stepped away": "We are adding a flag and fixing the paging.",
    "This is a side question": "It exports one helper.",
    "CRITICAL: Respond with TEXT ONLY": f"<summary>{'The work went on. ' * 250}</summary>",
}


def source_file(name):
    chance = random.Random(name)
    return "".join(
        f"def step_{n}(order, limit={chance.randrange(99)}):\n"
        f"    return [line for line in order.lines if line.total > {chance.randrange(999)}]\n\n"
        for n in range(120)
    )


def responder(project):
    """For each task the model reads a file, runs a command that auto mode must pass, and ends."""

    def respond(request):
        if request.option("output_config", "format"):
            return Reply('{"title": "Shop"}')
        said = [message for message in request.messages[-4:] if message["role"] != "system"]
        turn = json.dumps(said[-1])
        for opening, answer in ASIDES.items():
            if opening in turn:
                return Reply(answer)
        if "tool_result" not in turn:
            name = next(name for task, name in TASKS.items() if task in turn)
            read = tool_use("Read", file_path=str(project / name))
            return Reply([text("I will read it."), read], thinking_tokens=400)
        if '"Read"' in json.dumps(said[-2]):
            check = tool_use("Bash", command="awk 'BEGIN { system(\"echo checked\") }'")
            return Reply([check], thinking_tokens=400)
        assert "checked" in turn, "auto mode refused the command"
        return Reply("That is finished. " * 30, thinking_tokens=200)

    return respond


@asynccontextmanager
async def recording_relay(rig, requests):
    """Stands before the gateway, and keeps each request as the client sent it."""

    async def relay(request):
        body = await request.read()
        headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
        requests.append(Request(request.method, request.path_qs, Headers(headers), body))
        answer = await rig.post(body, headers, request.path_qs)
        kind = {"content-type": answer.headers["content-type"]}
        return web.Response(status=answer.status, body=answer.raw, headers=kind)

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/v1/messages", relay)
    async with listening(app) as url:
        yield url


async def direct_bill(requests, respond):
    simulator = Simulator(lambda: 0.0, responder=respond)
    for request in requests:
        response = await simulator.send(request)
        if b"bound to a different conversation" in await response.read():
            # After /compact. On its own, the client would now leave the old thinking out.
            body = json.loads(request.body)
            body["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
            request.headers["anthropic-beta"] += ",thinking-binding-controls-2026-08-01"
            again = Request("POST", request.target, request.headers, json.dumps(body).encode())
            response = await simulator.send(again)
            await response.read()
        assert response.status == 200
    return simulator.total_usd


async def work_through(terminal, rig):
    def answered(*roles):
        return [record for record in rig.records if record.role in roles and record.outcome == "ok"]

    await terminal.wait_for(lambda: "automode" in terminal.text)
    expected = 0
    for line in LINES:
        expected += 1 if line.startswith("/") else 4  # A task's three steps and a suggestion.
        await terminal.enter(line)
        await terminal.wait_for(lambda n=expected: len(answered("main", "fork", "compaction")) >= n)
        if line.startswith("/btw"):
            terminal.press("\x1b")
            await terminal.wait_for(lambda: True)


@sandboxed
@with_and_without_hints
@pytest.mark.parametrize("ttl", ["5m", "1h"])
async def test_balanced_saves_and_the_ledger_and_replay_agree(tmp_path, hints, ttl):
    respond, requests = responder(tmp_path / "project"), []
    async with running(tmp_path, responder=respond) as rig, recording_relay(rig, requests) as url:
        agent = claude(tmp_path, url, hints)
        agent.environment["CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"] = "true"
        if ttl == "1h":
            agent.environment["ENABLE_PROMPT_CACHING_1H"] = "1"
        for name in TASKS.values():
            (agent.project / name).write_text(source_file(name))
        async with at_a_terminal(agent) as terminal:
            await work_through(terminal, rig)

    records = [record for record in rig.records if record.outcome == "ok"]
    roles = [record.role for record in records]
    assert [roles.count(role) for role in ("main", "fork", "compaction")] == [15, 7, 1]
    for earlier, record in pairwise(records):
        if record.role == "fork":
            assert record.model == earlier.model
            assert record.usage.cache_read >= 0.9 * record.usage.prompt
    assert records[roles.index("compaction")].model != HAIKU

    saved = 1 - rig.simulator.total_usd / await direct_bill(requests, respond)
    booked = 1 - rig.total("actual_usd") / rig.total("baseline_usd")
    replayed = await replayed_saving(agent.home / ".claude" / "projects")
    print(f"saved {saved:.1%}, by the ledger {booked:.1%}, by replay {replayed:.1%}")
    assert saved >= 0.35
    assert booked == pytest.approx(saved, abs=0.02)
    assert replayed == pytest.approx(saved, abs=0.08)


async def replayed_saving(folder):
    result = await asyncio.to_thread(CliRunner().invoke, main, ["replay", str(folder), "--json"])
    report = json.loads(result.stdout)
    assert report["skipped"] == report["refused"] == []
    return report["saved_usd"] / report["baseline_usd"]
