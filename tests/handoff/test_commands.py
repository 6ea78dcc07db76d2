import json

from proxy.simulator import Fault, Reply
from tests.support.agent import Agent
from tests.support.captures import on
from tests.support.gateway import HAIKU, OPUS

GOAL = "Move the invoices to the new tax tables."
KEY = {"ANTHROPIC_API_KEY": "sk-test-key"}


async def worked(rig, **options):
    agent = Agent(rig, **options)
    await agent.say(GOAL, calls="Read", arguments={"file_path": "vat.py"})
    await agent.give("RATE = 19", reply=Reply("Plan:\n- [x] Read the rates\n- [ ] Round to cents"))
    return agent.record.conversation


async def recalled(rig, *query):
    await rig.stop()  # So that the last call has been written.
    return json.loads((await on(rig, "recall", "--json", *query)).stdout)


async def test_a_sessions_handoff_has_the_last_reply_and_no_subagent(rig):
    session = {"x-claude-code-session-id": "tax"}
    await worked(rig, stream=True, headers=session)
    await Agent(rig, headers=session | {"x-claude-code-agent-id": "a1"}).say("Count the zebras.")

    markdown = (await on(rig, "handoff", "tax")).stdout
    await on(rig, "handoff", "tax", "-o", path := rig.folder / "state.JSON")

    state = json.loads(path.read_text())
    assert (state["version"], state["goal"], state["pending"]) == (1, GOAL, ["Round to cents"])
    assert "- vat.py (read 1x)" in markdown and "zebras" not in markdown
    assert len(rig.simulator.calls) == 3


async def test_a_server_held_thread_is_put_together_again(rig):
    def turn(text, thread):
        messages = [{"role": "user", "content": text}]
        return {"model": OPUS, "max_tokens": 999, "messages": messages, "thread": thread}

    beta = {"anthropic-beta": "message-threads-2026-08-12"}
    first = await rig.post(turn(GOAL, {"type": "create"}), beta)
    thread = {"type": "continue", "previous_message_id": first.json["id"]}
    second = await rig.post(turn("Now the credit notes.", thread), beta)

    result = await on(rig, "handoff", second.headers["x-tokenthrift-id"], "--json")

    state = json.loads(result.stdout)
    assert (state["goal"], state["latest_request"]) == (GOAL, "Now the credit notes.")


async def test_refining_shows_its_cost_and_any_failure_keeps_the_plain_one(rig):
    name = await worked(rig)
    plain = (await on(rig, "handoff", name, "--json")).stdout
    arguments = ("handoff", name, "--json", "--refine", "--upstream", rig.upstream)
    better = json.loads(plain) | {"goal": "Better.", "files": ["invented.py"]}

    rig.simulator.script(Reply(f"```json\n{json.dumps(better)}\n```"))
    refined = await on(rig, *arguments, env=KEY)

    state = json.loads(refined.stdout)
    assert (state["goal"], state["refined_by"]) == ("Better.", HAIKU)
    assert state["files"] == json.loads(plain)["files"]
    assert f"${rig.simulator.calls[-1].usd:.4f}" in refined.stderr

    rig.simulator.fail_next(Fault(status=500))
    rig.simulator.script(Reply("I would rather not."))
    for env, cause in ((KEY, "500"), (KEY, "Cost: $"), ({"ANTHROPIC_API_KEY": ""}, "API_KEY")):
        result = await on(rig, *arguments, env=env)
        assert (result.exit_code, result.stdout) == (0, plain) and cause in result.stderr


async def test_recall_takes_any_language_and_any_query_as_text(rig):
    said = {}
    for text in ("請求書の税率を直す", "Die GRÖSSE der Straße", 'a "NEAR(x*" OR --force [red]%'):
        await (agent := Agent(rig)).say(text)
        said[text[0]] = [agent.record.conversation]

    for query, expected in (
        (["税率"], said["請"]),
        (["strasse", "größe"], said["D"]),
        (['"NEAR(x*'], said["a"]),
        (["--force"], said["a"]),
        (["税率 OR strasse"], []),
    ):
        assert [match["conversation"] for match in await recalled(rig, *query)] == expected
    assert "[red]%" in (await on(rig, "recall", "%")).stdout


async def test_recall_puts_a_handoff_before_a_mention_in_a_tool_result(rig):
    name = await worked(rig)
    await on(rig, "handoff", name)
    await (other := Agent(rig)).say("List the files.", calls="Bash")
    await other.give("x " * 500 + "tax tables")

    first, second = await recalled(rig, "tax tables")

    assert (first["conversation"], first["excerpts"][0]["source"]) == (name, "handoff")
    assert second["excerpts"][0]["text"].endswith("tax tables")
