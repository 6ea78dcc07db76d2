"""What was sent stays sent through an outage: rewrites, trims and effort messages."""

import asyncio
import random
from contextlib import asynccontextmanager, contextmanager

import pytest

from proxy.storage import retrying
from proxy.storage.base import RewriteRecord, UnreachableError
from proxy.storage.rewrites import RewriteStore
from tests.support.agent import CODE, DESIGN, LOOKUP, Agent, results_in, rules, table, unmarked
from tests.support.books import command
from tests.support.gateway import until
from tests.support.simulated_api import words

EASY = {"name": "easy", "when": {"class": ["lookup"]}, "effort": "low"}
EVERY_EDIT = rules("lossless", trim={"enabled": True, "keep_messages": 100}, rules=[EASY])
OUTPUT = words(2400)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(retrying, "GRACE_SECONDS", 0.0)


@pytest.fixture
def no_polling(monkeypatch):
    async def nothing(self):
        pass

    monkeypatch.setattr(RewriteStore, "_sync", nothing)


@contextmanager
def cut_off(nodes, failing=("read", "write")):
    """These nodes' database fails. A node that is restarted has it back."""

    async def fail(work, **options):
        raise UnreachableError("the database is away")

    with pytest.MonkeyPatch.context() as patch:
        for node in nodes:
            for method in failing:
                patch.setattr(node.server.store.database, method, fail)
        yield


async def heard_by(*nodes):
    """Records arrive in order, so each node's last one follows all that it has made."""
    stores = {random.randbytes(16): node.server.store for node in nodes}
    for key, store in stores.items():
        await store.claim_rewrites({key: RewriteRecord("test/1")}, 0)
    await until(lambda: all(len(s.recall_rewrites(stores)) == len(nodes) for s in stores.values()))


@asynccontextmanager
async def outage(nodes):
    await heard_by(*nodes)
    with cut_off(nodes):
        yield
    for node in nodes:
        await node.server.store.catch_up()


def history_in(body):
    """Each message's effort level, if it sets one, and its blocks."""
    return [
        (each.get("output_config"), unmarked({"messages": [each]})) for each in body["messages"]
    ]


async def step(agent, said=CODE, result="ok", calls="list_orders"):
    """Goes on, and checks that what was sent before is sent the same."""
    before = history_in(agent.sent) if agent.call else []
    await (agent.give(result, calls=calls) if agent.open_calls else agent.say(said, calls=calls))
    assert history_in(agent.sent)[: len(before)] == before


def is_edited(agent):
    return history_in(agent.sent) != history_in(agent.fork(-1).body)


async def before_a_rewrite(agent):
    await step(agent)
    return lambda: step(agent, result=table())


async def before_a_trim(agent):
    await step(agent)
    await step(agent, result=OUTPUT)
    return lambda: step(agent, result=OUTPUT)


async def before_an_effort_message(agent):
    await step(agent, calls=None)
    return lambda: step(agent, LOOKUP)


each_edit = pytest.mark.parametrize(
    "prepare", [before_a_rewrite, before_a_trim, before_an_effort_message]
)


async def test_edits_reach_other_nodes_with_their_commit(start, postgres, database_url, no_polling):
    a, b = await start(database_url, EVERY_EDIT)
    agents = [Agent(a, headers={"x-session-id": name}) for name in "abc"]
    edits = (before_a_rewrite, before_a_trim, before_an_effort_message)
    for agent, prepare in zip(agents, edits, strict=True):
        await (await prepare(agent))()
        assert is_edited(agent), prepare.__name__
    await heard_by(a, b)
    postgres.crash()
    for agent in agents:
        for agent.rig in (b, a, b):
            await step(agent, calls=None)
    assert a.refusals == []

    await asyncio.to_thread(postgres.start)
    await a.restart(EVERY_EDIT, database=database_url)
    large = RewriteRecord("test/1", detail=random.randbytes(20_000))
    async with asyncio.timeout(20):
        while not b.server.store.recall_rewrites([b"large"]):  # until it is listening again
            await a.server.store.claim_rewrites({b"large": large}, 0)
    assert b.server.store.recall_rewrites([b"large"]) == {b"large": large}


@each_edit
@pytest.mark.parametrize("failing", [("read", "write"), ("write",)], ids=["down", "full"])
async def test_what_went_unedited_in_an_outage_stays_so_after_a_restart(start, prepare, failing):
    [node] = await start("", EVERY_EDIT, count=1)
    agent = Agent(node)
    go_on = await prepare(agent)
    with cut_off([node], failing):
        await go_on()
        await node.restart(EVERY_EDIT)
    assert not is_edited(agent)
    await agent.fork(-1).send(headers={"x-session-id": "resumed"})
    await step(agent)
    assert node.refusals == []
    assert {path.stat().st_mode & 0o077 for path in node.data_dir.glob("pending-*")} == {0}


@each_edit
async def test_what_went_unedited_in_an_outage_stays_so_on_another_node(
    start, database_url, prepare
):
    a, b = await start(database_url, EVERY_EDIT)
    agent = Agent(a)
    go_on = await prepare(agent)
    async with outage([a, b]):
        await go_on()
    resent = agent.fork(-1)
    resent.rig = agent.rig = b
    await resent.send(headers={"x-session-id": "resumed"})
    await step(agent)
    assert (is_edited(agent), a.refusals) == (False, [])


@pytest.mark.parametrize(("easy_turns", "said"), [(1, LOOKUP), (2, DESIGN)], ids=["easy", "hard"])
async def test_any_node_works_out_the_effort_message_of_a_turn_in_an_outage(
    start, database_url, easy_turns, said
):
    a, b = await start(database_url, EVERY_EDIT)
    agent = Agent(a)
    for _ in range(easy_turns):
        await step(agent, LOOKUP, calls=None)
    async with outage([a, b]):
        for agent.rig in (a, b, a):
            await step(agent, said, calls=None)
    sent = [m["output_config"]["effort"] for m in agent.sent["messages"] if m["role"] == "system"]
    assert sent == ["low", "medium"]
    await step(agent)
    assert a.refusals == []


async def test_a_new_node_has_old_and_moved_records_for_an_outage(start, database_url):
    [node] = await start("", EVERY_EDIT, count=1)
    node.clock.now -= 30 * 86_400
    agent = Agent(node)
    await (await before_a_rewrite(agent))()
    unannounce = "UPDATE rewrites SET announced_at = NULL"  # as the first release left them
    await node.server.store.database.write(lambda db: db.execute(unannounce))
    await node.stop()
    await command("database", "move", data_dir=node.data_dir, url=database_url)
    await node.restart(EVERY_EDIT, database=database_url)
    await node.server.store.catch_up()
    async with outage([node]):
        await step(agent)
    assert (results_in(agent.sent)[0] != table(), node.refusals) == (True, [])


async def test_no_run_of_outages_resends_and_moves_changes_what_was_sent(start, url):
    nodes, draw = await start(url, EVERY_EDIT, count=2), random.Random(4)
    agents = [Agent(nodes[0], size=900)]

    async def some_steps():
        for _ in range(draw.randint(3, 6)):
            agent = draw.choice(agents)
            agent.rig = draw.choice(nodes)
            if agent.messages and draw.random() < 0.3:
                agents.append(resent := agent.fork(-1))
                resent.headers["x-session-id"] = f"resumed {len(agents)}"
                await resent.send()
            result = draw.choice([table(10, draw.randrange(1000)), OUTPUT])
            calls = draw.choice(["list_orders", "list_orders", None])
            await step(agent, draw.choice([LOOKUP, CODE]), result, calls)

    for _ in range(2):
        await some_steps()
        async with outage(nodes):
            await some_steps()
            restarted = draw.choice(nodes)
            await restarted.restart(EVERY_EDIT, database=url)
    assert nodes[0].refusals == []
    assert any(map(is_edited, agents))
