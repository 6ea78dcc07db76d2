"""OAuth tokens: whether they are billed, and which tenant they belong to."""

import pytest

from proxy.recordings.capture import FOLDER
from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from proxy.simulator import Fault
from routing_rules.loader import load_rules
from tests.budgets.test_budgets import spend
from tests.support.agent import CLAUDE_CODE, DESIGN, LOOKUP, Agent, rules
from tests.support.captures import exported, verdict
from tests.support.gateway import HAIKU
from tests.support.simulated_api import SHORT
from tests.support.team import HELLO, PASSING

PLAN = {"anthropic-ratelimit-unified-status": "allowed"}
API = {"anthropic-ratelimit-requests-limit": "4000"}
KEPT = {"ttl": "client", "keepalive": {"policy": "fixed"}}


def token(name):
    bearer = f"Bearer sk-ant-oat01-{name}"
    return {"x-api-key": "", "authorization": bearer, "anthropic-beta": "oauth-2025-04-20"}


def workspace(name):
    return API | {"anthropic-organization-id": "org", "anthropic-workspace-id": name}


def stopping(per="gateway", **logins):
    return rules("lossless", budgets={"plan": {"per": per, "stop_usd": 1.5}}, logins=logins)


def replies_carry(rig, headers, count=1):
    rig.simulator.fail_next(Fault(headers=headers, count=count))


@pytest.mark.parametrize(
    ("billing", "sent", "shown", "is_subscription"),
    [
        ("auto", token("a"), {}, False),
        ("auto", token("a"), API, False),
        ("auto", token("a"), API | PLAN, True),
        ("auto", {}, PLAN, False),
        ("api", token("a"), PLAN, False),
        ("subscription", token("a"), {}, True),
        ("subscription", {"anthropic-beta": "oauth-2025-04-20"}, {}, False),
    ],
)
async def test_a_login_is_billed_unless_upstream_or_the_rules_say_otherwise(
    start_team, billing, sent, shown, is_subscription
):
    rig = (await start_team(stopping(billing=billing), access=PASSING)).rig
    replies_carry(rig, shown, 3)
    statuses = [(await spend(rig, sent)).status for _ in range(3)]
    assert statuses == [200, 200, 200 if is_subscription else 402]
    assert {record.subscription for record in rig.records} == {is_subscription}


async def test_a_known_subscription_passes_a_spent_budget_on_any_node(start_team, database):
    team = await start_team(stopping(), database, PASSING)
    rig = team.rig
    replies_carry(rig, PLAN)
    await spend(rig, token("a"))
    await spend(rig, usd=2)
    await team.restart()
    other = await team.another_node()

    rig.simulator.fail_next(Fault(status=529))
    replies_carry(rig, PLAN)
    assert [(await other.post(HELLO, token("a"))).status for _ in range(2)] == [529, 200]
    unknown = await other.post(HELLO, token("b"))
    assert (unknown.status, b"logins.billing" in unknown.raw) == (402, True)

    assert [(await spend(rig, token("a"))).status for _ in range(2)] == [200, 402]
    assert b"has spent $3.00" in (await rig.post(HELLO)).raw
    stored = b"".join(path.read_bytes() for path in rig.data_dir.rglob("*") if path.is_file())
    assert b"sk-ant-oat" not in stored


@pytest.mark.parametrize(("shown", "is_kept"), [({}, False), (PLAN, False), (API, True)])
async def test_only_a_login_shown_to_be_billed_gets_keepalives(start_team, shown, is_kept):
    rig = (await start_team(rules("lossless", cache=KEPT), access=PASSING)).rig
    agent = Agent(rig, marker=SHORT, headers=CLAUDE_CODE | token("a"))
    replies_carry(rig, shown, 2)
    await agent.say(DESIGN)
    await rig.idle(290)
    assert not rig.keepalives
    await agent.say(DESIGN)
    await rig.idle(290)
    assert bool(rig.keepalives) == is_kept


@pytest.mark.parametrize(
    ("tenant", "shown", "is_kept"),
    [
        ("auto", workspace("w"), True),
        ("auto", API, False),
        ("token", workspace("w"), False),
        ("single", {}, True),
    ],
)
async def test_a_refreshed_token_goes_on_with_its_budget(start_team, tenant, shown, is_kept):
    rig = (await start_team(stopping("key", tenant=tenant), access=PASSING)).rig
    replies_carry(rig, shown, 3)
    statuses = [(await spend(rig, token(name))).status for name in "abb"]
    assert statuses == [200, 200, 402 if is_kept else 200]
    assert len({record.tenant for record in rig.records}) == (1 if is_kept else 2)


async def test_beyond_loopback_a_workspace_is_one_tenant_only_if_the_rules_say(
    start_team, monkeypatch
):
    monkeypatch.setattr("proxy.server.app.is_loopback", lambda host: False)
    rig = (await start_team(stopping(), access=PASSING)).rig
    replies_carry(rig, workspace("w"), 4)
    for name in "ab":
        await rig.post(HELLO, token(name))
    await rig.edit_rules(stopping(tenant="workspace"))
    for name in "ab":
        await rig.post(HELLO, token(name))
    first, second, third, fourth = (record.tenant for record in rig.records)
    assert first != second and third == fourth


async def test_only_upstream_can_put_a_token_in_a_tenant(start_team):
    rig = (await start_team(access=PASSING)).rig
    session = {"x-tokenthrift-session": "mine"}
    replies_carry(rig, workspace("w"))
    await Agent(rig, headers=token("a") | session).say(DESIGN)

    async def sees_it(headers, fault):
        rig.simulator.fail_next(fault)
        await rig.post(HELLO, headers)
        return (await rig.get("/tokenthrift/advice/mine", headers)).status == 200

    claiming = workspace("w") | session
    assert not await sees_it(token("b") | claiming | {"x-tokenthrift-session": "x"}, Fault())
    assert not await sees_it(token("c"), Fault(headers=workspace("other")))
    assert not await sees_it(token("d"), Fault(status=401, headers=workspace("w")))
    assert not await sees_it(token("e") | {"x-api-key": "key"}, Fault(headers=workspace("w")))
    assert await sees_it(token("f"), Fault(headers=workspace("w")))


async def test_a_conversation_and_a_choice_follow_their_token_into_its_tenant(start_team):
    rig = (await start_team("balanced", access=PASSING)).rig
    agent = Agent(rig, headers=token("a") | {"x-tokenthrift-session": "mine"})
    replies_carry(rig, workspace("w"), 4)
    await agent.say(f"Use Haiku from now on. {DESIGN}")
    assert (await agent.say(DESIGN)).model == HAIKU
    assert len({record.conversation for record in rig.records}) == 1

    agent.headers |= token("b")
    await agent.say(LOOKUP)
    assert (await agent.say(DESIGN)).model == HAIKU
    assert rig.records[2].conversation == rig.records[3].conversation
    assert not rig.refusals


@pytest.mark.parametrize("shown", [PLAN, workspace("w")])
async def test_a_captured_login_replays_as_it_was_billed(start_team, shown):
    rig = (await start_team(rules("lossless", cache=KEPT), access=PASSING, capture=True)).rig
    agent = Agent(rig, marker=SHORT, headers=CLAUDE_CODE | token("a"))
    replies_carry(rig, shown, 2)
    await agent.say(DESIGN)
    await agent.say(LOOKUP)
    await rig.stop()

    assert (await verdict(await exported(rig, rig.records[0].conversation)))["matches"]
    again = await replay(read_recordings([rig.data_dir / FOLDER]).recordings, load_rules("observe"))
    assert [record.subscription for record in again.records] == [shown is PLAN] * 2
