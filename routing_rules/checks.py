"""Checks across settings: errors, and warnings for rules that probably miss their intent."""

import itertools
import re
from collections.abc import Callable, Iterator

from routing_rules.catalogue import Catalogue
from routing_rules.dead_conditions import dead_conditions
from routing_rules.errors import Finding, KeyPath, Place, SettingError, closest, describe, quote
from routing_rules.fields import RawSettings
from routing_rules.model_names import misspelt_models
from routing_rules.patterns import Pattern, PatternError
from routing_rules.price_checks import odd_prices
from routing_rules.provider_warnings import futile_fallbacks, unserved_models
from routing_rules.providers import CredentialError, read_credentials
from routing_rules.schema import Rules
from routing_rules.shadowing import glob_covers, shadowed_rules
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


def check_examples(examples: list[RawSettings]) -> None:
    for index, example in enumerate(examples):
        for key in ("prompt", "tier"):
            if key not in example:
                fix = "write it as `- {prompt: run the tests, tier: haiku}`"
                raise SettingError(("examples", index), f"an example needs `{key}`", fix)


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
    rules: Rules, catalogue: Catalogue, models: RawSettings, locate: Callable[[KeyPath], Place]
) -> tuple[str, ...]:
    """The warnings. `models` is that section as the files have it."""
    findings = itertools.chain(
        _switched_off(rules),
        shadowed_rules(rules.rules, catalogue),
        _repeated_names(rules),
        dead_conditions(rules, catalogue),
        _unreachable_globs(rules, locate),
        _tiers_out_of_order(rules, catalogue),
        misspelt_models(rules, models),
        odd_prices(rules, catalogue, models),
        _unusable_providers(rules, catalogue),
        unserved_models(rules, catalogue),
        futile_fallbacks(rules, catalogue),
    )
    return tuple(describe(locate(path), problem, fix) for path, problem, fix in findings)


def _switched_off(rules: Rules) -> Iterator[Finding]:
    routes = any(rule.tier or rule.min_tier for rule in rules.rules)
    if routes and not rules.routing.enabled and not rules.observe:
        problem = "routing is off, so no rule's `tier` or `min_tier` applies"
        yield ("rules",), problem, "set `routing.enabled: true`"


def _repeated_names(rules: Rules) -> Iterator[Finding]:
    seen = set()
    for index, rule in enumerate(rules.rules):
        if rule.name in seen:
            problem = f"two rules are named {quote(rule.name)}, so reports cannot tell them apart"
            yield ("rules", index, "name"), problem, "rename one"
        seen.add(rule.name)


def _unreachable_globs(rules: Rules, locate: Callable[[KeyPath], Place]) -> Iterator[Finding]:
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
            if first := next((g for g, p in earlier.items() if glob_covers(p, glob)), None):
                problem = f"{quote(glob)} is never reached, as {quote(first)} matches first"
                yield (*path, glob), problem, "put the narrower glob first"
            if "*" in glob or "?" in glob:
                earlier[glob] = Pattern.from_globs([glob])


def _tiers_out_of_order(rules: Rules, catalogue: Catalogue) -> Iterator[Finding]:
    for lower, higher in itertools.pairwise(TIERS):
        weak, strong = catalogue.get(rules.tiers[lower]), catalogue.get(rules.tiers[higher])
        if weak and strong and (weak.rank or 0) > (strong.rank or 0):
            problem = f"the {lower} tier has a stronger model than the {higher} tier"
            # Blame the tier whose model is out of place, not the one left at its default.
            blamed = lower if weak.rank != TIERS.index(lower) else higher
            yield ("tiers", blamed), problem, "check the two model IDs"


def _unusable_providers(rules: Rules, catalogue: Catalogue) -> Iterator[Finding]:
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
