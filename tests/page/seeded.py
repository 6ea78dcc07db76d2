"""A team's gateway, with more of everything than the page shows at first."""

from contextlib import AsyncExitStack, asynccontextmanager
from hashlib import sha256

import pytest

from proxy.ledger.observation import Observation, Parts, ToolUse
from proxy.ledger.period import DAY
from proxy.ledger.record import Correction
from proxy.ledger.unsettled import Unsettled
from proxy.simulator import Reply
from tests.support.agent import DESIGN, TOOLS, Agent
from tests.support.gateway import OPUS, running
from tests.support.ledger import NOON, call
from tests.support.simulated_api import SHORT
from tests.support.team import ADMIN_TOKEN, HELD, PROVIDER_KEY, Team

SECRET = "opensesame"
PROJECT = "batch_reconciliation_service"
RULES = f"""\
version: 1
rules:
  - name: nightly
    when: {{project: 'batch*'}}
    tier: opus
  - name: partners
    when: {{header: {{x-partner-token: {SECRET}}}, prompt: 'refund|chargeback'}}
    min_tier: sonnet
budgets:
  monthly: {{per: team, warn_usd: 50000}}
"""
UNUSED = [f"mcp__customer_records__export_{n}_to_spreadsheet" for n in range(14)]
SEEDED = 120


def id_of(number):
    return sha256(b"%d" % number).hexdigest()[:16]


def _records():
    for n in range(SEEDED):
        read = ToolUse(f"tool_{n % 12}", 8, False, "read", bytes([n]), f"src/billing/rates_{n}.py")
        yield call(
            1.0 + n,
            id=f"c{n:03}{id_of(n)[:12]}",
            at=NOON - 60 - n % 20 * DAY,
            conversation=id_of(n),
            project=f"storefront_{n % 10}",
            key=f"continuous_integration_{n % 11}",
            team=("platform", "payments")[n % 2],
            workload=f"w1-{id_of(-n - 1)[:12]}",
            model=f"{OPUS}-{n % 9}",
            rule=("class:lookup", "class:lookup", "retired", "class:debug")[n % 4],
            correction=Correction("chore", f"rule-{n % 10}", "haiku"),
            context=Observation(200_000, Parts(900), uses=(read,)),
        )


@asynccontextmanager
async def empty_team(folder, rules="balanced"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HELD_KEY", PROVIDER_KEY)
        patch.setenv("HELD_TOKEN", ADMIN_TOKEN)
        async with running(folder, "observe") as rig, AsyncExitStack() as stack:
            rig.clock.now = NOON
            team = Team(rig, stack, rules, database="", access=HELD)
            await team.restart()
            yield team


@asynccontextmanager
async def seeded_team(folder):
    async with empty_team(folder, RULES) as team:
        rig = team.rig
        key = await team.key("nightly-job", "--team", "finance", "--project", PROJECT)
        tools = [*TOOLS, *({"name": name, "input_schema": {"type": "object"}} for name in UNUSED)]
        tools.append({"type": "web_search_20250305", "name": "web_search"})
        agent = Agent(rig, size=60_000, marker=SHORT, tools=tools, headers=key)
        await agent.say(DESIGN, calls="Read")
        await rig.idle(900)
        last = [
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
            {"type": "tool_use", "name": "list_orders", "input": {}},
        ]
        await agent.give("text", reply=Reply(last))
        lost = Unsettled("dead0000beef0000", NOON + 600, id_of(7), OPUS)
        await rig.server.store.commit(list(_records()), {}, NOON, sent=[lost])
        yield team
