import asyncio
import json
from datetime import UTC, datetime

import pytest

from proxy.simulator import Fault, Reply
from tests.support.agent import BYPASS, CLAUDE_CODE, DESIGN, LOOKUP, Agent, pin, rules
from tests.support.gateway import HAIKU, OPUS, SONNET, until
from tests.support.simulated_api import SHORT
from tests.support.team import HELLO, PASSING

DAY = 86_400
CHAT = {"model": OPUS, "messages": [{"role": "user", "content": "Hello"}]}


def budget(**settings):
    return rules("lossless", budgets={"plan": settings})


async def spend(rig, headers=None, usd=1.0):
    """One request that costs a shade over `usd`."""
    price = rig.server.rules().catalogue.get(OPUS).prices.output
    rig.simulator.responder = lambda request: Reply(output_tokens=round(usd / price))
    return await rig.post(HELLO, headers)


async def test_a_budget_warns_then_caps_then_stops(start_team, caplog):
    text = budget(warn_usd=1, cap_usd=2, cap_tier="sonnet", stop_usd=2.4)
    rig = (await start_team(text, access=PASSING)).rig
    fresh, warned, capped, stopped = [await spend(rig) for _ in range(4)]

    assert "x-tokenthrift-budget" not in fresh.headers
    assert (warned.model, warned.headers["x-tokenthrift-budget"]) == (OPUS, "plan=warn;spent=1.00")
    assert (capped.model, rig.record_of(capped).rule) == (SONNET, "budget")
    assert (stopped.status, stopped.headers["x-should-retry"]) == (402, "false")
    assert "the budget plan stops at $2.4" in stopped.json["error"]["message"]
    chat = await rig.post(CHAT, path="/v1/chat/completions")
    assert (chat.status, chat.json["error"]["code"]) == (402, "insufficient_quota")
    unreadable = (json.dumps(HELLO)[:-1] + ', "max_tokens": 9}').encode()
    assert (await rig.post(unreadable, BYPASS)).status == 402
    assert len(rig.simulator.calls) == 3

    assert [caplog.text.count(f"plan {verb} at") for verb in ("warns", "caps", "stops")] == [1] * 3
    await rig.server.protection.enforcer.publish()
    assert await rig.metric("limit_actions_total", limit="plan", action="stop") == 3
    assert await rig.metric("budget_threshold_usd", action="stop") == 2.4
    assert await rig.metric("budget_spent_usd") == pytest.approx(rig.simulator.total_usd)
    assert (await rig.post(HELLO, {"x-api-key": "sk-another"})).status == 200


@pytest.mark.parametrize(
    ("settings", "stopped"),
    [
        ({"per": "key"}, "a"),
        ({"per": "team"}, "ab"),
        ({"per": "project"}, "ac"),
        ({"per": "gateway"}, "abc"),
        ({"per": "gateway", "keys": ["a", "c*"]}, "ac"),
        ({"per": "key", "teams": "data"}, ""),
    ],
)
async def test_each_subject_has_its_own_budget(start_team, settings, stopped):
    team = await start_team(budget(stop_usd=1, **settings))
    keys = {
        name: await team.key(name, "--team", owner, "--project", project)
        for name, owner, project in (("a", "web", "x"), ("b", "web", "y"), ("c", "data", "x"))
    }
    await spend(team.rig, keys["a"])
    answers = {name: await spend(team.rig, key, 0.01) for name, key in keys.items()}
    assert "".join(name for name, answer in answers.items() if answer.status == 402) == stopped


async def test_a_conversations_budget_follows_its_history_or_its_session(start_team):
    rig = (await start_team(budget(per="conversation", stop_usd=1), access=PASSING)).rig
    dear = Reply(output_tokens=100_000)
    agent = Agent(rig)
    await agent.say(DESIGN, reply=dear)
    await agent.say(LOOKUP, status=402)
    await agent.send(status=402)

    session = {"x-claude-code-session-id": "one"}
    await Agent(rig, headers=session).say(LOOKUP, reply=dear)
    await Agent(rig, headers=session | {"x-claude-code-agent-id": "sub"}).say(DESIGN, status=402)
    await Agent(rig, headers={"x-claude-code-session-id": "two"}).say(DESIGN)


async def test_periods_end_at_midnight_utc(start_team, database):
    limits = {"daily": {"period": "day", "stop_usd": 1}, "monthly": {"stop_usd": 2}}
    team = await start_team(rules("lossless", budgets=limits), database, PASSING)
    rig, statuses = team.rig, []
    for day, second in (
        (27, 0),
        (27, DAY - 1),
        (28, 0),
        (28, 1),
        (29, 0),
        (29, DAY - 1),
        (29, DAY),
    ):
        rig.clock.now = datetime(2028, 2, day, tzinfo=UTC).timestamp() + second
        statuses.append((await spend(rig)).status)
    assert statuses == [200, 402, 200, 402, 402, 402, 200]


async def test_a_new_budget_counts_what_its_period_has_already_cost(
    start_team, database, monkeypatch
):
    monkeypatch.setattr("proxy.storage.rollups.catch_up.__defaults__", (2,))
    monkeypatch.setattr("proxy.storage.rollups.BATCH", 2)
    team = await start_team(rules("lossless"), database)
    rig, key, other = team.rig, await team.key("a"), await team.key("b")
    for _ in range(5):
        await spend(rig, key)
    await rig.edit_rules(budget(stop_usd=5))
    assert "key a has spent $5.00" in (await spend(rig, key)).json["error"]["message"]
    assert (await spend(rig, other)).status == 200
    await team.restart(budget(stop_usd=5.5))
    assert [(await spend(rig, key)).status for _ in range(2)] == [200, 402]


async def test_parallel_requests_on_two_nodes_overshoot_by_one_request(start_team, database):
    team = await start_team(budget(stop_usd=0.1), database, PASSING)
    rig, nodes = team.rig, [team.rig, await team.another_node()]
    rig.simulator.responder = lambda request: Reply(output_tokens=HELLO["max_tokens"])
    rig.simulator.fail_next(Fault(delay=0.2, count=40))
    bodies = [HELLO | {"stream": n % 4 < 2} for n in range(40)]
    answers = await asyncio.gather(*(nodes[n % 2].post(body) for n, body in enumerate(bodies)))

    assert {answer.status for answer in answers} == {200, 402}
    dearest = max(call.usd for call in rig.simulator.calls)
    assert 0.1 <= rig.simulator.total_usd < 0.1 + dearest


async def test_requests_wait_for_room_and_are_not_refused_by_reservations(start_team):
    rig = (await start_team(budget(stop_usd=1), access=PASSING)).rig
    roomy = HELLO | {"max_tokens": 128_000}
    answers = await asyncio.gather(*(rig.post(roomy) for _ in range(4)))
    assert [answer.status for answer in answers] == [200] * 4


async def test_a_reservation_ends_with_its_client_or_outlasts_its_node(start_team, monkeypatch):
    monkeypatch.setattr("proxy.server.budgets.enforcer.ROOM_WAIT_SECONDS", 0.0)
    team = await start_team(budget(stop_usd=1), access=PASSING)
    rig, other = team.rig, await team.another_node()
    roomy = HELLO | {"max_tokens": 128_000, "stream": True}

    async def hang():
        rig.simulator.fail_next(Fault(hang=True))
        calls, request = len(rig.simulator.calls), asyncio.create_task(rig.post(roomy))
        await until(lambda: len(rig.simulator.calls) > calls)
        return request

    request = await hang()
    crowded = await other.post(HELLO)
    assert (crowded.status, crowded.headers["retry-after"]) == (429, "5")
    request.cancel()
    await until(lambda: rig.records)
    assert (await rig.post(HELLO)).status == 200

    request, counter = await hang(), rig.server.protection.enforcer._counter
    rig.clock.now += 45
    await counter.tend()
    rig.clock.now += 45
    assert (await other.post(HELLO)).status == 429
    counter._in_flight.clear()  # Nothing renews it now, as after `kill -9`.
    rig.clock.now += 61
    assert (await other.post(HELLO)).status == 402
    request.cancel()


async def test_a_cap_overrides_the_client_but_never_picks_a_model_that_would_refuse(start_team):
    rig = (await start_team(budget(cap_usd=0), access=PASSING)).rig
    for headers in (pin("opus"), BYPASS):
        agent = Agent(rig, headers=headers)
        assert (await agent.say(DESIGN, calls="Read")).model == HAIKU
        assert (await agent.give("text")).model == HAIKU
    assert (await Agent(rig, model="auto").say(DESIGN)).model == HAIKU

    older = {"haiku": "claude-haiku-4-5"}
    await rig.edit_rules(rules("lossless", tiers=older, budgets={"plan": {"cap_usd": 0}}))
    assert (await Agent(rig).say(DESIGN)).model == SONNET
    assert (await Agent(rig, system="You are a security monitor.").say(DESIGN)).model == OPUS
    assert not rig.refusals


async def test_a_cap_waits_for_the_end_of_a_tool_loop(start_team):
    rig = (await start_team(budget(cap_usd=100), access=PASSING)).rig
    agent = Agent(rig)
    assert (await agent.say(DESIGN, calls="Read")).model == OPUS
    await rig.edit_rules(budget(cap_usd=0))
    assert (await agent.give("text")).model == OPUS
    assert (await agent.say(DESIGN)).model == HAIKU


async def test_keepalives_count_and_stop_when_the_budget_is_spent(start_team):
    cache = {"ttl": "client", "keepalive": {"policy": "fixed"}}
    rig = (await start_team(rules("lossless", cache=cache), access=PASSING)).rig
    agent = Agent(rig, size=60_000, marker=SHORT, headers=CLAUDE_CODE)
    await rig.edit_rules(rules("lossless", cache=cache, budgets={"plan": {"stop_usd": 100}}))
    await agent.say(DESIGN)
    await rig.idle(300)
    limit = rig.simulator.total_usd + 2.5 * rig.keepalives[0].usd
    await rig.edit_rules(rules("lossless", cache=cache, budgets={"plan": {"stop_usd": limit}}))
    await rig.idle(3600)
    assert len(rig.keepalives) == 4
    await agent.say(LOOKUP, status=402)


async def test_a_keys_own_rules_add_limits_and_cannot_lift_them(start_team, tmp_path):
    team = await start_team(budget(stop_usd=2))
    (tmp_path / "lax").write_text(budget(stop_usd=100))
    (tmp_path / "strict").write_text(rules("lossless", budgets={"own": {"stop_usd": 1}}))
    for name, expected in (("lax", [200, 200, 402]), ("strict", [200, 402, 402])):
        key = await team.key(name, "--rules", str(tmp_path / name))
        assert [(await spend(team.rig, key)).status for _ in range(3)] == expected


async def test_a_rate_limit_is_shared_by_nodes_and_says_when_to_retry(start_team, database):
    text = rules("lossless", rate_limits={"pace": {"requests_per_minute": 3}})
    team = await start_team(text, database, PASSING)
    rig, nodes = team.rig, [team.rig, await team.another_node()]
    rig.clock.now = rig.clock.now // 60 * 60 + 75
    answers = await asyncio.gather(*(nodes[n % 2].post(HELLO) for n in range(8)))
    refused = [answer for answer in answers if answer.status != 200]
    assert [(a.status, a.headers["retry-after"]) for a in refused] == [(429, "45")] * 5
    rig.clock.now += 45
    assert (await rig.post(HELLO)).status == 200


async def test_budgets_hold_through_an_outage_and_catch_up(start_team, database_url, postgres):
    team = await start_team(budget(stop_usd=3), database_url, PASSING)
    rig = team.rig
    await spend(rig)
    postgres.crash()
    assert [(await spend(rig)).status for _ in range(3)] == [200, 200, 402]
    postgres.start()
    await until(lambda: not rig.server.protection.enforcer._counter.is_down)
    refused = await spend(await team.another_node())
    assert "has spent $3.00" in refused.json["error"]["message"]
