"""Clients are named by their `user-agent`, and the Agent SDK is planned as Claude Code is."""

import pytest

from proxy.prompt.user_agents import client_of
from tests.support.agent import LOOKUP, Agent
from tests.support.gateway import running


@pytest.mark.parametrize(
    ("user_agent", "client"),
    [
        ("claude-cli/2.1.358 (external, cli)", "claude-code"),
        ("claude-cli/2.1.358 (external, sdk-cli)", "claude-code"),
        ("claude-cli/2.1.358 (external, claude-vscode, agent-sdk/0.3.1)", "claude-code"),
        ("claude-cli/2.1.358 (external, claude-desktop-3p, agent-sdk/0.3.1)", "claude-code"),
        ("claude-cli/2.1.358 (external, sdk-py, agent-sdk/0.2.1)", "claude-agent-sdk"),
        ("claude-cli/2.1.358 (external, cli, agent-sdk/0.3.1, client-app/a)", "claude-agent-sdk"),
        ("claude-cli/1.0.99 (external, sdk-ts)", "claude-agent-sdk"),
        ("opencode/1.19.5 ai-sdk/provider-utils/4.0.1 runtime/bun/1.3", "opencode"),
        ("ai-sdk/anthropic/3.0.1 ai-sdk/provider-utils/4.0.1", "vercel-ai-sdk"),
        ("ai/6.0.1 ai-sdk/provider-utils/4.0.1", "vercel-ai-sdk"),
        ("langchain-anthropic/1.4.0", "langchain"),
        ("langchainjs-openai/1.0.0 ((node/v22.1.0; linux; x64))", "langchain"),
        ("pydantic-ai/1.30.0", "pydantic-ai"),
        ("Agents/Python 0.9.0", "openai-agents"),
        ("litellm/1.114.2", "litellm"),
        ("AsyncAnthropic/Python 2.25.0", "anthropic-sdk"),
        ("OpenAI/JS 6.1.0", "openai-sdk"),
        ("our-agents/1.0 mosai-sdk/2 agent-sdk/3", "other"),
        ("", "other"),
    ],
)
def test_a_user_agent_names_its_client(user_agent, client):
    assert client_of(user_agent) == client


async def test_the_agent_sdk_differs_from_headless_claude_code_only_in_name(tmp_path):
    async with running(tmp_path) as rig:
        for number, entry in enumerate(("sdk-cli", "sdk-py, agent-sdk/0.2.1")):
            headers = {
                "user-agent": f"claude-cli/2.1.358 (external, {entry})",
                "x-api-key": f"sk-ant-api-{number}",
            }
            for name in ("web_search", "mcp__db__query"):
                tools = [{"name": name, "input_schema": {"type": "object"}}]
                await Agent(rig, headers=headers, tools=tools).say(LOOKUP)

    assert [r.client for r in rig.records] == 2 * ["claude-code"] + 2 * ["claude-agent-sdk"]
    seen = [(r.role, r.tool_search_off, r.task_class, r.model, r.usage) for r in rig.records]
    assert [each[:2] for each in seen[:2]] == [("side_call", False), ("main", True)]
    assert seen[2:] == seen[:2]
