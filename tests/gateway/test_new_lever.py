"""A lever is one class and one registration: the core prices it, reports it and switches it off."""

import csv
import io
import json
import re

import pytest

from proxy.ledger.record import Decision
from proxy.levers import REGISTERED
from proxy.planning.plan import Change
from proxy.planning.planner import Lever
from proxy.prompt.prompt import SYSTEM
from proxy.prompt.render import Rewrite
from proxy.prompt.variant import Edit
from proxy.simulator import Fault
from proxy.storage import rollups
from serializers.tokens import estimate_tokens
from tests.page.harness import Page
from tests.support.agent import BYPASS, CODE, Agent, rules
from tests.support.captures import on
from tests.support.simulated_api import SHORT, SONNET, words

BRIEF = words(3000, "b")


class Stutter(Lever):
    """Takes the word "a" out of the system prompt."""

    name = "stutter"
    title = "Removing repeated words"

    def propose(self, context, request, search):
        prompt = context.prompt
        block = prompt.starts[SYSTEM]
        span = prompt.blocks[block].text_span
        before = prompt.string_at(block, span)
        after = re.sub(r" a\b", "", before)
        saved = estimate_tokens(before) - estimate_tokens(after)
        rewrite = Rewrite(block, span, json.dumps(after).encode(), "words", saved)
        return Change(self.name, Edit(rewrites=(rewrite,)), (Decision(self.name, "cut", "a a a"),))

    def is_suspect(self, status, error):
        return b"system" in error


@pytest.fixture(autouse=True)
def registered():
    REGISTERED.append(lever := Stutter())
    yield
    REGISTERED.remove(lever)


def stutterer(rig, **options):
    system = [{"type": "text", "text": BRIEF + words(6000)}]
    return Agent(rig, marker=SHORT, thinking=None, system=system, **options)


@pytest.mark.parametrize("batch", [rollups.BATCH, 1], ids=["single calls", "rolled up"])
async def test_its_dollars_show_in_the_report_explain_the_metrics_and_the_page(start, batch):
    rig = await start(rules(cache={"ttl": "client"}))
    agent = stutterer(rig)
    for _ in range(2):
        await agent.say(CODE)
    assert agent.sent["system"][0]["text"] == BRIEF
    # Written once and read once, at the prices of the requested model.
    written, read = 6000 * 5e-6, 6000 * 0.2e-6
    saved = pytest.approx(written + read, rel=0.03)
    assert await rig.metric("savings_gains_usd_total", lever="stutter") == saved
    await rig.server.store.database.write(lambda db: rollups.catch_up(db, batch))

    report = json.loads((await on(rig, "report", "--json")).stdout)
    assert report["by_lever"]["stutter"] == saved
    assert report["by_lever"]["routing"] > 0
    assert sum(report["by_lever"].values()) == pytest.approx(report["saved_usd"])
    assert re.search(r"stutter +\$0\.03", (await on(rig, "report")).stdout)
    for grouping in ("model", "day"):
        (row,) = csv.DictReader(
            io.StringIO((await on(rig, "report", "--csv", "--by", grouping)).stdout)
        )
        assert float(row["stutter_usd"]) == saved

    explained = json.loads((await on(rig, "explain", agent.record.id, "--json")).stdout)
    assert explained["savings"]["stutter"] == pytest.approx(read, rel=0.03)
    assert "a a a" in (await on(rig, "explain", agent.record.id)).stdout
    assert Page((await rig.get("/")).raw.decode()).figures["stutter"] == saved


@pytest.mark.parametrize(
    ("text", "headers"), [("balanced", BYPASS), ("observe", {}), (rules(holdout=1), {})]
)
async def test_a_bypass_observe_and_the_holdout_switch_it_off(start, text, headers):
    agent = stutterer(await start(text), headers=headers)
    await agent.say(CODE)
    assert agent.sent["system"] == agent.fork(1).body["system"]
    assert agent.record.savings == {}


async def test_a_refusal_that_names_it_withdraws_it_and_starts_its_cooldown(rig):
    rig.simulator.fail_next(Fault(status=400, message="system: too short"))
    agent = stutterer(rig)
    await agent.say(CODE)
    assert agent.record.withdrawn == ("stutter",)
    other = stutterer(rig)
    await other.say(CODE)
    assert other.sent["system"][0]["text"] != BRIEF
    assert other.record.model == SONNET
