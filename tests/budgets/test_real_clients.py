"""What real agents do with an issued key, and when its budget stops them."""

import json

import pytest

from tests.dialects.recipes import recipe
from tests.support.agent import rules
from tests.support.sandbox import Agent, sandboxed
from tests.support.team import ADMIN, PROVIDER_KEY


def claude(folder, url, secret):
    return Agent("claude", folder, ANTHROPIC_AUTH_TOKEN=secret, ANTHROPIC_BASE_URL=url), ["-p"]


def codex(folder, url, secret):
    agent = Agent("codex", folder, ANTHROPIC_API_KEY=secret)
    (agent.home / ".codex").mkdir()
    config = recipe("Codex", "toml", url) + "\n[analytics]\nenabled = false\n"
    (agent.home / ".codex" / "config.toml").write_text(config)
    return agent, ["exec", "--json"]


def opencode(folder, url, secret):
    provider = {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}
    config = json.dumps({"autoupdate": False, "share": "disabled", "provider": provider})
    agent = Agent("opencode", folder, ANTHROPIC_API_KEY=secret, OPENCODE_CONFIG_CONTENT=config)
    return agent, ["run", "--format", "json", "--title", "t", "-m", "anthropic/claude-opus-5-5"]


@sandboxed
@pytest.mark.parametrize("client", [claude, codex, opencode])
async def test_a_stop_is_shown_and_not_retried(start_team, tmp_path, client):
    team = await start_team(rules("lossless", budgets={"plan": {"stop_usd": 0.001}}))
    rig, secret = team.rig, (await team.key("ci"))["x-api-key"]
    agent, arguments = client(tmp_path, rig.url, secret)
    await agent.run(*arguments, "Say hello")
    assert {call.credential for call in rig.simulator.calls} == {PROVIDER_KEY}

    assert "the budget plan stops" in await agent.run(*arguments, "Say hello", status=1)
    metrics = await rig.get("/metrics", ADMIN)
    assert b'limit_actions_total{action="stop",limit="plan"} 1.0' in metrics.raw
