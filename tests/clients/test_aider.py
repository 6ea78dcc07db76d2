import pytest

from proxy.simulator import Reply
from tests.dialects.recipes import assert_reads_the_cache, recipe
from tests.support.gateway import running
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed


def edit(old, new):
    return Reply(f"a.py\n```\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n")


def through_chat(folder, url):
    agent = Agent("aider", folder, OPENAI_API_KEY=DUMMY_KEY)
    (agent.project / ".aider.conf.yml").write_text(recipe("aider", "yaml", url))
    return agent, []


def through_messages(folder, url):
    assignment, _, *options = recipe("aider", "sh", url).split()
    agent = Agent("aider", folder, ANTHROPIC_API_KEY=DUMMY_KEY, **dict([assignment.split("=")]))
    (agent.project / ".aider.model.settings.yml").write_text(recipe("aider", "yaml", url, index=1))
    return agent, [*options, "--no-show-model-warnings"]


@sandboxed
@pytest.mark.xdist_group("aider")  # So that its bytecode is compiled once.
@pytest.mark.parametrize("set_up", [through_chat, through_messages])
async def test_aider_edits_a_file_over_several_turns(tmp_path, set_up):
    async with running(tmp_path) as rig:
        agent, options = set_up(tmp_path, rig.url)
        (agent.project / "a.py").write_text("x = 1\n")
        # aider asks again after an edit that does not match, and after one that does not compile.
        rig.simulator.script(edit("y = 9", "y = 2"), edit("x = 1", "x = ("), edit("x = (", "x = 2"))
        task = "Write a function that doubles the number, and use it"
        await agent.run(*options, "--yes-always", "--no-auto-commits", "--message", task, "a.py")

        assert (agent.project / "a.py").read_text() == "x = 2\n"
        assert len(rig.simulator.calls) == 3
        assert_reads_the_cache(rig.simulator.calls, whole_history=False)
