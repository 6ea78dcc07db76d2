"""Checks across settings: errors, and warnings for rules that probably miss their intent."""

import itertools
import math
import re
from collections.abc import Callable, Iterator

from routing_rules.catalogue import Catalogue
from routing_rules.errors import KeyPath, Place, SettingError, closest, describe, quote
from routing_rules.fields import RawSettings
from routing_rules.patterns import Pattern, PatternError
from routing_rules.providers import CredentialError, read_credentials
from routing_rules.schema import Rules, When
from routing_rules.vocabulary import TASK_CLASSES, TIERS

MAX_RULES = 500

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e]")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'+.^_`|~-]+")
_PATTERN_FIXES = (
    (r"\(\?<?[=!]", "RE2 has no lookaround; to leave prompts out, match them in an earlier rule"),
    (r"\\[1-9k]|\(\?P=", "RE2 has no backreferences; write the alternatives out"),
    (r"\\Z", r"write \z for the end of the text"),
    (r"\\[uU]", r"write the character itself, or \x{...}"),
    (r"\(\?[a-z]*x", "RE2 has no verbose mode; write the pattern on one line"),
    (r"^[*?]", "this is a regular expression, not a glob; write .* for any text"),
    (r"\(\?>|[*+?}]\+", r"RE2 has no atomic or possessive forms; write \+ for a plus sign"),
    (r"\{\d*,?\d{4,}", "repeat at most 1000 times"),
)
_Finding = tuple[KeyPath, str, str]


def check_rules(rules: list[RawSettings]) -> None:
    if len(rules) > MAX_RULES:
        problem = f"there are more than {MAX_RULES} rules"
        raise SettingError(("rules", MAX_RULES), problem, "join rules by listing their conditions")
    for index, rule in enumerate(rules):
        path = ("rules", index)
        tiers = sum(rule.get(name) is not None for name in ("tier", "min_tier"))
        if not tiers and not rule.get("effort"):
            fix = "use `tier` for exactly that tier, `min_tier` for a floor, or `effort: low`"
            raise SettingError(path, "a rule needs one of `tier`, `min_tier` and `effort`", fix)
        if tiers > 1:
            fix = "use `tier` for exactly that tier, or `min_tier` for a floor"
            raise SettingError(path, "a rule needs one of `tier` and `min_tier`, not both", fix)
        if _CONTROL.search(rule["name"]):
            problem = "a rule's name cannot hold control characters"
            raise SettingError((*path, "name"), problem, "write it on one line")
        _check_conditions(rule.get("when", {}), (*path, "when"))


def _check_conditions(when: RawSettings, path: KeyPath) -> None:
    if 0 < when.get("max_tokens", 0) < when.get("min_tokens", 0):
        problem = "`min_tokens` is above `max_tokens`, so nothing can match"
        raise SettingError((*path, "min_tokens"), problem, "swap them")
    seen = set()
    for name in when.get("header", {}):
        where = (*path, "header", name)
        if not _HEADER_NAME.fullmatch(name):
            fix = "write the whole name, such as x-team; only its value is a glob"
            raise SettingError(where, f"{quote(name)} is not a header name", fix)
        if name.lower() in seen:
            raise SettingError(where, f"{quote(name)} is given twice", "list its values together")
        seen.add(name.lower())
    for key in ("prompt", "system"):
        _check_expressions(when.get(key, []), (*path, key))


def _check_expressions(expressions: list[str], path: KeyPath) -> None:
    for index, expression in enumerate(expressions):
        try:
            Pattern(expression)
        except PatternError as error:
            fix = next(
                (fix for syntax, fix in _PATTERN_FIXES if re.search(syntax, expression)),
                "close each bracket, and put a backslash before punctuation that means itself",
            )
            problem = f"the pattern {quote(expression)} is not valid ({str(error)[:120]})"
            raise SettingError((*path, index), problem, fix) from None


def check_models(rules: Rules, catalogue: Catalogue) -> None:
    for tier, model_id in rules.tiers.items():
        _require_ranked(model_id, ("tiers", tier), catalogue, catalogue.ids)
    if (baseline := rules.routing.auto_baseline) not in TIERS:
        _require_ranked(baseline, ("routing", "auto_baseline"), catalogue, TIERS + catalogue.ids)


def _require_ranked(
    model_id: str, path: KeyPath, catalogue: Catalogue, choices: tuple[str, ...]
) -> None:
    model = catalogue.get(model_id)
    if model is None or model.id not in catalogue.ids:
        fix = "add it under `models`, with `like:` and the ID of a similar model"
        provider, slash, _ = model_id.partition("/")
        if provider in catalogue.upstreams.providers and slash:
            fix = "give it `prices` under `models`: input, output and cache_read"
        elif slash:
            fix = f"add {quote(provider)} under `providers`; or, if `--upstream` serves it, {fix}"
        elif similar := closest(model_id, choices):
            fix = f"did you mean {quote(similar)}? If not, {fix}"
        raise SettingError(path, f"{quote(model_id)} is not in the model catalogue", fix)
    if model.rank is None:
        fix = "give it `rank` or `like` under `models`"
        raise SettingError(path, f"{quote(model_id)} has no rank, so it cannot be routed to", fix)


def review(
    rules: Rules, catalogue: Catalogue, locate: Callable[[KeyPath], Place]
) -> tuple[str, ...]:
    findings = itertools.chain(
        _switched_off(rules),
        _unreachable_rules(rules),
        _repeated_names(rules),
        _patterns_that_always_match(rules),
        _unreachable_globs(rules, locate),
        _tiers_out_of_order(rules, catalogue),
        _unusable_providers(rules, catalogue),
    )
    return tuple(describe(locate(path), problem, fix) for path, problem, fix in findings)


def _switched_off(rules: Rules) -> Iterator[_Finding]:
    routes = any(rule.tier or rule.min_tier for rule in rules.rules)
    if routes and not rules.routing.enabled and not rules.observe:
        problem = "routing is off, so no rule's `tier` or `min_tier` applies"
        yield ("rules",), problem, "set `routing.enabled: true`"


def _unreachable_rules(rules: Rules) -> Iterator[_Finding]:
    for index, rule in enumerate(rules.rules):
        earlier = next((r for r in rules.rules[:index] if _covers(r.when, rule.when)), None)
        if earlier:
            problem = f"{quote(rule.name)} is never reached, as {quote(earlier.name)} matches first"
            yield ("rules", index), problem, "put the narrower rule first"


def _covers(first: When, second: When) -> bool:
    """Whether `first` surely matches all that `second` does."""
    return (
        first.min_tokens <= second.min_tokens
        and (first.max_tokens or math.inf) >= (second.max_tokens or math.inf)
        and set(first.task_class or TASK_CLASSES) >= set(second.task_class or TASK_CLASSES)
        and _lists_cover(first.effort, second.effort)
        and _lists_cover(first.prompt, second.prompt)
        and _lists_cover(first.system, second.system)
        and _models_cover(first, second)
        and all(
            _globs_cover(pattern, getattr(second, name))
            for name, pattern in first.caller_patterns.items()
        )
        and _globs_cover(first.tool_pattern, second.tools)
        and all(
            any(
                name == other.lower() and _globs_cover(pattern, globs)
                for other, globs in second.header.items()
            )
            for name, pattern in first.header_patterns.items()
        )
    )


def _lists_cover(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return not first or (bool(second) and set(first) >= set(second))


def _models_cover(first: When, second: When) -> bool:
    if not first.model or "*" in first.model:
        return True
    # A tier has models of any name, so only the same tier covers it.
    return second.model_tiers <= first.model_tiers and _globs_cover(
        first.model_pattern, second.model
    )


def _globs_cover(pattern: Pattern | None, globs: tuple[str, ...]) -> bool:
    # Each wildcard becomes text that only a wildcard at least as wide would match.
    stand_ins = (glob.replace("*", "\0" * 257).replace("?", "\0") for glob in globs)
    return pattern is None or (bool(globs) and all(map(pattern.matches, stand_ins)))


def _repeated_names(rules: Rules) -> Iterator[_Finding]:
    seen = set()
    for index, rule in enumerate(rules.rules):
        if rule.name in seen:
            problem = f"two rules are named {quote(rule.name)}, so reports cannot tell them apart"
            yield ("rules", index, "name"), problem, "rename one"
        seen.add(rule.name)


def _patterns_that_always_match(rules: Rules) -> Iterator[_Finding]:
    for index, rule in enumerate(rules.rules):
        for at, pattern in enumerate(rule.when.prompt_patterns):
            if pattern.matches("") and pattern.matches("\0" * 257):
                problem = f"the pattern {quote(rule.when.prompt[at])} matches every prompt"
                yield ("rules", index, "when", "prompt", at), problem, "look for a stray | or *"


def _unreachable_globs(rules: Rules, locate: Callable[[KeyPath], Place]) -> Iterator[_Finding]:
    plain = {glob: row for glob, row in rules.upstreams.items() if "/" not in glob}
    tables = (
        (("aliases",), rules.aliases),
        (("formats", "tools"), rules.formats.tools),
        (("upstreams",), plain),
    )
    for path, table in tables:
        # Covering an entry of a parent file is how it is overridden, so files are taken singly.
        wide: dict[str, dict[str, Pattern]] = {}
        for glob in table:
            earlier = wide.setdefault(locate((*path, glob)).file, {})
            if first := next((g for g, p in earlier.items() if _globs_cover(p, (glob,))), None):
                problem = f"{quote(glob)} is never reached, as {quote(first)} matches first"
                yield (*path, glob), problem, "put the narrower glob first"
            if "*" in glob or "?" in glob:
                earlier[glob] = Pattern.from_globs([glob])


def _tiers_out_of_order(rules: Rules, catalogue: Catalogue) -> Iterator[_Finding]:
    for lower, higher in itertools.pairwise(TIERS):
        weak, strong = catalogue.get(rules.tiers[lower]), catalogue.get(rules.tiers[higher])
        if weak and strong and (weak.rank or 0) > (strong.rank or 0):
            problem = f"the {lower} tier has a stronger model than the {higher} tier"
            # Blame the tier whose model is out of place, not the one left at its default.
            blamed = lower if weak.rank != TIERS.index(lower) else higher
            yield ("tiers", blamed), problem, "check the two model IDs"


def _unusable_providers(rules: Rules, catalogue: Catalogue) -> Iterator[_Finding]:
    named = [*catalogue.ids, *itertools.chain(*rules.upstreams.values())]
    used = {name.partition("/")[0] for name in named}
    for name, provider in rules.providers.items():
        if name not in used:
            fix = f"list it under `upstreams`, or give a tier the model {name}/MODEL"
            yield ("providers", name), f"no model is sent to {quote(name)}", fix
        try:
            read_credentials(provider)
        except CredentialError as error:
            yield ("providers", name, error.key), str(error), "provide it where the gateway runs"
