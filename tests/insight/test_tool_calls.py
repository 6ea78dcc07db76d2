"""A tool call counts once, when the reply makes it. A project costs the same in every report."""

import sqlite3
from contextlib import closing

import pytest

from proxy.ledger.observation import Observation, Parts, ToolUse
from proxy.simulator import Reply
from proxy.storage.sqlite import FILE_NAME
from tests.gateway.test_threads import carry_on, threaded
from tests.support.agent import CODE, TOOLS, Agent
from tests.support.gateway import running
from tests.support.ledger import NOON, book, call
from tests.support.simulated_api import SHORT, tool_result

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
SANDBOX = {"type": "code_execution_20250825", "name": "code_execution"}


@pytest.fixture
async def rig(tmp_path):
    async with running(tmp_path, "lossless") as made:
        yield made


@pytest.fixture
def calls(rig, report):
    """Each tool's calls, with None for one that is marked as never called."""

    def read():
        (project,) = report(rig.data_dir, "--json", "--context")["context"]["projects"]
        return {t["name"]: None if t["never_called"] else t["calls"] for t in project["tools"]}

    return read


def block(kind, name, number=0):
    return {"type": kind, "id": f"srvtoolu_{name}{number}", "name": name, "input": {}}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_that_gets_no_result_counts(rig, calls, stream):
    content = [
        {"type": "text", "text": '{"type": "tool_use", "name": "Bash"}'},
        *(block("server_tool_use", "web_search", number) for number in range(2)),
        block("server_tool_use", "bash_code_execution"),
        block("tool_use", "list_orders"),
    ]
    await Agent(rig, tools=[*TOOLS, SEARCH, SANDBOX], stream=stream).say(CODE, reply=Reply(content))

    counted = {"list_orders": 1, "web_search": 2, "code_execution": 1}
    assert calls() == counted | {"Read": None, "Bash": None}
    assert await rig.metric("tool_calls_total") == 4


async def test_no_result_counts_its_call_again(rig, calls):
    agent = Agent(rig)
    await agent.say(CODE, reply=Reply([block("tool_use", "Read", n) for n in range(2)]))
    await rig.restart("lossless")
    branch = agent.fork()
    await agent.give("one", calls="Bash")
    await agent.give("two")
    await agent.fork(keep=-1).send()
    await branch.give("another")

    assert calls() == {"Read": 2, "Bash": 1, "list_orders": None}


async def test_a_result_stands_for_a_call_made_before_the_gateway_was_in_use(rig, calls):
    agent = Agent(rig, direct=True)
    await agent.say(CODE, calls="Read")
    agent.direct = False
    await agent.give("text")

    assert calls() == {"Read": 1, "Bash": None, "list_orders": None}


async def test_a_threads_calls_are_known_by_its_replies(rig, calls):
    agent = threaded(rig)
    await agent.say(CODE, calls="Read")
    await carry_on(agent, [tool_result(agent.open_calls[0], "text")], calls="Bash")

    assert calls() == {"Read": 1, "Bash": 1, "list_orders": None, "": 0}


@pytest.mark.parametrize("tag", ["shop", ""])
async def test_a_projects_cost_includes_keepalives_and_ends_with_the_period(rig, report, tag):
    agent = Agent(rig, size=60_000, marker=SHORT, headers={"x-tokenthrift-project": tag})
    rig.clock.now = NOON
    await agent.say(CODE, calls="Read")
    await rig.idle(900)
    await agent.give("text")
    assert rig.keepalives

    for period, requests in (((), 2), (("--until", "2026-12-10T12:10"), 1)):
        figures = report(rig.data_dir, "--json", "--context", "--by", "project", *period)
        (group,), (project,) = figures["groups"], figures["context"]["projects"]
        assert project["requests"] == group["requests"] == requests
        assert project["actual_usd"] == pytest.approx(group["actual_usd"])


def test_calls_that_an_earlier_release_recorded_keep_their_figures(tmp_path, report):
    seen = Observation(0, Parts(), stand_in="aider-1f", uses=(ToolUse("Read", 8),))
    book(tmp_path, [call(1.0, context=seen) for _ in range(300)])
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db, db:
        assert db.execute("DELETE FROM rollups WHERE dimension = 'stand_in'").rowcount

    (project,) = report(tmp_path, "--json", "--context")["context"]["projects"]
    assert (project["project"], project["actual_usd"]) == ("aider-1f", 300)
    assert project["tools"][0]["calls"] == 300
