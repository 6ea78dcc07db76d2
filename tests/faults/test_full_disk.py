"""A disk that is really full: a small tmpfs, in a namespace of the test's own."""

import asyncio
import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.support.agent import DESIGN, Agent, results_in, table
from tests.support.books import report, report_when
from tests.support.gateway import running
from tests.support.sandbox import sandboxed


class Disk:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", folder], check=True)

    def fill(self):
        with suppress(OSError), (self.folder / "filler").open("ab", 0) as file:
            while True:
                file.write(bytes(4096))

    def free(self):
        (self.folder / "filler").unlink()


def counted(figures):
    return figures["requests"], sum(each["calls"] for each in figures["unsettled"])


async def talk(agent, turns):
    for turn in range(turns):
        assert (await agent.say(f"{DESIGN} {turn}")).status == 200


async def once_accounted_for(rig, calls):
    figures = await report_when(lambda f: sum(counted(f)) >= calls, rig.data_dir)
    return counted(figures)


async def stopping_books_what_waited_in_memory(disk):
    async with running(disk.folder, "lossless") as rig:
        disk.fill()
        await talk(Agent(rig), 8)
        await rig.stop()
        disk.free()
        await rig.restart("lossless")
        figures = await report_when(lambda f: f["requests"] == 8, rig.data_dir)
        assert figures["unsettled"] == []
        assert figures["actual_usd"] == pytest.approx(rig.simulator.total_usd)


async def a_killed_gateway_leaves_a_count(disk):
    async with running(disk.folder, "lossless") as rig:
        disk.fill()
        await talk(Agent(rig), 8)
        # The folder as it stands is what `kill -9` would leave.
        left = shutil.copytree(rig.data_dir, disk.folder.with_suffix(".left") / "data")
    async with running(left.parent, "lossless") as after:
        booked, unsettled = await once_accounted_for(after, 8)
        assert booked + unsettled == 8 and unsettled > 4


async def starting_serves_with_known_rewrites_and_catches_up(disk):
    async with running(disk.folder, "lossless") as rig:
        agent = Agent(rig)
        await agent.say(DESIGN, calls="list_orders")
        await agent.give(table())
        [rewritten] = results_in(agent.sent)
        await rig.stop()
        (rig.data_dir / "reserve").unlink()
        for _ in range(2):
            disk.fill()
            await rig.restart("lossless")
            await talk(agent, 2)
            assert results_in(agent.sent) == [rewritten] != [table()]
            assert (await rig.get("/readyz")).status == 503
            assert counted(await report(rig.data_dir)) == (2, 0)
        disk.free()
        assert await once_accounted_for(rig, 6) == (4, 2)
        assert (await rig.get("/readyz")).status == 200


async def a_first_start_serves_and_makes_the_ledger_later(disk):
    disk.fill()
    async with running(disk.folder, "lossless") as rig:
        salt = rig.server.store.salt
        await talk(Agent(rig), 1)
        await rig.restart("lossless")
        await talk(Agent(rig), 2)
        disk.free()
        while (await rig.get("/readyz")).status != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        assert await once_accounted_for(rig, 3) == (2, 1)
        await rig.restart("lossless")
        assert rig.server.store.salt == salt


@sandboxed
async def test_every_call_is_accounted_for_across_stops_and_starts(tmp_path):
    for scenario in (
        stopping_books_what_waited_in_memory,
        a_killed_gateway_leaves_a_count,
        starting_serves_with_known_rewrites_and_catches_up,
        a_first_start_serves_and_makes_the_ledger_later,
    ):
        async with asyncio.timeout(60):
            await scenario(Disk(tmp_path / scenario.__name__))
