"""Two nodes and PostgreSQL, under kills, a database crash and a provider that misbehaves.

Agents send each turn to a random node and retry as the SDKs do. Every attempt carries a tag that
reaches both the simulator and the ledger, so each upstream call is accounted for one by one.
It exits with status 1 if a check fails.
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import click

from proxy.ledger.period import Period
from proxy.simulator import Fault, Reply, Simulator, create_app
from proxy.storage import codec
from proxy.storage.store import open_books
from tests.support.agent import CODE, DEBUG, DESIGN, LOOKUP, Agent, content_of, table
from tests.support.gateway import HEADERS, Answer, listening, until
from tests.support.nodes import Node
from tests.support.postgres import running_postgres
from tests.support.simulated_api import tool_result

TAG = "x-attempt"
BINDING_ERROR = "bound to a different conversation"
TIME_LIMIT_SECONDS = 900
CLIENT_TIMEOUT_SECONDS = 30
FAULT_SHARE = 0.08
FAULTS = (
    Fault(status=429),
    Fault(status=529),
    Fault(status=500),
    Fault(cut_after=0),
    Fault(cut_after=3),
    Fault(error_after=2),
    Fault(end_after=4),
)
RARE_FAULTS = (Fault(hang=True), Fault(stall_after=2))
MUST_BE_ZERO = (
    "refusals that a client saw",
    "other errors with no fault injected",
    "binding 400s from upstream",
    "requests recovered with drop_block",
    "other refusals from upstream",
    "answered requests booked twice",
    "answered requests not booked",
    "answered requests booked at another price",
    "upstream calls neither booked nor unsettled",
    "tracebacks in the logs",
)


class UnreliableProvider(Simulator):
    def __init__(self, rng, hangs):
        super().__init__(keep_bodies=False, responder=self._reply)
        self._rng = rng
        self._faults_to_draw = FAULTS * 4 + RARE_FAULTS * hangs
        self.faulted = set()

    async def send(self, request):
        fault = Fault(delay=self._rng.uniform(0, 0.5), pace=0.02)
        if TAG in request.headers and self._rng.random() < FAULT_SHARE:
            fault = self._rng.choice(self._faults_to_draw)
            self.faulted.add(request.headers[TAG])
        self.fail_next(fault)
        return await super().send(request)

    def _reply(self, request):
        call = {"type": "tool_use", "name": "list_orders", "input": {"page": len(self.calls)}}
        return Reply("Done." if len(request.messages) % 10 == 9 else [call], thinking_tokens=200)


@dataclass
class Attempt:
    agent: int
    started: float
    status: int = 0
    answered: bool = False
    seconds: float = 0.0


@dataclass
class Traffic:
    session: aiohttp.ClientSession
    nodes: list[Node]
    rng: random.Random
    attempts: dict[str, Attempt] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)
    """Which agent each of the ledger's conversations is."""
    turns: int = 0

    async def converse(self, number, turns):
        agent = Agent(None, size=1500, stream=number % 2 == 0)
        for turn in range(turns):
            result = table(rows=12, start=number * 1000 + turn)
            content = [tool_result(call, result) for call in agent.open_calls] or [
                {
                    "type": "text",
                    "text": f"{self.rng.choice((DESIGN, DEBUG, CODE, LOOKUP))} #{number}",
                }
            ]
            agent.messages.append({"role": "user", "content": content})
            while (said := await self._attempt(number, agent.body)) is None:  # noqa: ASYNC110
                await asyncio.sleep(self.rng.uniform(0.1, 0.6))
            if not said:
                self.turns += turns - turn
                break
            agent.messages.append({"role": "assistant", "content": said})
            self.turns += 1
            await asyncio.sleep(self.rng.uniform(0, 2))
        return agent

    async def _attempt(self, number, body):
        """What was said; None to try again; nothing after a refusal."""
        tag, url = f"attempt-{len(self.attempts)}", self.rng.choice(self.nodes).url
        attempt = self.attempts[tag] = Attempt(number, time.time())
        headers = HEADERS | {TAG: tag, "x-tokenthrift-project": tag}
        try:
            async with self.session.post(f"{url}/v1/messages", json=body, headers=headers) as reply:
                attempt.status = reply.status
                if conversation := reply.headers.get("x-tokenthrift-conversation"):
                    self.owners[conversation] = number
                answer = Answer(reply.status, reply.headers, await reply.read())
        except (aiohttp.ClientError, TimeoutError):
            return None
        attempt.seconds = time.time() - attempt.started
        if answer.status != 200:
            return [] if is_refusal(answer.status) else None
        if body["stream"] and answer.events[-1]["type"] != "message_stop":
            return None
        attempt.answered = True
        return content_of(answer.events) if body["stream"] else answer.json["content"]


def is_refusal(status):
    return 400 <= status < 500 and status != 429


async def wreak_havoc(traffic, total, postgres, outage):
    """Four kills, one of them while the database is down. It is paced by the work done."""
    first, second = traffic.nodes

    async def at(share):
        await until(lambda: traffic.turns >= share * total, TIME_LIMIT_SECONDS)

    for share, node in ((0.1, first), (0.25, second)):
        await at(share)
        await node.kill()
        await node.start()
    await at(0.45)
    crashed_at = time.monotonic()
    await asyncio.to_thread(postgres.crash)
    await asyncio.sleep(outage * 0.8)
    await first.kill()
    await asyncio.sleep(outage * 0.2)
    await asyncio.to_thread(postgres.start)
    down_for = time.monotonic() - crashed_at
    await first.start()
    await at(0.8)
    await second.kill()
    await second.start()
    return down_for


def unaccounted(missing, unsettled, traffic):
    """How many of these upstream calls have no unsettled entry of their own."""
    free, count = list(unsettled), 0
    for call in sorted(missing, key=lambda call: call.time):
        attempt = traffic.attempts[call.headers[TAG]]
        fits = [
            note
            for note in free
            if attempt.started <= note.at <= call.time
            and traffic.owners.get(note.conversation, attempt.agent) == attempt.agent
        ]
        if fits:
            free.remove(min(fits, key=lambda n: (n.conversation not in traffic.owners, n.at)))
        count += not fits
    return count


def audit(traffic, provider, records, unsettled):
    booked, reached = defaultdict(list), defaultdict(list)
    for record in records:
        booked[record.project].append(record)
    for call in provider.calls:
        reached[call.headers[TAG]].append(call)
    missing = [call for tag, calls in reached.items() for call in calls[len(booked[tag]) :]]
    answered = {tag: each for tag, each in traffic.attempts.items() if each.answered}
    times_booked = [sum(r.outcome == "ok" for r in booked[tag]) for tag in answered]
    errors = Counter(
        BINDING_ERROR in call.error for call in provider.calls if is_refusal(call.status or 0)
    )
    logs = "".join(node.log.read_text() for node in traffic.nodes)
    return {
        "requests answered": len(answered),
        "attempts": len(traffic.attempts),
        "attempts with a fault injected": len(provider.faulted),
        "upstream calls": len(provider.calls),
        "calls booked": len(records),
        "calls listed as unsettled": sum(note.calls for note in unsettled),
        "calls that carried rewrites": sum(bool(record.tokens_saved) for record in records),
        "conversations in the ledger": len({r.conversation for r in records if r.outcome == "ok"}),
        "slowest answer, in seconds": round(max(each.seconds for each in answered.values()), 1),
        "refusals that a client saw": sum(is_refusal(a.status) for a in traffic.attempts.values()),
        "other errors with no fault injected": sum(
            each.status > 200 and not is_refusal(each.status) and tag not in provider.faulted
            for tag, each in traffic.attempts.items()
        ),
        "binding 400s from upstream": errors[True],
        "requests recovered with drop_block": sum(
            record.dropped_thinking and record.outcome == "ok" for record in records
        ),
        "other refusals from upstream": errors[False],
        "answered requests booked twice": sum(times > 1 for times in times_booked),
        "answered requests not booked": times_booked.count(0),
        "answered requests booked at another price": sum(
            abs(sum(r.actual_usd for r in booked[tag]) - sum(c.usd for c in reached[tag])) > 1e-9
            for tag in answered
        ),
        "upstream calls neither booked nor unsettled": unaccounted(missing, unsettled, traffic),
        "tracebacks in the logs": logs.count("Traceback"),
    }


async def refused_without_the_gateway(session, upstream, agents):
    """The control: sent as the client has them, these histories do break their thinking."""
    refused = 0
    for agent in agents:
        body = agent.body | {"messages": agent.messages[:-1], "stream": False}
        async with session.post(f"{upstream}/v1/messages", json=body, headers=HEADERS) as reply:
            refused += BINDING_ERROR in await reply.text()
    return refused


async def run(
    folder, postgres, *, conversations, turns, outage, rules="balanced", seed=1, hangs=True
):
    rng, database = random.Random(seed), postgres.new_database()
    provider = UnreliableProvider(rng, hangs)
    async with AsyncExitStack() as stack, asyncio.timeout(TIME_LIMIT_SECONDS):
        upstream = await stack.enter_async_context(listening(create_app(provider)))
        nodes = [
            Node(folder / name, upstream, "--rules", rules, database=database) for name in "ab"
        ]
        for node in nodes:
            stack.push_async_callback(node.kill)
        await asyncio.gather(*(node.start() for node in nodes))
        session = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=CLIENT_TIMEOUT_SECONDS),
            )
        )
        traffic = Traffic(session, nodes, rng)
        async with asyncio.TaskGroup() as tasks:
            havoc = tasks.create_task(wreak_havoc(traffic, conversations * turns, postgres, outage))
            talks = [tasks.create_task(traffic.converse(n, turns)) for n in range(conversations)]
        await asyncio.gather(*(node.stop() for node in nodes))
        with open_books(folder, database) as books:
            records = [codec.decode(row[0]) for row in books.db.execute("SELECT record FROM calls")]
            figures = audit(traffic, provider, records, books.unsettled(Period()))
        agents = [talk.result() for talk in talks]
        control = await refused_without_the_gateway(session, upstream, agents)
    return figures | {
        "database down, in seconds": round(havoc.result(), 1),
        "histories refused when sent direct (control)": control,
    }


@click.command()
@click.option("--conversations", type=click.IntRange(1, 1000), default=200, show_default=True)
@click.option("--turns", type=click.IntRange(4, 100), default=12, show_default=True)
@click.option(
    "--outage",
    type=click.FloatRange(0, 120),
    default=3,
    show_default=True,
    help="Seconds from the database's crash until it is started again.",
)
@click.option("--rules", default="balanced", show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(**options):
    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres:
        figures = asyncio.run(run(Path(folder), postgres, **options))
    click.echo(json.dumps(figures, indent=1))
    sys.exit(any(figures[name] for name in MUST_BE_ZERO))


if __name__ == "__main__":
    main()
