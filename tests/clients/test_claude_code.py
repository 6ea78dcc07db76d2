import json
import sys

import pytest

from proxy.prompt.render import as_keepalive
from proxy.simulator import Reply
from tests.dialects.harness import text, tool_use
from tests.dialects.recipes import assert_reads_the_cache, blocks_of, recipe
from tests.support.gateway import HAIKU, OPUS, SONNET, running
from tests.support.sandbox import DUMMY_KEY, Agent, sandboxed
from tests.support.terminal import at_a_terminal

HINTS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
TASK = "Write a function that greets the user, in a new module, and check it"
SUMMARY = "<analysis>Short.</analysis>\n<summary>A greeting function was written.</summary>"
ROWS = json.dumps([{"id": n, "name": f"row {n}"} for n in range(30)], indent=2)
MCP_SERVER = """
import json, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "orders", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": sys.argv[1]}]},
}
for call in map(json.loads, sys.stdin):
    if "id" in call:
        unknown = {"error": {"code": -32601, "message": "unknown method"}}
        answer = {"result": results[call["method"]]} if call["method"] in results else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], **answer}), flush=True)
"""
WITH_MCP = (
    "--mcp-config",
    json.dumps(
        {"mcpServers": {"shop": {"command": sys.executable, "args": ["-c", MCP_SERVER, ROWS]}}}
    ),
)
with_and_without_hints = pytest.mark.parametrize("hints", [True, False], ids=["hints", "no-hints"])


def claude(folder, url, hints=True):
    lines = recipe("Claude Code", "sh", url).splitlines()
    exported = dict(line.split()[1].split("=") for line in lines if line.startswith("export "))
    if not hints:
        del exported[HINTS]
    return Agent("claude", folder, ANTHROPIC_API_KEY=DUMMY_KEY, **exported)


async def ask(agent, prompt, *options):
    allowed = "Read,Edit,Bash,Agent,mcp__shop__orders"
    return await agent.run("-p", prompt, *options, "--allowedTools", allowed)


def calls_by(rig, role):
    pairs = zip(rig.simulator.calls, rig.records, strict=True)
    return [call for call, record in pairs if record.role == role]


def assert_the_books_agree(rig):
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)
    assert {record.client for record in rig.records} == {"claude-code"}


@sandboxed
@with_and_without_hints
async def test_a_tool_loop_with_thinking_a_subagent_and_a_follow_up(tmp_path, hints):
    async with running(tmp_path) as rig:
        agent = claude(tmp_path, rig.url, hints)
        rows = agent.project / "rows.json"
        rows.write_text(ROWS)
        read = [tool_use("Read", file_path=str(rows)), tool_use("Bash", command="cat rows.json")]
        edit = tool_use("Edit", file_path=str(rows), old_string='"id": 7,', new_string='"id": 70,')
        explore = {"description": "Look", "prompt": "List the files", "subagent_type": "Explore"}
        rig.simulator.script(
            Reply([text("Reading."), *read], "Plan."),
            Reply([edit], "Edit."),
            Reply([tool_use("Agent", **explore, run_in_background=False)], "Delegate."),
            Reply([tool_use("Bash", command="ls")], "Look."),
            Reply("Only rows.json."),
            Reply("It is written.", "Done."),
            Reply("It is checked.", "Go on."),
        )
        assert "It is written." in await ask(agent, TASK)
        assert "It is checked." in await ask(agent, "Yes, go on", "--continue")

        main, subagent = calls_by(rig, "main"), calls_by(rig, "subagent")
        assert ("x-claude-code-request-class" in main[0].headers) == hints
        assert [call.model for call in main] == [SONNET] * 5
        assert [call.model for call in subagent] == [HAIKU] * 2
        # On --continue, Claude Code asks for the model that the last reply named.
        assert {record.requested_model for record in rig.records} == {OPUS}
        assert len({record.conversation for record in rig.records}) == 2
        assert len(blocks_of(rig.sent[-1], "thinking")) == 4
        assert ROWS in [block["content"] for block in blocks_of(rig.sent[-1], "tool_result")]
        assert json.loads(rows.read_text())[7]["id"] == 70
        assert_reads_the_cache(main)
        assert_reads_the_cache(subagent)
        assert_the_books_agree(rig)
        for record in rig.records:
            assert record.predicted_cache_read == record.usage.cache_read

        last = main[-1]
        headers = {name: last.headers[name] for name in ("anthropic-beta", "anthropic-version")}
        headers["x-api-key"] = DUMMY_KEY
        kept = await rig.post(as_keepalive(last.body), headers, direct=True)
        assert kept.json["usage"]["cache_read_input_tokens"] == rig.records[-1].usage.prompt


@sandboxed
async def test_the_class_comes_from_what_was_typed_and_not_from_reminders(tmp_path):
    reminder = "Design the architecture first, weigh the trade-offs and debug every race condition."
    async with running(tmp_path) as rig:
        agent = claude(tmp_path, rig.url)
        (agent.project / "CLAUDE.md").write_text(reminder)
        await ask(agent, "What is the default port of Postgres?")
        await ask(agent, "Design the architecture of a sharded queue")

        assert all(reminder.encode() in call.body for call in rig.simulator.calls)
        routes = [(record.task_class, record.model) for record in rig.records]
        assert routes == [("lookup", HAIKU), ("architecture", OPUS)]
        assert rig.refusals == []
        await rig.idle(3600)
        assert rig.keepalives == [], "nobody comes back to a headless run"


@sandboxed
@with_and_without_hints
async def test_compaction_reads_the_warm_cache_and_the_conversation_goes_on(tmp_path, hints):
    async with running(tmp_path) as rig:
        agent = claude(tmp_path, rig.url, hints)
        rig.simulator.script(
            Reply("It is written.", "Plan."),
            Reply("It is checked.", "Check."),
            Reply(SUMMARY),
            Reply("It is tidied.", "Tidy."),
        )
        await ask(agent, TASK)
        await ask(agent, "Yes, go on", "--continue")
        await ask(agent, "/compact", "--continue")
        assert [(record.role, record.model) for record in rig.records] == [
            ("main", SONNET),
            ("main", SONNET),
            ("compaction", SONNET),
        ]
        assert rig.records[-1].usage.cache_read >= rig.records[0].usage.prompt
        assert rig.refusals == []

        # Claude Code puts its last reply, thinking and all, after the summary. The signature no
        # longer fits there, with or without a gateway.
        assert "It is tidied." in await ask(agent, "Yes, go on", "--continue")
        assert [record.outcome for record in rig.records[3:]] == ["retried", "ok"]
        assert rig.records[-1].dropped_thinking
        assert rig.records[-1].usage.cache_read > 0
        assert_the_books_agree(rig)


@sandboxed
async def test_an_mcp_tool_is_found_by_search_and_its_table_is_shortened(tmp_path):
    async with running(tmp_path) as rig:
        agent = claude(tmp_path, rig.url)
        rig.simulator.script(
            Reply([tool_use("ToolSearch", query="select:mcp__shop__orders")], "Find it."),
            Reply([tool_use("mcp__shop__orders")], "Call it."),
            Reply([tool_use("Bash", command="true")], "Check."),
            Reply("Thirty orders.", "Done."),
        )
        assert "Thirty orders." in await ask(agent, TASK, *WITH_MCP)

        assert rig.records[-1].tokens_saved["toon"] > 0
        assert not any(record.tool_search_off for record in rig.records)
        assert_reads_the_cache(rig.simulator.calls)
        assert_the_books_agree(rig)


@sandboxed
async def test_the_ledger_notes_when_tool_search_is_off(tmp_path):
    async with running(tmp_path) as rig:
        agent = claude(tmp_path, rig.url)
        await ask(agent, TASK)
        agent.environment["ENABLE_TOOL_SEARCH"] = "false"
        await ask(agent, TASK)
        await ask(agent, TASK, "--tools", "Read", *WITH_MCP)

        assert [record.tool_search_off for record in rig.records] == [False, True, True]
        assert rig.records[1].usage.prompt > 1.3 * rig.records[0].usage.prompt


@sandboxed
@with_and_without_hints
async def test_at_a_terminal_the_title_goes_to_haiku_and_the_cache_is_kept_alive(tmp_path, hints):
    def respond(request):
        if request.option("output_config", "format"):
            return Reply('{"title": "Greeting"}')
        return Reply("It is written.", "Plan.")

    async with running(tmp_path, responder=respond) as rig:
        agent = claude(tmp_path, rig.url, hints)
        async with at_a_terminal(agent, TASK) as terminal:
            await terminal.wait_for(lambda: "written." in terminal.text and len(rig.records) >= 2)

        assert rig.refusals == []
        routes = {(record.role, record.model) for record in rig.records}
        assert routes >= {("side_call", HAIKU), ("main", SONNET)}
        (main,) = [record for record in rig.records if record.role == "main"]
        await rig.idle(600)
        reads = [call.usage["cache_read_input_tokens"] for call in rig.keepalives]
        assert reads == [main.usage.prompt] * 2
        assert_the_books_agree(rig)
