import json

import pytest

from proxy.simulator import Fault, Reply
from tests.dialects.harness import text, tool_use
from tests.dialects.recipes import assert_reads_the_cache, blocks_of, recipe
from tests.support.gateway import running
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed

# Codex's own sandbox cannot start inside ours.
UNATTENDED = 'sandbox_mode = "danger-full-access"\napproval_policy = "never"\n'
QUIET = "\n[analytics]\nenabled = false\n"
TASK = "Write a function that greets the user, in a new module, and check it"


def codex(folder, url, *, default_model=False, settings=""):
    config = recipe("Codex", "toml", url)
    if default_model:
        config = config.partition("\n")[2]
    agent = Agent("codex", folder, ANTHROPIC_API_KEY=DUMMY_KEY)
    (agent.home / ".codex").mkdir()
    (agent.home / ".codex" / "config.toml").write_text(UNATTENDED + settings + config + QUIET)
    return agent


def shell(command):
    return tool_use("exec_command", cmd=command, login=False)


@sandboxed
async def test_codex_finishes_a_task_and_a_follow_up(tmp_path):
    async with running(tmp_path) as rig:
        agent = codex(tmp_path, rig.url)
        rig.simulator.script(
            Reply([text("Writing it."), shell("echo héllo > a.txt"), shell("true")], "Plan."),
            Reply([shell("cat a.txt"), tool_use("goals__get_goal")], "Check."),
            Reply("It is written.", "Done."),
            Reply([shell("cp a.txt b.txt")], "Copy."),
            Reply("It is copied."),
        )
        assert "It is written." in await agent.run("exec", TASK)
        assert "It is copied." in await agent.run("exec", "resume", "--last", "Yes, go on")

        assert (agent.project / "b.txt").read_text() == "héllo\n"
        results = [block["content"] for block in blocks_of(rig.sent[-1], "tool_result")]
        assert "héllo" in results[2] and "goal" in json.loads(results[3])
        assert len(blocks_of(rig.sent[-1], "thinking")) == 4
        assert_reads_the_cache(rig.simulator.calls)
        assert {(record.client, record.outcome) for record in rig.records} == {("codex", "ok")}
        assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


@sandboxed
async def test_codex_with_its_default_model_runs_scripts_and_a_subagent(tmp_path):
    script = 'text((await tools.exec_command({cmd: "echo 42 | tee a.txt"})).output)'
    replies = [
        Reply([tool_use("functions__exec", input=script)], "Plan."),
        Reply(
            [tool_use("collaboration__spawn_agent", task_name="t", message="Go", fork_turns="none")]
        ),
        Reply([tool_use("collaboration__wait_agent", timeout_ms=60_000)]),
    ]

    def is_subagent(call):
        return "x-openai-subagent" in call.headers

    def respond(request):
        if is_subagent(request):
            return Reply("Checked by the subagent.")
        return replies.pop(0) if replies else Reply("All done.")

    async with running(tmp_path, recipe("Codex", "yaml", ""), responder=respond) as rig:
        agent = codex(tmp_path, rig.url, default_model=True)
        assert "All done." in await agent.run("exec", TASK)

        assert (agent.project / "a.txt").read_text() == "42\n"
        main = [call for call in rig.simulator.calls if not is_subagent(call)]
        assert b"Checked by the subagent." in main[-1].body
        assert_reads_the_cache(main)


@sandboxed
async def test_codex_recovers_from_a_cut_stream_and_compacts(tmp_path):
    async with running(tmp_path) as rig:
        agent = codex(tmp_path, rig.url, settings='web_search = "disabled"\n')
        rig.simulator.fail_next(Fault(cut_after=10))
        rig.simulator.script(
            Reply([text("Starting."), shell("touch " + "never" * 20)], "Plan."),
            Reply([shell("touch a.txt")], "Again.", usage={"input_tokens": 900_000}),
            Reply("A summary."),
            Reply("Recovered."),
        )
        assert "Recovered." in await agent.run("exec", TASK)

        assert [path.name for path in agent.project.glob("[!.]*")] == ["a.txt"]
        assert [call.status for call in rig.simulator.calls] == [200] * 4
        assert [text("Starting.")] == rig.sent[1]["messages"][1]["content"][1:]
        assert [record.role for record in rig.records].count("compaction") == 1
        assert "web_search" not in [tool["name"] for tool in rig.sent[0]["tools"]]


@sandboxed
async def test_codex_compacts_after_a_prompt_that_is_too_long(tmp_path):
    async with running(tmp_path, "observe") as rig:
        agent = codex(tmp_path, rig.url)
        rig.simulator.script(Reply("Begun."), Reply("A summary."), Reply("Recovered."))
        await agent.run("exec", TASK)
        too_long = "prompt is too long: 1000001 tokens > 1000000 maximum"
        rig.simulator.fail_next(Fault(status=400, message=too_long))
        await agent.run("exec", "resume", "--last", "Go on", status=1)
        assert "Recovered." in await agent.run("exec", "resume", "--last", "Go on")
        assert [record.role for record in rig.records].count("compaction") == 1
