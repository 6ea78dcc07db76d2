"""The estimate of which context budget would have been cheapest."""

import pytest

from tests.page.harness import Page
from tests.support.agent import CODE, Agent
from tests.support.simulated_api import HOUR, words
from tests.support.team import PASSING

SETTING = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"


async def work(agent, rounds):
    """The prompt passes 150,000 tokens at once, and then grows slowly."""
    await agent.say(CODE, calls="Bash")
    await agent.give(words(171_000), calls="Bash")
    for _ in range(rounds):
        await agent.give("ok", calls="Bash")


async def test_the_estimate_is_near_the_bill_of_a_client_that_compacts(start_team):
    team = await start_team(access=PASSING)
    rig, pinned = team.rig, {"x-tokenthrift-tier": "opus"}
    await work(Agent(rig, marker=HOUR, headers=pinned), 40)
    whole = rig.simulator.total_usd
    found = (await team.json("report"))["context"]["budgets"]
    assert found["estimate_usd"].keys() == {"100000", "150000"}
    tokens = found["cheapest_tokens"]
    usd = found["estimate_usd"][str(tokens)]

    assert f"{SETTING}={tokens}" in await team.cli("report")
    page = Page((await rig.get("/")).raw.decode())
    assert "advice-context-budget" in page.ids
    assert f"{tokens:,} tokens would have saved an estimated ${usd:.2f}" in page.text

    compacting = Agent(rig, marker=HOUR, direct=True, headers={"x-api-key": "another"})
    await work(compacting, 0)
    compacting.messages.clear()
    await compacting.say(words(6000), calls="Read")
    for _ in range(5):
        await compacting.give(words(6999), calls="Read")
    for _ in range(40):
        await compacting.give("ok", calls="Bash")
    summary_usd = 6000 * 20e-6
    assert usd == pytest.approx(whole - (rig.simulator.total_usd - whole + summary_usd), rel=0.2)


async def test_no_budget_is_advised_where_the_work_ends_too_soon(start_team):
    team = await start_team(access=PASSING)
    await work(Agent(team.rig, marker=HOUR), 2)
    found = (await team.json("report"))["context"]["budgets"]
    assert found["cheapest_tokens"] is None
    assert found["estimate_usd"]["150000"] < 0
    assert "Having no context budget was cheapest" in " ".join((await team.cli("report")).split())
    assert SETTING.encode() not in (await team.rig.get("/")).raw
