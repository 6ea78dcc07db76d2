"""`tokenthrift classify`: the class and the tier that a prompt would get."""

from __future__ import annotations

import io
import json
import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import click

from proxy.cli.commands.options import rules_option
from proxy.cli.commands.shared import user_errors
from routing_rules.errors import printable

if TYPE_CHECKING:
    from routing_rules.classifier import Verdict
    from routing_rules.loader import RuleSet

_CHARACTERS_PER_TOKEN = 3


@dataclass(frozen=True)
class _Block:
    text: str = ""


@dataclass(frozen=True)
class _Function:
    name: str
    description: Any = None
    parameters: Any = None


@dataclass(frozen=True)
class _Tool:
    """In Anthropic's shape or either of OpenAI's. A hosted tool may have only a type."""

    name: str = ""
    type: str | None = None
    function: _Function | None = None
    description: Any = None
    parameters: Any = None
    input_schema: Any = None
    defer_loading: Any = None

    def definition(self) -> dict[str, Any]:
        """In Anthropic's shape."""
        inner = self.function or self
        return {
            "name": inner.name or self.type or "",
            "description": inner.description,
            "input_schema": self.input_schema or inner.parameters,
            "defer_loading": self.defer_loading,
        }


@dataclass(frozen=True)
class _Question:
    prompt: str
    previous_prompt: str | None = None
    system: str | list[str | _Block] | None = None
    tools: list[str | _Tool] | None = None

    def system_text(self) -> str:
        blocks = self.system if isinstance(self.system, list) else [self.system or ""]
        return "\n".join(each if isinstance(each, str) else each.text for each in blocks)

    def definitions(self) -> list[dict[str, Any]]:
        tools = (_Tool(tool) if isinstance(tool, str) else tool for tool in self.tools or ())
        return [tool.definition() for tool in tools]


@click.command()
@click.argument("prompt", required=False)
@click.option(
    "--jsonl",
    is_flag=True,
    help='Read lines of {"prompt", "previous_prompt"?, "system"?, "tools"?} from standard input, '
    'and write a line of {"class", "tier", "reason"} for each. '
    "A line with neither system nor tools is a coding agent's prompt.",
)
@rules_option
def command(prompt: str | None, jsonl: bool, rules_source: str) -> None:
    """Show a prompt's task class and tier.

    The tier is what the rules choose on a cold cache for a client that asks for Opus.
    """
    from routing_rules.loader import load_rules

    if prompt is None and not jsonl:
        raise click.UsageError("Give a PROMPT, or --jsonl to read prompts from standard input.")
    with user_errors():
        ruleset = load_rules(rules_source)

    if prompt is None:
        _answer_lines(ruleset)
    elif jsonl:
        click.echo(_as_json(_decide(_Question(prompt), ruleset)))
    else:
        verdict = _decide(_Question(prompt), ruleset)
        click.echo(
            f"class   {verdict.task_class}\ntier    {verdict.tier}\nreason  {verdict.reason}"
        )


def _answer_lines(ruleset: RuleSet) -> None:
    from routing_rules.classifier.lines import decode_line, numbered_lines

    broken = []
    for number, line in numbered_lines(cast(io.BufferedIOBase, sys.stdin.buffer)):
        try:
            question = decode_line(line, _Question)
        except ValueError as error:
            broken.append(number)
            click.echo(json.dumps({"error": f"line {number}: {error}", "line": number}))
        else:
            click.echo(_as_json(_decide(question, ruleset)))
    if broken:
        raise click.ClickException(
            f"{len(broken)} of the lines could not be read, starting with line {broken[0]}. "
            'Each must be a JSON object such as {"prompt": "run the tests"}.'
        )


def _as_json(verdict: Verdict) -> str:
    return json.dumps({"class": verdict.task_class, "tier": verdict.tier, "reason": verdict.reason})


def _decide(question: _Question, ruleset: RuleSet) -> Verdict:
    from routing_rules.classifier import Setting, Verdict, classify, typed_text
    from routing_rules.classifier.overrides import without_tags
    from routing_rules.floor import floor_for
    from routing_rules.matching import Facts
    from routing_rules.overruling import overrides_that_count, overruled
    from routing_rules.workloads import workload_of

    rules = ruleset.rules
    typed = typed_text(question.prompt)
    previous = filter(None, [typed_text(question.previous_prompt or "")])
    tools = question.definitions()
    setting = Setting(question.system_text(), [tool["name"] for tool in tools])
    described = question.system is not None or question.tools is not None
    found = classify(
        without_tags(typed), previous, ruleset.classifier, setting if described else None
    )
    facts = partial(
        Facts,
        prompt=typed,
        headers={},
        requested_model=rules.tiers["opus"],
        tool_names=setting.tools,
        system=setting.system,
        workload=workload_of([setting.system], tools) if rules.rules else "",
        prompt_tokens=len(question.prompt) // _CHARACTERS_PER_TOKEN,
    )
    floor = overruled(floor_for(rules, found, facts), overrides_that_count(ruleset, typed, found))
    if rules.observe or not (rules.routing.enabled or floor.rule == "override"):
        return Verdict(floor.task_class, "opus", "routing is off, so the requested model stays")
    reason = f"rule {printable(floor.rule)}" if floor.rule else floor.class_reason
    return Verdict(floor.task_class, "opus" if floor.tier == "requested" else floor.tier, reason)
