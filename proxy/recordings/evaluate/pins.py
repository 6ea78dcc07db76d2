"""The rules file that pins each workload to what an evaluation chose for it."""

import json
import os
import textwrap
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from proxy.recordings.evaluate import EvaluationError
from proxy.recordings.evaluate.summary import Summary, WorkloadResult
from proxy.recordings.evaluate.view import graders_of, verdict_words
from routing_rules.errors import printable
from routing_rules.loader import RuleSet

_OPENING = "# Written by `tokenthrift evaluate`"
_WIDTH = 96
_LONGEST_WORKLOAD_IN_NAME = 50


def check_target(path: Path, rules: RuleSet) -> None:
    """Raises `EvaluationError` if writing there would fail, or lose somebody's own rules."""
    if path.resolve() in [file.resolve() for file in rules.files]:
        raise EvaluationError(f"{path} is read by --rules, so write the new rules to another file")
    if not os.access(path.resolve().parent, os.W_OK | os.X_OK):
        raise EvaluationError(f"cannot write {path}: its folder is missing or read-only")
    content = path.read_bytes().strip() if path.is_file() else b""
    if content and not content.startswith(_OPENING.encode()):
        raise EvaluationError(
            f"{path} exists, and `evaluate` did not write it. Name another file. To build on this"
            " one, give it to --rules."
        )


def rules_text(summary: Summary, rules: RuleSet, path: Path, upstream: str, today: date) -> str:
    parent = os.path.relpath(rules.files[0], path.parent) if rules.files else None
    lines = [
        f"{_OPENING} on {today}, from the answers of {printable(upstream)}.",
        *_comment(
            "Each workload is pinned to its cheapest candidate that came within"
            f" {summary.margin * 100:g} points of the requested model, or else to that model."
            f" {summary.note}"
        ),
        "version: 1",
        f"extends: {_quoted(os.path.join(os.curdir, parent)) if parent else rules.name}",  # noqa: PTH118
    ]
    is_off = not rules.rules.routing.enabled
    if is_off:
        lines += ["", "routing:", "  enabled: true", "  compaction: requested"]
    lines += ["", "rules:"]
    for number, result in enumerate(summary.workloads, 1):
        lines += [*(f"  {line}" for line in _rule(result, number)), ""]
    if is_off:
        lines += [
            "  # The rules that these extend do not route, so nothing else is routed.",
            "  # This comes before their own rules, so copy any that set `effort` above it.",
            "  - name: not-evaluated",
            "    tier: requested",
        ]
    return "\n".join(lines).rstrip() + "\n"


def _rule(result: WorkloadResult, number: int) -> Iterator[str]:
    if graders := graders_of(result):
        yield from _comment(f"Of {result.requests:,} requests, {graders}.")
    for each in result.candidates:
        yield from _comment(f"{each.name}: {verdict_words(each)}")
    if chosen := result.chosen:
        yield from _comment(
            f"{chosen.name} scored {chosen.quality:.1%} against {chosen.requested_quality:.1%},"
            f" at {chosen.cost_ratio:.1%} of the cost."
        )
    is_plain = result.workload.isascii() and result.workload.isprintable()
    name = f"{number}-{result.workload[:_LONGEST_WORKLOAD_IN_NAME]}" if is_plain else str(number)
    yield f"- name: {_quoted(f'evaluated-{name}')}"
    # A glob cannot escape `*`, and `?` is the narrowest thing that matches it.
    workload, model = (name.replace("*", "?") for name in (result.workload, result.requested_model))
    yield f"  when: {{workload: {_quoted(workload)}, model: {_quoted(model)}}}"
    yield f"  tier: {chosen.tier if chosen else 'requested'}"
    if chosen and chosen.effort:
        yield f"  effort: {chosen.effort}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), _WIDTH)]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
