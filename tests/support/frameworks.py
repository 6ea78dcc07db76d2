"""Runs a framework's script from tests/clients/frameworks, with only its base URL and key set."""

from proxy.simulator import Reply
from tests.dialects.harness import text, tool_use
from tests.dialects.recipes import blocks_of
from tests.support.gateway import running
from tests.support.outside import ROOT
from tests.support.sandbox import DUMMY_KEY, Agent

ANSWER = '{"orders":60}'


def _respond(request):
    """Asks for two pages of orders, thinking before each, and then answers."""
    pages = len(blocks_of({"messages": request.messages}, "tool_result"))
    if pages == 2:
        return Reply(ANSWER, "That is all.")
    return Reply([text("Looking."), tool_use("orders", page=pages + 1)], "One more page.")


async def run_loops(folder, framework, script, rules="balanced"):
    """The lines that the script printed, and the rig that served it."""
    async with running(folder, rules, responder=_respond) as rig:
        agent = Agent(
            framework,
            folder,
            ANTHROPIC_BASE_URL=rig.url,
            ANTHROPIC_API_KEY=DUMMY_KEY,
            OPENAI_BASE_URL=f"{rig.url}/v1",
            OPENAI_API_KEY=DUMMY_KEY,
        )
        output = await agent.run(str(ROOT / "tests" / "clients" / "frameworks" / script))
    return output.splitlines(), rig


def upstream_errors(rig):
    return [call.error for call in rig.simulator.calls if call.error]
