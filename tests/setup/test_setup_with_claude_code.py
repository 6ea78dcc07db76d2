import copy
import sys

from proxy.reporting.display import dollars
from tests.support.gateway import HAIKU, running
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed
from tests.support.terminal import at_a_terminal


@sandboxed
async def test_after_setup_claude_code_uses_the_gateway_and_shows_its_status(tmp_path):
    agent = Agent("claude", tmp_path, ANTHROPIC_API_KEY=DUMMY_KEY)
    settings = agent.home / ".claude" / "settings.json"
    settings.parent.mkdir()
    settings.write_bytes(before := b'\xef\xbb\xbf{\r\n\t"model": "opus"\r\n}')
    setup = copy.copy(agent)
    setup.program = sys.executable

    async with running(tmp_path) as rig:
        await rig.restart("balanced", port=8787)
        await setup.run("-m", "proxy", "setup", "claude", "--no-service", "--yes")
        async with at_a_terminal(agent, "Commit and push.") as terminal:
            await terminal.wait_for(lambda: "|context" in terminal.text)
    await setup.run("-m", "proxy", "setup", "claude", "--undo", "--yes")

    assert "tokenthrift:" in terminal.text and HAIKU in terminal.text
    assert f"session{dollars(rig.simulator.total_usd)},saved" in terminal.text
    assert settings.read_bytes() == before
