"""What a request costs a node and its PostgreSQL, in CPU, memory and disk. Linux only.

Conversations grow to `--turns` tool rounds, and the last five are measured. Then the node is
restarted, and each takes one more turn on a process that has never seen it.
"""

import asyncio
import json
import os
import tempfile
from pathlib import Path

import aiohttp
import click
import psycopg

from proxy.simulator import Reply, Simulator, create_app
from tests.support.agent import DESIGN, Agent, table
from tests.support.gateway import HEADERS, listening
from tests.support.nodes import Node, children
from tests.support.postgres import running_postgres
from tests.support.simulated_api import SHORT, tool_result

MEASURED_TURNS = 5
SIZES = (
    "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
    " WHERE relname IN ('calls', 'states', 'rewrites', 'rollups')"
)


def cpu_seconds(pid, with_children=False):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + (sum(map(cpu_seconds, children(pid))) if with_children else 0)


def resident_mb(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)


async def take_turn(session, url, number, agent):
    # Every third result is JSON that gets rewritten, and the others are text.
    step = len(agent.messages)
    lines = (f"{n}: result = handle(order_{number}, step={step + n})" for n in range(40))
    result = "\n".join(lines) if step % 3 else table(rows=20, start=number * 1000 + step)
    content = [tool_result(call, result) for call in agent.open_calls]
    opening = [{"type": "text", "text": f"{DESIGN} #{number}"}]
    agent.messages.append({"role": "user", "content": content or opening})
    async with session.post(f"{url}/v1/messages", json=agent.body, headers=HEADERS) as reply:
        reply.raise_for_status()
        agent.messages.append({"role": "assistant", "content": (await reply.json())["content"]})


async def run(folder, postgres, conversations, turns):
    call = {"type": "tool_use", "name": "list_orders", "input": {}}
    simulator = Simulator(keep_bodies=False, responder=lambda _: Reply([call], thinking_tokens=50))
    agents = [Agent(None, size=9000, marker=SHORT) for _ in range(conversations)]
    database = postgres.url()
    async with listening(create_app(simulator)) as upstream, aiohttp.ClientSession() as session:
        node = Node(folder, upstream, database=database)

        async def rounds(count):
            def used():
                return cpu_seconds(node.process.pid), cpu_seconds(postgres.pid, with_children=True)

            before = used()
            for _ in range(count):
                await asyncio.gather(*(take_turn(session, node.url, *a) for a in enumerate(agents)))
            spent = (after - was for after, was in zip(used(), before, strict=True))
            return [round(1000 * seconds / count / conversations, 1) for seconds in spent]

        try:
            await node.start()
            figures = {"MB at the start": resident_mb(node.process.pid)}
            await rounds(turns - MEASURED_TURNS)
            figures["ms of CPU (node, database), seen before"] = await rounds(MEASURED_TURNS)
            figures["MB at the end"] = resident_mb(node.process.pid)
            await node.stop()
            await node.start()
            figures["ms of CPU (node, database), never seen"] = await rounds(1)
        finally:
            await node.kill()
    with psycopg.connect(database) as db:
        sizes = {name: size // len(simulator.calls) for name, size in db.execute(SIZES)}
    return figures | {
        "KB in a body": len(json.dumps(agents[0].body)) // 1000,
        "bytes a call": sizes,
    }


@click.command()
@click.option("--conversations", type=click.IntRange(1, 100), default=30, show_default=True)
@click.option("--turns", type=click.IntRange(10, 200), default=50, show_default=True)
def main(conversations, turns):
    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres:
        figures = asyncio.run(run(Path(folder), postgres, conversations, turns))
    click.echo(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
