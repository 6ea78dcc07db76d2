import asyncio
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

from proxy.server.workers import summed
from proxy.simulator import Fault
from tests.support.agent import DESIGN, Agent, table
from tests.support.books import report
from tests.support.gateway import until
from tests.support.nodes import Node, children

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def workers_of(node):
    def is_worker(pid):
        return b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()

    return [pid for pid in children(node.process.pid) if is_worker(pid)]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.fixture
async def served(start, tmp_path):
    [rig] = await start("", count=1)
    await rig.stop()
    node = Node(tmp_path, rig.upstream, "--workers", "2", "--rules", "lossless")
    try:
        await node.start()
        rig.server = SimpleNamespace(url=node.url)
        # A connection that is kept open would stay with one worker.
        connector, timeout = aiohttp.TCPConnector(force_close=True), aiohttp.ClientTimeout(60)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as rig.session:
            yield rig, node
    finally:
        await node.kill()


async def test_workers_share_a_conversation_add_up_are_replaced_and_drain(served):
    rig, node = served
    first, second = workers_of(node)
    agent = Agent(rig)

    async def without(pid, turn):
        os.kill(pid, signal.SIGSTOP)
        try:
            await turn
        finally:
            os.kill(pid, signal.SIGCONT)

    await without(first, agent.say(DESIGN, calls="list_orders"))
    await without(second, agent.give(table(), calls="list_orders"))
    await without(first, agent.give(table(start=1), calls="list_orders"))
    assert await rig.metric("requests_total") == 3

    os.kill(second, signal.SIGKILL)
    await until(lambda: second not in (now := workers_of(node)) and len(now) == 2)
    await without(first, agent.give(table(start=2)))
    assert await rig.metric("requests_total") == 4
    assert await rig.metric("request_duration_seconds_count") == 4
    assert await rig.metric("spend_usd_total") == pytest.approx(rig.simulator.total_usd)
    assert await rig.metric("build_info") == 1

    rig.simulator.fail_next(Fault(delay=1))
    asking = asyncio.create_task(agent.say(DESIGN))
    await until(lambda: len(rig.simulator.calls) == 5)
    assert await node.stop() == 0
    await asking
    assert ((await report(node.data_dir))["requests"], rig.refusals) == (5, [])
    assert "Traceback" not in node.log.read_text()


async def test_workers_end_with_a_supervisor_that_is_killed(served):
    _, node = served
    workers = workers_of(node)
    node.process.kill()
    await until(lambda: all(map(is_gone, workers)), 60)


async def test_a_worker_that_cannot_start_says_why_once(tmp_path):
    node = Node(tmp_path, "http://127.0.0.1:9", "--workers", "2", "--rules", tmp_path / "absent")
    with pytest.raises(RuntimeError):
        await node.start()
    await node.process.communicate()
    assert node.process.returncode == 1
    log = node.log.read_text()
    assert (log.count("Error:"), "absent" in log, "Traceback" in log) == (1, True, False)


def test_one_bad_load_of_the_rules_shows_and_a_dead_workers_gauges_do_not():
    def text(name, value):
        return b"# HELP %s Meaning.\n# TYPE %s gauge\n%s %.1f\n" % (name, name, name, value)

    name = b"tokenthrift_rules_last_load_successful"
    assert summed([text(name, 1), text(name, 0)]) == text(name, 0)
    assert summed([text(name, 1)], [text(name, 0)]) == text(name, 1)
