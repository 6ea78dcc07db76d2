"""The sandbox has a loopback of its own, so the default port is these tests' to use."""

import json
import sys

from proxy.cli.launch.addresses import is_gateway
from proxy.simulator import Reply, Simulator, create_app
from tests.dialects.harness import tool_use
from tests.dialects.recipes import assert_reads_the_cache
from tests.support.gateway import SONNET, listening, running
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed

TASK = "Write a function that greets the user, in a new module, and check it"


def behind_run(folder, upstream, *flags):
    """The agent, and the arguments that start it through `tokenthrift run`."""
    agent = Agent("claude", folder, ANTHROPIC_API_KEY=DUMMY_KEY, TOKENTHRIFT_UPSTREAM=upstream)
    run = [sys.executable, "-m", "proxy", "run", *flags, "--", agent.program, "-p", TASK]
    agent.program = "/bin/sh"
    agent.environment["TMPDIR"] = str(folder)
    return agent, ["-c", '"$@" 2>../said', "sh", *run, "--output-format", "json"]


@sandboxed
async def test_claude_code_needs_no_set_up(tmp_path):
    simulator = Simulator()
    simulator.script(
        Reply([tool_use("Bash", command="echo hello > a.txt")], "Plan."),
        Reply("It is written.", "Done."),
    )
    async with listening(create_app(simulator)) as upstream:
        agent, arguments = behind_run(tmp_path, upstream)
        output = await agent.run(*arguments, "--allowedTools", "Bash")

    assert json.loads(output)["result"] == "It is written."
    assert (agent.project / "a.txt").read_text() == "hello\n"
    assert_reads_the_cache(simulator.calls)
    for call in simulator.calls:
        assert (call.model, call.headers["x-claude-code-request-class"]) == (SONNET, "main")
    said = (tmp_path / "said").read_text()
    assert "started a gateway at http://127.0.0.1:8787" in said
    assert f"2 requests cost ${simulator.total_usd:.4f}" in said
    assert not await is_gateway("http://127.0.0.1:8787")


@sandboxed
async def test_flags_get_a_gateway_of_their_own_beside_the_usual_one(tmp_path):
    async with running(tmp_path) as rig:
        await rig.restart("balanced", port=8787)
        agent, arguments = behind_run(tmp_path, rig.upstream, "--rules", "observe")
        await agent.run(*arguments)

    assert rig.records == []
    said = (tmp_path / "said").read_text()
    assert "1 request cost" in said and "saved $0.00 " in said
