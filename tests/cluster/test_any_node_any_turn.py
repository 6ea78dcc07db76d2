"""Two gateways on one ledger act as one would."""

import asyncio
import itertools

import pytest

from proxy.gateway.monitor import Unmonitored
from proxy.gateway.tenants import Tenants
from proxy.simulator import Fault
from tests.support.agent import CODE, DESIGN, LOOKUP, Agent, results_in, rules, table
from tests.support.books import command, report
from tests.support.gateway import HAIKU, OPUS, until
from tests.support.simulated_api import SHORT

KEEPING = rules(
    "lossless", cache={"ttl": "client", "keepalive": {"policy": "fixed", "max_count": 3}}
)


async def idle(nodes, seconds):
    for _ in range(seconds // 10):
        for node in nodes:
            await node.idle(10 / len(nodes))


async def work_through(nodes):
    """Two conversations with a system prompt in common, each turn on the next node."""
    turn = itertools.cycle(nodes)
    for opening in (LOOKUP, "Where is the port defined?"):
        agent = Agent(None, size=9000, marker=SHORT)
        for prompt in (opening, CODE):
            agent.rig = next(turn)
            await agent.say(prompt, calls="list_orders")
            for step in range(3):
                await idle(nodes, 20)
                agent.rig = next(turn)
                await agent.give(table(start=step), calls="list_orders" if step < 2 else None)
        next(turn)
    return nodes[0].records


async def test_two_nodes_make_the_choices_and_the_books_of_one(start, url):
    alone = await work_through(await start("", count=1))
    nodes = await start(url)
    together = await work_through(nodes)
    assert not nodes[0].refusals
    assert len({record.conversation for record in together}) == 2
    assert {record.model for record in together} > {HAIKU}
    assert [(r.model, r.tokens_saved.keys(), r.miss) for r in together] == [
        (r.model, r.tokens_saved.keys(), r.miss) for r in alone
    ]
    for field in ("actual_usd", "baseline_usd"):
        expected = [getattr(record, field) for record in alone]
        assert [getattr(record, field) for record in together] == pytest.approx(expected, rel=0.03)
    figures = await report(nodes[0].data_dir, url)
    assert figures["actual_usd"] == pytest.approx(nodes[0].simulator.total_usd)
    assert (figures["requests"], figures["unsettled"]) == (16, [])


async def test_a_rewrite_withdrawn_on_one_node_is_withdrawn_on_the_other(start, url):
    a, b = await start(url, "lossless")
    agent = Agent(a, marker=SHORT)
    await agent.say(DESIGN, calls="list_orders")
    a.simulator.fail_next(Fault(status=500))
    await agent.give(table(), status=500)  # Now A knows the record.
    assert results_in(agent.sent) != [table()]
    store = b.server.store
    keys = await store.database.read(lambda db: db.execute("SELECT key FROM rewrites").fetchall())
    await store.withdraw_rewrites([key for (key,) in keys])
    await agent.send()
    assert results_in(agent.sent) == [table()]


async def test_a_rest_holds_on_the_other_node_from_the_next_request(start, url):
    a, b = await start(url)
    assert (await Agent(b).say(LOOKUP)).model == HAIKU
    a.simulator.fail_next(Fault(model=HAIKU, status=400))
    assert (await Agent(a).say(LOOKUP)).model == OPUS
    assert (await Agent(b).say(LOOKUP)).model != HAIKU


async def test_drop_block_goes_on_at_the_other_node(start, url):
    a, b = await start(url, "lossless")
    agent = Agent(b)
    await agent.say(DESIGN)
    await agent.say(CODE)
    agent.messages[2]["content"][0]["text"] = "An edit that breaks the thinking after it."
    for node in (a, b, a):
        agent.rig = node
        await agent.say(CODE)
        assert agent.record.dropped_thinking
    assert len(a.refusals) == 1


async def test_only_the_node_that_served_last_keeps_the_cache_alive(start, url):
    a, b = nodes = await start(url, KEEPING)
    agent = Agent(a)
    await agent.say(DESIGN)
    await idle(nodes, 30)
    agent.rig = b
    await agent.say(CODE)
    await idle(nodes, 1200)
    assert [body["messages"] for body in a.sent[2:]] == [agent.sent["messages"]] * 3


async def test_a_request_under_way_elsewhere_stops_the_keepalive(start, url):
    a, b = await start(url, KEEPING)
    agent = Agent(a)
    await agent.say(DESIGN)
    await a.idle(200)
    a.simulator.fail_next(Fault(hang=True))
    agent.rig = b
    asking = asyncio.create_task(agent.say(CODE))
    await until(lambda: len(a.simulator.calls) == 2)
    await a.idle(200)
    asking.cancel()
    assert not a.keepalives


async def test_a_session_that_starts_afresh_elsewhere_stops_the_keepalive(start, url):
    a, b = await start(url, KEEPING)
    await b.restart("observe", database=url)  # So that every keep-alive is A's.
    for session, then in (("one", "one"), ("two", "three")):
        await Agent(a, headers={"x-claude-code-session-id": session}).say(DESIGN)
        await a.idle(10)
        await Agent(b, headers={"x-claude-code-session-id": then}).say(CODE)
    await a.idle(300)
    sessions = [call.headers["x-claude-code-session-id"] for call in a.keepalives]
    assert (sessions.count("two"), sessions.count("one")) == (1, 0)


async def test_what_each_node_learns_of_a_tenant_adds_up(start, url):
    nodes = await start(url, "lossless")
    for node in (*nodes, *nodes):
        await Agent(node).say(DESIGN)
    for node in nodes:
        await node.restart("lossless", database=url)
    tenants = Tenants(nodes[0].server.store, Unmonitored())
    known, new = await tenants.get(nodes[0].records[0].tenant), await tenants.get("new")
    assert known.unattended.output.count == pytest.approx(new.unattended.output.count + 4)


async def test_a_gateway_trusts_its_memory_until_another_joins_it(start):
    [alone] = await start("", count=1)
    created = await command("keys", "create", "alice", data_dir=alone.data_dir)
    assert created.exit_code == 0
    assert not alone.server.store.shared
    a, b = await start("")
    assert a.server.store.shared
    assert b.server.store.shared
    await b.stop()
    await a.restart("balanced")
    assert not a.server.store.shared
