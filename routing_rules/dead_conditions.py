"""Warnings for conditions that no request can meet, or that every request does."""

import re
from collections.abc import Iterator

from routing_rules.catalogue import Catalogue
from routing_rules.errors import Finding, KeyPath, closest, did_you_mean, quote
from routing_rules.model_names import may_be_requested, slip_for
from routing_rules.pattern_faults import fault_in
from routing_rules.patterns import Pattern
from routing_rules.schema import Rules, When
from routing_rules.vocabulary import CLIENTS, TIERS

_NOT_IN_A_TOOL_NAME = re.compile(r"[\s|,^$\\()\[\]{}+]|\.\*")
_EXPRESSION = re.compile(r"^\^|\$$|\||^\.\*")
_GLOB_FIX = "only * and ? are special in a glob; list alternatives as [a, b]"
_OF_REPLIES = re.compile(
    r"x-tokenthrift-(id|conversation|model|rule|class|adapted|advice|budget|recovery|upstream)"
    r"|anthropic-ratelimit-.*|retry-after|set-cookie"
)
_TAKEN_FROM_THE_KEY = ("cookie", "anthropic-workspace-id", "anthropic-organization-id")


def dead_conditions(rules: Rules, catalogue: Catalogue) -> Iterator[Finding]:
    whens: dict[KeyPath, When] = {("rules", at, "when"): r.when for at, r in enumerate(rules.rules)}
    window = max(model.window for name in catalogue.ids if (model := catalogue.get(name)))
    whens |= {("trim", "when"): rules.trim.when, ("shadow", "when"): rules.shadow.when}
    for place, when in whens.items():
        for path, problem, fix in (
            *_patterns(when),
            *_models(when, rules, catalogue),
            *_globs(when),
            *_headers(when),
            *_sizes(when, window),
        ):
            yield (*place, *path), problem, fix


def _patterns(when: When) -> Iterator[Finding]:
    for key, expressions, patterns, text in (
        ("prompt", when.prompt, when.prompt_patterns, "prompt"),
        ("system", when.system, when.system_patterns, "system prompt"),
    ):
        for at, (expression, pattern) in enumerate(zip(expressions, patterns, strict=True)):
            named = f"the pattern {quote(expression)}"
            if pattern.matches("") and pattern.matches("\0" * 257):
                yield (key, at), f"{named} matches every {text}", "look for a stray | or *"
            elif fault := fault_in(expression):
                yield (key, at), f"{named} {fault[0]}", fault[1]


def _models(when: When, rules: Rules, catalogue: Catalogue) -> Iterator[Finding]:
    for at, glob in enumerate(when.model):
        if glob.lower() in TIERS or may_be_requested(glob, rules):
            continue
        wider = f"*{glob.strip('*')}*"
        meant = slip_for(glob)
        if not meant and any(map(Pattern.from_globs([wider]).matches, catalogue.ids)):
            meant = wider
        elif not meant and ".*" not in glob:
            meant = closest(glob, (*TIERS, *catalogue.ids))
        fix = "name a tier, or a model with * for any text; add a new model under `models`"
        problem = f"{quote(glob)} matches no known model, so it can never match"
        yield ("model", at), problem, f"did you mean {quote(meant)}?" if meant else fix


def _globs(when: When) -> Iterator[Finding]:
    for at, glob in enumerate(when.client):
        if not any(map(Pattern.from_globs([glob]).matches, CLIENTS)):
            problem = f"{quote(glob)} matches no known client, so it can never match"
            yield ("client", at), problem, did_you_mean(glob, CLIENTS)
    for at, glob in enumerate(when.tools):
        if _NOT_IN_A_TOOL_NAME.search(glob):
            yield ("tools", at), f"{quote(glob)} can never match a tool's name", _GLOB_FIX
    globs: dict[KeyPath, tuple[str, ...]] = {
        (key,): getattr(when, key) for key in ("key", "team", "project", "workload")
    }
    globs |= {("header", name): values for name, values in when.header.items()}
    for path, values in globs.items():
        for at, glob in enumerate(values):
            if _EXPRESSION.search(glob):
                problem = f"{quote(glob)} looks like a regular expression, but is read as a glob"
                yield (*path, at), problem, _GLOB_FIX


def _headers(when: When) -> Iterator[Finding]:
    for written, globs in when.header.items():
        name, path = written.lower(), ("header", written)
        never = f"{quote(written)} can never match, as"
        own = name.removeprefix("x-tokenthrift-")
        if name == "content-encoding":
            yield path, f"{never} the gateway strips it", "remove the condition"
        elif name in _TAKEN_FROM_THE_KEY and (when.key or when.team):
            yield path, f"{never} it is stripped when a key is issued", "match on the key alone"
        elif _OF_REPLIES.fullmatch(name):
            fix = f"use the condition `{own}`" if own in ("model", "class") else "remove it"
            yield path, f"{never} it is a header of replies", fix
        elif own != name and own in ("key", "team", "client"):
            yield path, f"the gateway does not set {quote(written)}", f"use the condition `{own}`"
        elif any(glob != glob.strip() for glob in globs):
            yield path, f"{never} a value has no space at either end", "remove the space"
        elif name == "user-agent" and {*map(str.lower, globs)} & {*CLIENTS, "claude-cli"}:
            yield path, f"{never} clients add their version to it", "use the condition `client`"


def _sizes(when: When, window: int) -> Iterator[Finding]:
    if when.min_tokens > window:
        problem = f"`min_tokens` is above every model's window ({window:,}), so it can never match"
        yield ("min_tokens",), problem, "lower it; it counts tokens, not characters"
    elif 0 < when.max_tokens < when.min_tokens:
        problem = "`min_tokens` is above `max_tokens`, so it can never match"
        yield ("min_tokens",), problem, "swap them"
