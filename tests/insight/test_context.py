"""Rot and rework, from live traffic to the report."""

import pytest

from proxy.simulator import Reply
from tests.support.agent import CODE, TOOLS, Agent
from tests.support.gateway import running
from tests.support.simulated_api import words

SESSION = {"x-claude-code-session-id": "one", "x-tokenthrift-project": "shop"}
SUMMARY = "This session is being continued from before. The parser is half done."
BRIEFING = "All amounts in this code base are whole cents, and never floats."
SCHEMA = {"description": words(300), "input_schema": {"type": "object"}}
MCP = [{"name": f"mcp__{name}"} | SCHEMA for name in ("crm__find", "crm__merge", "wiki__search")]


@pytest.fixture
async def rig(tmp_path):
    async with running(tmp_path, "lossless") as made:
        yield made


def read(path):
    return {"calls": "Read", "arguments": {"file_path": path}}


def bash(command):
    return {"calls": "Bash", "arguments": {"command": command}}


async def test_a_prompts_parts_add_up_to_what_was_billed(rig):
    agent = Agent(rig, size=6000)
    await agent.say(CODE, calls="Bash")
    await agent.give(words(3000, "b"), calls="Bash")
    await agent.give(words(1500, "c"), calls="Bash")
    await agent.give(words(3000, "b"))
    seen = agent.record.context
    assert seen.size == agent.prompt_tokens
    assert seen.parts.results / seen.parts.system == pytest.approx(4500 / 6000, rel=0.01)
    assert seen.parts.repeats / seen.parts.system == pytest.approx(3000 / 6000, rel=0.01)

    agent.fields["thinking"] = None
    del agent.messages[3:7]
    await agent.say("Go on.")
    assert agent.record.context.parts.repeats == 0


async def work_then_summarize(rig, *, asks=True):
    agent = Agent(rig, headers=SESSION)
    await agent.say(CODE, **read("a.py"))
    await agent.give("first", **bash("test"))
    await agent.give("broken", failed=True, **bash("test -v"))
    await agent.give("fine")
    if asks:
        await agent.say("CRITICAL: Respond with TEXT ONLY, and sum up.")


@pytest.mark.parametrize(
    ("asks", "opening", "headers"),
    [
        (True, "Notes on the work so far.", {}),
        (False, SUMMARY, {}),
        (False, "Notes on the work so far.", {"x-claude-code-context-compacted": "auto"}),
    ],
)
async def test_the_rounds_after_a_compaction_are_set_against_those_before(
    rig, report, asks, opening, headers
):
    await work_then_summarize(rig, asks=asks)
    await rig.restart("lossless")
    agent = Agent(rig, headers=SESSION)
    await agent.say(opening, headers=headers, **read("a.py"))
    await agent.give("first", **read("b.py"))
    await agent.give("second", **bash("test"))
    for _ in range(3):
        await agent.give("broken", failed=True, **bash("test"))
    both = [{"type": "tool_use", "name": "Bash", "input": {"n": n}} for n in range(2)]
    await agent.give("broken", failed=True, reply=Reply(both))
    await agent.give("fine")

    context = report(rig.data_dir, "--json")["context"]
    tax = context["compaction_tax"]
    assert (context["conversations"], tax["compactions"], tax["linked"]) == (1, 1, 1)
    names = [
        "tool_error_rate",
        "recovery_rate",
        "blind_retry_rate",
        "tools_per_round",
        "reread_share",
    ]
    assert [tax["before"][name] for name in names] == [1 / 3, 1, 0, 1, 0]
    assert [tax["after"][name] for name in names] == [4 / 8, 3 / 4, 3 / 4, 8 / 7, 1 / 2]
    assert context["debt"]["file_usd"] == 0
    assert "Tool error rate 33.3% 50.0% 45.5%" in report(rig.data_dir, "--context")


async def test_a_summary_asked_for_in_a_conversation_of_its_own_still_links(rig, report):
    await work_then_summarize(rig, asks=False)
    system = [{"type": "text", "text": "You are a context summarization agent."}]
    await Agent(rig, headers=SESSION, system=system, tools=None).say("The whole history, flat.")
    await Agent(rig, headers=SESSION).say("What did we do so far?")
    tax = report(rig.data_dir, "--json")["context"]["compaction_tax"]
    assert (tax["linked"], tax["before"]["rounds"]) == (1, 3)


async def test_a_new_task_in_the_same_session_is_no_compaction(rig, report):
    await work_then_summarize(rig, asks=False)
    await Agent(rig, headers=SESSION).say("Now something else.")
    context = report(rig.data_dir, "--json")["context"]
    assert (context["conversations"], context["compaction_tax"]["compactions"]) == (2, 0)


async def test_paging_through_a_file_is_not_rereading_it(rig):
    agent, accesses = Agent(rig), []
    await agent.say(CODE, calls="Bash")
    output = "fine"
    for offset, lines in ((1, 100), (101, 100), (180, 100), (50, 100), (250, 50), (400, 5)):
        await agent.give(output, calls="Read", arguments={"file_path": "a.py", "offset": offset})
        accesses.append(agent.record.context.uses[0].access)
        output = "\n".join(["code"] * lines)
    assert accesses == ["", "read", "read", "read", "reread", "reread"]


async def visit(rig, headers, **fields):
    agent = Agent(rig, headers=headers, **fields)
    await rig.idle(60)
    await agent.say(f"{BRIEFING} Task {len(rig.records)}.", **read("/src/secret_name.py"))
    await rig.idle(60)
    await agent.give(words(3000, "b"), calls="Bash")
    return agent


async def test_debt_is_what_an_earlier_conversation_in_the_project_had(rig, report):
    shop = {"x-tokenthrift-project": "shop"}
    await visit(rig, shop)
    await visit(rig, {"x-tokenthrift-project": "blog"})
    await visit(rig, shop | {"x-api-key": "sk-someone-else"})
    assert not any(record.context.debt for record in rig.records if record.context)

    await rig.restart("lossless")
    agent = await visit(rig, shop)
    brought = agent.record.context.debt
    assert brought.file_tokens == pytest.approx(3000, rel=0.1)
    await agent.give("fine")
    carried = agent.record.context.debt
    assert carried.file_tokens == 0 < carried.file_usd < brought.file_usd / 10

    context = report(rig.data_dir, "--json", "--context")["context"]
    assert context["debt"]["text_tokens"] > 0
    debts = {each["project"]: each["file_debt_usd"] for each in context["projects"]}
    assert debts == pytest.approx({"shop": brought.file_usd + carried.file_usd, "blog": 0})


async def test_untagged_traffic_is_grouped_by_its_working_folder(rig, report):
    for folder in ("/home/a/shop", "/home/a/blog", "/home/a/shop"):
        system = [{"type": "text", "text": f"Working directory: {folder}\nAt {rig.clock()}"}]
        await visit(rig, {}, system=system)
    projects = report(rig.data_dir, "--json", "--context")["context"]["projects"]
    assert sorted(each["requests"] for each in projects) == [2, 4]
    assert not any("shop" in each["project"] for each in projects)


async def test_the_report_lists_every_unused_tool_before_the_others(rig, report):
    unused = [{"name": f"spare_{n:02}", "input_schema": {"type": "object"}} for n in range(12)]
    agent = Agent(rig, headers={"x-tokenthrift-project": "shop"}, tools=TOOLS + unused)
    await agent.say(CODE, calls="Read")
    await agent.give("text")
    shown = report(rig.data_dir, "--context")
    assert max(shown.index(tool["name"]) for tool in unused) < shown.index(" Read 1 ")


async def test_the_map_prices_schemas_that_are_never_called(rig, report):
    for _ in range(2):
        agent = Agent(rig, headers={"x-tokenthrift-project": "shop"}, tools=TOOLS + MCP)
        await agent.say(CODE, calls="mcp__crm__find")
        await agent.give("no such customer", failed=True)
    assert sum(bool(record.context.schemas) for record in rig.records) == 1

    (shop,) = report(rig.data_dir, "--json", "--context")["context"]["projects"]
    crm, wiki = shop["servers"]
    assert (crm["name"], crm["tools"], crm["never_called"]) == ("crm", 2, 1)
    assert (crm["calls"], crm["errors"], crm["last_used_at"]) == (2, 2, rig.clock())
    assert (wiki["last_used_at"], wiki["never_called_usd"]) == (None, wiki["schema_usd"])
    paid = sum(record.context.schemas_usd for record in rig.records)
    assert 0 < sum(tool["schema_usd"] for tool in shop["tools"]) == pytest.approx(paid)
    assert paid < shop["actual_usd"]
    assert "The schemas of 5 tools never called cost" in report(rig.data_dir, "--context")
    assert "projects" not in report(rig.data_dir, "--json")["context"]

    scraped = await rig.metric("tool_schema_usd_total", project="shop", server="wiki")
    assert scraped == pytest.approx(wiki["schema_usd"])
    assert await rig.metric("tool_calls_total", server="crm") == 2


@pytest.mark.parametrize("capture", [False, True])
async def test_files_are_named_only_under_capture(rig, report, capture):
    await rig.restart("lossless", capture=capture)
    await visit(rig, {})
    await rig.stop()
    (project,) = report(rig.data_dir, "--json", "--context")["context"]["projects"]
    (file,) = project["files"]
    assert (file["path"], file["reads"]) == ("/src/secret_name.py" if capture else None, 1)
    stored = b"".join(path.read_bytes() for path in rig.data_dir.glob("tokenthrift.db*"))
    assert (b"secret_name" in stored) == capture
    assert b"whole cents" not in stored


async def test_names_stay_text(rig, report):
    await rig.restart("lossless", capture=True)
    agent = Agent(rig, headers={"x-tokenthrift-project": "[red]<b>shop"})
    await agent.say(CODE, **read("[/bold]<i>\x1b[2J\0"))
    await agent.give("text")
    shown = report(rig.data_dir, "--context")
    assert "[red]<b>shop" in shown
    assert "[/bold]<i>" in shown
    assert "\x1b" not in shown
