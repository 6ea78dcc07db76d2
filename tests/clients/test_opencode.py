import json

import pytest

from proxy.simulator import Reply
from tests.dialects.harness import text, tool_use
from tests.dialects.recipes import assert_reads_the_cache, blocks_of, recipe
from tests.support.gateway import running
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed


@sandboxed
@pytest.mark.parametrize(
    ("api", "options"),
    [("chat", []), ("chat", ["-m", "tokenthrift/auto"]), ("messages", [])],
    ids=["chat", "chat-auto", "messages"],
)
async def test_opencode_finishes_a_task_and_a_follow_up(tmp_path, api, options):
    agent = Agent("opencode", tmp_path, ANTHROPIC_API_KEY=DUMMY_KEY)
    if api == "chat":  # The recipe names its own models, and opencode's list is slow to load.
        (tmp_path / "models.json").write_text("{}")
        agent.environment["OPENCODE_MODELS_PATH"] = str(tmp_path / "models.json")
    path = str(agent.project / "a.txt")
    replies = [
        Reply([text("Writing it."), tool_use("write", filePath=path, content="héllo\n")], "Plan."),
        Reply([tool_use("read", filePath=path), tool_use("glob", pattern="*.txt")], "Check."),
        Reply("It is written."),
        Reply([tool_use("edit", filePath=path, oldString="héllo", newString="bye")], "Edit."),
        Reply("It is changed."),
    ]

    def respond(request):
        return replies.pop(0) if request.tools else Reply("A title")

    async with running(tmp_path, responder=respond) as rig:
        config = recipe("opencode", "json", rig.url, index=["chat", "messages"].index(api))
        (agent.project / "opencode.json").write_text(config)
        task = "Write a function that greets the user, in a new module, and check it"
        assert "It is written." in await agent.run("run", *options, task)
        assert "It is changed." in await agent.run("run", *options, "--continue", "Yes, go on")

        assert (agent.project / "a.txt").read_text() == "bye\n"
        main = [call for call in rig.simulator.calls if "tools" in json.loads(call.body)]
        assert "héllo" in blocks_of(json.loads(main[-1].body), "tool_result")[1]["content"]
        assert_reads_the_cache(main)
        assert {record.client for record in rig.records} == {"opencode"}
