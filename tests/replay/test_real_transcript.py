import json

import pytest

from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from proxy.simulator import Reply, Simulator, create_app
from tests.support.gateway import listening
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed


def use(name, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


@sandboxed
async def test_claude_codes_own_transcript_gives_back_the_calls_that_it_made(tmp_path):
    simulator = Simulator()
    delegated = {"description": "Look", "prompt": "Look around", "run_in_background": False}
    simulator.script(
        Reply([use("Bash", command="sleep 1; echo a"), use("Bash", command="echo b")], "Two."),
        Reply([use("Agent", subagent_type="general-purpose", **delegated)]),
        Reply([use("Bash", command="echo c")]),
    )
    async with listening(create_app(simulator)) as url:
        claude = Agent("claude", tmp_path, ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=DUMMY_KEY)
        for prompt in ("Start", "Go on", "/compact", "Finish"):
            resume = () if prompt == "Start" else ("--continue",)
            await claude.run("-p", prompt, *resume, "--allowedTools", "Bash,Agent")
    made = [call for call in simulator.calls if call.usage]

    library = read_recordings([claude.home / ".claude" / "projects"])
    sent = []
    outcome = await replay(library.recordings, None, on_call=lambda *both: sent.append(both))
    replayed, bodies = zip(*sent, strict=True)

    assert (library.skipped, outcome.refused) == ([], [])
    assert ["/" in call.conversation for call in replayed] == [
        "x-claude-code-agent-id" in call.headers for call in made
    ]
    assert len(library.recordings) == 2
    classes = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    assert [call.usage.prompt for call in replayed] == pytest.approx(
        [sum(call.usage[name] for name in classes) for call in made], rel=0.02
    )
    assert outcome.billed_usd == pytest.approx(simulator.total_usd, rel=0.03)
    assert [tool["name"] for tool in json.loads(bodies[0])["tools"]] == [
        tool["name"] for tool in json.loads(made[0].body)["tools"]
    ]
