"""A person at a coding agent that sets its own cache markers, as Claude Code does."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from proxy.cli.demo import filler
from proxy.cli.demo.script import OPUS, Agent, Script, Step, headers, new_id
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
) -> list[Step]:
    """With `stuck`, the first task's tests keep failing, which is what escalation looks for."""
    session = {"x-claude-code-session-id": new_id(rng)}
    script = Script(rng, replace(agent, headers=agent.headers | session), start)
    delegated: list[Step] = []
    for number, task in enumerate(tasks):
        script.say(rng.choice(_PROMPTS[task]))
        if task in ("architecture", "debug"):
            delegated += _explore(script)
        _look_around(script, files=1 if task in _LIGHT else rng.randint(2, 3))
        if task in ("code", "bugfix", "debug"):
            _change_code(script, failures=3 if stuck and number == 0 else 0)
        script.answer(filler.prose(rng, 3 if task in _LIGHT else rng.randint(10, 30)))
        script.wait(*rng.choices(list(_PAUSES), list(_PAUSES.values()))[0])
    return script.steps + delegated


def _look_around(script: Script, files: int) -> None:
    rng = script.rng
    script.call("Grep", {"pattern": filler.name(rng)}, filler.matches(rng, rng.randint(4, 25)))
    for _ in range(files):
        source = filler.source_code(rng, rng.randint(6, 24))
        script.call("Read", {"file_path": filler.path(rng)}, source)


def _change_code(script: Script, failures: int) -> None:
    rng, run_tests = script.rng, {"command": "pytest -q"}
    for _ in range(rng.randint(1, 2)):
        edit = {"file_path": filler.path(rng), "new_string": filler.source_code(rng, 3)}
        script.call("Edit", edit, "The file has been updated.")
    for _ in range(failures):
        script.call("Bash", run_tests, filler.suite_output(rng, failures=4), failed=True)
    script.call("Bash", run_tests, filler.suite_output(rng))


def _explore(parent: Script) -> list[Step]:
    """A subagent searches in a conversation of its own, while its parent waits."""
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
