"""`tokenthrift statusline` as a process of its own, and the route that it reads."""

import asyncio
import json
import socket
import sys
from subprocess import PIPE

import pytest
from aiohttp import web

from proxy.cli.launch.addresses import free_port
from proxy.cli.launch.run_proxy import run_proxy_for
from proxy.ledger.observation import Observation, Parts
from proxy.reporting.display import dollars
from proxy.reporting.session import SessionSummary, session_status
from proxy.server.access.settings import Access
from tests.support.agent import CHORE, CLAUDE_CODE, DESIGN, Agent
from tests.support.gateway import HAIKU, HEADERS, OPUS, listening, running
from tests.support.ledger import call
from tests.support.team import HELD, HELLO

SESSION = "x-claude-code-session-id"
INPUT = b'{"session_id": "one"}'


async def status_line(url, given=INPUT, options=(), **variables):
    """With `given` as None, standard input never ends."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, *options, "-m", "proxy", "statusline"),
        env={"ANTHROPIC_BASE_URL": url, **variables},
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
    )
    if given is None:
        await asyncio.wait_for(process.wait(), 60)
    output, errors = await asyncio.wait_for(process.communicate(given), 60)
    if options:
        return errors.decode()
    assert (process.returncode, errors, output.count(b"\n")) == (0, b"", 1)
    return output.decode().strip()


async def test_it_sums_the_whole_session_and_names_the_main_agents_model(tmp_path):
    async with running(tmp_path) as rig:
        assert await status_line(rig.url) == "tokenthrift: no answer yet in this session"
        own = CLAUDE_CODE | {SESSION: "one"}
        await Agent(rig, size=39_000, headers=own).say(CHORE)
        rig.clock.now += 1
        await Agent(rig, headers=own | {"x-claude-code-agent-id": "a"}).say(DESIGN)
        await rig.idle(600)
        records = list(rig.records)
        await Agent(rig, headers=CLAUDE_CODE | {SESSION: "another"}).say(DESIGN)
        await rig.restart("balanced")
        async with run_proxy_for(rig.url, set()) as url:
            line = await status_line(url)
        small = {"session_id": "one", "context_window": {"context_window_size": 50_000}}
        in_small_window = await status_line(rig.url, json.dumps(small).encode())

    main, subagent, *keepalives = records
    assert (main.model, subagent.model) == (HAIKU, OPUS) and keepalives
    spent, baseline = (sum(getattr(r, f) for r in records) for f in ("actual_usd", "baseline_usd"))
    assert line == (
        f"tokenthrift: {HAIKU} (task: chore) | session {dollars(spent)},"
        f" saved {dollars(baseline - spent)} ({1 - spent / baseline:.0%})"
        f" | context {main.usage.prompt / main.context.window:.0%}"
    )
    assert f"context {main.usage.prompt / 50_000:.0%} | start afresh" in in_small_window


async def test_an_issued_key_sees_only_its_own_calls(start_team, database):
    team = await start_team(database=database)
    rig, keys = team.rig, [await team.key(name) for name in "abc"]
    for key in (keys[0], keys[1], keys[1]):
        await rig.post(HELLO, key | {SESSION: "one"})

    seen = [(await rig.get("/tokenthrift/session/one", key)).json for key in keys]
    assert [each["billed"]["requests"] for each in seen] == [1, 2, 0]
    assert seen[2]["model"] is None
    token = keys[0]["x-api-key"]
    assert seen[0]["line"] in await status_line(rig.url, ANTHROPIC_AUTH_TOKEN=token)
    assert "needs a key" in await status_line(rig.url)


async def test_the_sums_follow_calls_that_come_and_go(start_team, database):
    team = await start_team(database=database)
    rig, key = team.rig, await team.key("a") | {SESSION: "one"}

    async def requests():
        return (await rig.get("/tokenthrift/session/one", key)).json["billed"]["requests"]

    for count in (1, 2, 3):
        await rig.post(HELLO, key)
        assert [await requests(), await requests()] == [count, count]
    prune = "DELETE FROM calls WHERE id = ?"
    await rig.server.store.database.write(lambda db: db.execute(prune, (rig.records[0].id,)))
    assert await requests() == 2


async def test_a_gateway_that_guards_its_page_guards_sessions_too(start_team):
    rig = (await start_team(access=Access(admin_token=HELD.admin_token))).rig
    await rig.post(HELLO, {SESSION: "one"})
    own, other, none = [
        await rig.get("/tokenthrift/session/one", key) for key in (HEADERS, {"x-api-key": "b"}, {})
    ]
    assert (own.json["model"], other.json["model"], none.status) == (OPUS, None, 401)


FULL = Observation(1000, Parts(system=800), advice=("window_full",))
ANSWER = {"model": "m", "rule": "override", "actual_usd": 2.0, "baseline_usd": 2.0}


@pytest.mark.parametrize(
    ("calls", "line"),
    [
        (
            [{"context": FULL, "baseline_usd": 1.0}],
            "m (your choice) | session $2.00, lost $1.00 (100%) | context 80%"
            " | start afresh: the context is nearly full",
        ),
        (
            [{"context": FULL}, {"role": "compaction", "model": "other"}],
            "m (your choice) | session $4.00, saved $0.00 (0%)",
        ),
        (
            [{"rule": "mine", "effort": "low"}, {"subscription": True, "role": "side_call"}],
            "m (rule: mine, low effort) | session $2.00, saved $0.00 (0%)"
            " | notional $2.00, saved $0.00 (0%)",
        ),
        (
            [{"outcome": "incomplete"}, {"outcome": "error", "model": "other", "priced": False}],
            "m (your choice) | session $4.00, saved $0.00 (0%), 1 call unpriced, 1 call incomplete",
        ),
    ],
)
def test_the_line_by_table(calls, line):
    records = [call(at=at, **ANSWER | fields) for at, fields in enumerate(calls)]
    for split in range(len(records)):
        summary = SessionSummary().plus(records[split:]).plus(records[:split])
        assert session_status(summary)["line"] == line


async def test_whatever_goes_wrong_is_one_line():
    async def odd(request):
        texts = {"a": json.dumps({"line": "two\nlines\x1b[2J\ud800"}), "b": "<html>"}
        return web.Response(text=texts[request.match_info["name"]])

    app = web.Application()
    app.router.add_get("/{name}/{rest:.*}", odd)
    down = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    async with listening(app) as url:
        for given in (b"", b"\xff[", b"[]", b'{"session_id": 1}', b"[" * 50_000):
            assert "no session_id" in await status_line(down, given)
        assert "is down" in await status_line(down, b'\xef\xbb\xbf{"session_id": "\\ud800"}\r\n')
        assert await status_line(f"{url}/a/") == "tokenthrift: two lines [2J"
        assert "is not a gateway" in await status_line(f"{url}/b")
    assert "not a usable URL" in await status_line("http://127.0.0.1:port")
    assert "is not set" in await status_line("")
    assert "USE_VERTEX sends" in await status_line(down, CLAUDE_CODE_USE_VERTEX="1")


async def test_it_waits_for_neither_a_silent_gateway_nor_endless_input():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        lines = await asyncio.gather(status_line(url), status_line(url, None))
    assert "is not answering" in lines[0] and "no session_id" in lines[1]


async def test_it_imports_no_more_of_the_project_and_no_library():
    log = await status_line("", options=("-S", "-X", "importtime"))
    names = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {name for name in names if name.startswith("proxy.")} == {
        "proxy._aliases",
        "proxy.statusline",
    }
    assert "Traceback" not in log  # Without `site`, no library can be found.
