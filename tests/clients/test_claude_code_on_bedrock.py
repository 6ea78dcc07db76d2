"""The recipe in docs/providers.md, with the real Claude Code and the stand-in for Bedrock."""

import re
import sys
from pathlib import Path

from proxy.simulator import Reply
from tests.dialects.harness import tool_use
from tests.dialects.recipes import assert_reads_the_cache
from tests.support.gateway import Clock, listening
from tests.support.outside import ROOT
from tests.support.sandbox import Agent, sandboxed
from tests.upstream.wires import NO_METADATA, Bedrock, aws_keys


@sandboxed
async def test_a_tool_loop_meets_no_refusal(tmp_path):
    section = (ROOT / "docs/providers.md").read_text().split("talks to Bedrock today\n")[1]
    rules, commands = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    bedrock = Bedrock(Clock())
    bedrock.simulator.script(
        Reply([tool_use("Bash", command="echo hello")]), Reply("It says hello.")
    )
    async with listening(bedrock.app) as url:
        today = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_MODEL": "us.anthropic.claude-opus-5-6"}
        agent = Agent("claude", tmp_path, TOKENTHRIFT_UPSTREAM=url, **NO_METADATA, **today)
        programs = f"{Path(sys.executable).parent}:{Path(agent.program).parent}"
        agent.environment["PATH"] += f":{programs}"
        (agent.home / ".aws").mkdir()
        (agent.home / ".aws/credentials").write_text(aws_keys("default"))
        (agent.project / "bedrock.yaml").write_text(
            rules.replace("  bedrock:\n", f"  bedrock:\n    url: {url}\n")
        )
        agent.program = "/bin/sh"
        task = "--allowedTools Bash -p 'Find out why the greeting deadlocks under load'"
        assert "It says hello." in await agent.run("-c", f"{commands.strip()} {task}")
    assert not bedrock.refusals and "unused" not in repr([seen.headers for seen in bedrock.seen])
    assert "per-turn-control-2026-07-01" in bedrock.seen[0].json["anthropic_beta"]
    assert_reads_the_cache(bedrock.simulator.calls)
