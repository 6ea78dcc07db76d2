"""Errors that no single value's type reveals."""

import re

from routing_rules.catalogue import Catalogue
from routing_rules.errors import KeyPath, SettingError, closest, quote
from routing_rules.merging import Settings
from routing_rules.patterns import Pattern, PatternError
from routing_rules.schema import Rules
from routing_rules.vocabulary import TIERS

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


def check_rules(rules: list[Settings]) -> None:
    if len(rules) > MAX_RULES:
        problem = f"there are more than {MAX_RULES} rules"
        raise SettingError(("rules", MAX_RULES), problem, "join rules by listing their conditions")
    for index, rule in enumerate(rules):
        path = ("rules", index)
        if (rule.get("tier") is None) == (rule.get("min_tier") is None):
            fix = "use `tier` for exactly that tier, or `min_tier` for a floor"
            raise SettingError(path, "a rule needs one of `tier` and `min_tier`, not both", fix)
        if _CONTROL.search(rule["name"]):
            problem = "a rule's name cannot hold control characters"
            raise SettingError((*path, "name"), problem, "write it on one line")
        _check_conditions(rule.get("when", {}), (*path, "when"))


def _check_conditions(when: Settings, path: KeyPath) -> None:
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
    for index, expression in enumerate(when.get("prompt", ())):
        try:
            Pattern(expression)
        except PatternError as error:
            fix = next(
                (fix for syntax, fix in _PATTERN_FIXES if re.search(syntax, expression)),
                "close each bracket, and put a backslash before punctuation that means itself",
            )
            problem = f"the pattern {quote(expression)} is not valid ({str(error)[:120]})"
            raise SettingError((*path, "prompt", index), problem, fix) from None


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
