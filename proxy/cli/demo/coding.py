"""Scripted sessions of a coding agent that sets its own cache markers, as Claude Code does."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from proxy.cli.demo import filler
from proxy.cli.demo.script import OPUS, Agent, DemoRequest, Script, headers, new_id
from proxy.exact import Json
from routing_rules.vocabulary import TaskClass

_USER_AGENT = "claude-cli/2.1.0 (external, cli)"
_TOOLS = ("Agent", "Bash", "Edit", "Glob", "Grep", "Read", "Write")
_MCP_TOOLS = 40
_MCP_SERVERS = ("crm", "erp", "wiki")

_PROMPTS: dict[TaskClass, tuple[str, ...]] = {
    "lookup": ("Where is the coupon limit defined?", "Which module sends the receipts?"),
    "format": ("Reformat the carrier list as a markdown table.", "Sort the imports in basket.py."),
    "summarize": ("Summarize what changed on this branch.", "Give me a recap of the refund code."),
    "chore": ("Commit this and push.", "Bump the version and update the changelog."),
    "code": (
        "Add an endpoint that lets a customer split an order into two shipments, with tests.",
        "Implement partial refunds for orders that were paid with a coupon.",
    ),
    "bugfix": (
        "Fix the KeyError in invoice.py when an order has no billing address.",
        "The basket total is off by one cent with two discounts. Fix the rounding.",
    ),
    "architecture": (
        "Design how we move stock reservation into its own service, and weigh the trade-offs.",
        "Plan the migration to multi-currency pricing. Which data model should we choose?",
    ),
    "debug": (
        "Payments are sometimes captured twice under load and I can't see why. Investigate.",
        "The worker deadlocks intermittently, only in production. Find the root cause.",
    ),
}
_LIGHT: tuple[TaskClass, ...] = ("lookup", "format", "summarize", "chore")
# Seconds before the next prompt, by weight: most replies are quick, and a few follow a meeting.
_PAUSES = {(20, 120): 50, (120, 290): 25, (330, 900): 17, (900, 3000): 8}
_BRIEFING = (
    "Prices are whole cents everywhere, and only the invoice module may round them."
    " Implement gift cards that can be split across several orders, with tests."
)
_ASK_FOR_SUMMARY = "CRITICAL: Respond with TEXT ONLY. Sum up the work so far."
_SUMMARY_OPENING = "This session is being continued from an earlier conversation."
_RUN_TESTS = {"command": "pytest -q"}


def coding_agent(rng: Random, project: str, *, tool_search: bool = True) -> Agent:
    tools = [filler.tool(rng, name, 45) for name in _TOOLS]
    if tool_search:
        tools.append(filler.tool(rng, "ToolSearch", 12))
    else:
        tools += [
            filler.tool(rng, f"mcp__{_MCP_SERVERS[n % 3]}__{filler.name(rng)}_{n}", 12)
            for n in range(_MCP_TOOLS)
        ]
    params: Json = {
        "model": OPUS,
        "max_tokens": 32_000,
        "stream": True,
        "thinking": {"type": "adaptive"},
        "tools": tools,
        "system": [{"type": "text", "text": f"You are a coding agent. {filler.prose(rng, 320)}"}],
    }
    return Agent(headers(_USER_AGENT, project), params, marks_cache=True)


def coding_session(
    rng: Random, agent: Agent, start: float, tasks: Sequence[TaskClass], *, stuck: bool = False
) -> list[DemoRequest]:
    """A session of these tasks. With `stuck`, tests keep failing, and the person doubts the end."""
    script = _session(rng, agent, start)
    delegated: list[DemoRequest] = []
    for number, task in enumerate(tasks):
        script.say(rng.choice(_PROMPTS[task]))
        if task in ("architecture", "debug"):
            delegated += _explore(script)
        _look_around(script, files=1 if task in _LIGHT else rng.randint(2, 3))
        if task in ("code", "bugfix", "debug"):
            _change_code(script, failures=3 if stuck and number == 0 else 0)
        script.answer(filler.prose(rng, 3 if task in _LIGHT else rng.randint(10, 30)))
        script.wait(*rng.choices(list(_PAUSES), list(_PAUSES.values()))[0])
    if stuck:
        script.say("Are you sure? That does not look right.")
        script.answer(filler.prose(rng, 6))
    return script.steps + delegated


def _look_around(script: Script, files: int) -> None:
    rng = script.rng
    script.call("Grep", {"pattern": filler.name(rng)}, filler.matches(rng, rng.randint(4, 25)))
    for _ in range(files):
        source = filler.source_code(rng, rng.randint(6, 24))
        script.call("Read", {"file_path": filler.path(rng)}, source)


def _change_code(script: Script, failures: int) -> None:
    rng = script.rng
    for _ in range(rng.randint(1, 2)):
        edit = {"file_path": filler.path(rng), "new_string": filler.source_code(rng, 3)}
        script.call("Edit", edit, "The file has been updated.")
    for _ in range(failures):
        script.call("Bash", _RUN_TESTS, filler.suite_output(rng, failures=4), failed=True)
    script.call("Bash", _RUN_TESTS, filler.suite_output(rng))


def _explore(parent: Script) -> list[DemoRequest]:
    """A subagent's search, in a conversation of its own, while its parent waits."""
    rng, agent = parent.rng, parent.agent
    task, findings = f"Find every caller of {filler.name(rng)}.", filler.prose(rng, 20)
    parent.call("Agent", {"subagent_type": "Explore", "prompt": task}, findings)
    hints = {
        "x-claude-code-request-class": "subagent",
        "x-claude-code-agent-id": new_id(rng),
        "x-claude-code-agent-type": "Explore",
    }
    params = agent.params | {
        "tools": [tool for tool in agent.params["tools"] if tool["name"] in ("Grep", "Read")],
        "system": [{"type": "text", "text": "You search a codebase and report what you find."}],
    }
    child = Script(rng, replace(agent, headers=agent.headers | hints, params=params), parent.now)
    child.say(task)
    _look_around(child, files=3)
    child.answer(findings)
    parent.now = child.now
    return child.steps


def long_feature(
    rng: Random, agent: Agent, first_day: float, second_day: float
) -> list[DemoRequest]:
    """Two days on one feature: files read again, a compaction, and a test that keeps failing."""
    files = {filler.path(rng): filler.source_code(rng, rng.randint(8, 16)) for _ in range(5)}
    paths = list(files)

    def read(script: Script, names: list[str]) -> None:
        for name in names:
            script.call("Read", {"file_path": name}, files[name])

    def edit(script: Script, name: str) -> None:
        change = {"file_path": name, "new_string": filler.source_code(rng, 2)}
        script.call("Edit", change, "The file has been updated.")

    first = _session(rng, agent, first_day)
    first.say(_BRIEFING)
    read(first, paths[:3])
    first.answer(filler.prose(rng, 8))

    second = _session(rng, agent, second_day)
    second.say(_BRIEFING)
    read(second, paths[1:])
    edit(second, paths[3])
    second.call("Bash", _RUN_TESTS, filler.suite_output(rng, failures=1), failed=True)
    read(second, paths[1:2])
    second.call("Bash", _RUN_TESTS, filler.suite_output(rng))
    second.answer(filler.prose(rng, 8))
    second.say(_ASK_FOR_SUMMARY)
    second.answer(summary := filler.prose(rng, 12))

    resumed = Script(rng, second.agent, second.now)
    resumed.say(f"{_SUMMARY_OPENING} {summary}")
    read(resumed, [paths[3], paths[0]])
    failure = filler.suite_output(rng, failures=2)
    for attempt in range(5):
        if attempt % 2:
            edit(resumed, paths[3])
        resumed.call("Bash", _RUN_TESTS, failure, failed=True)
    resumed.call("Bash", _RUN_TESTS, filler.suite_output(rng))
    resumed.answer(filler.prose(rng, 8))
    return first.steps + second.steps + resumed.steps


def _session(rng: Random, agent: Agent, start: float) -> Script:
    session = {"x-claude-code-session-id": new_id(rng)}
    return Script(rng, replace(agent, headers=agent.headers | session), start)
