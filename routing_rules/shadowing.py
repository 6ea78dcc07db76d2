"""Finds the rules that are never reached, because earlier ones surely match all that they do.

A rule's conditions are cut into cases, one for each item of each list. It is shadowed if every
combination of cases is matched by some earlier rule. Sets of rules are held as bits.
"""

import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from routing_rules.catalogue import Catalogue
from routing_rules.errors import Finding, quote
from routing_rules.patterns import Pattern
from routing_rules.schema import CALLER_CONDITIONS, Rule, When
from routing_rules.vocabulary import TASK_CLASSES

_MOST_COMBINATIONS = 256
_NAMES_SHOWN = 4
_PLAIN_TEXT = re.compile(r"[\w ]+")
_LOOKS_AROUND = re.compile(r"[$^]|\\[bBAz]|\(\?")


class _Condition:
    """One kind of condition, over all the rules."""

    def __init__(
        self,
        whens: Sequence[When],
        given: Callable[[When], Sequence[Any]],
        covers: Callable[[When, Any], bool],
        cases: Callable[[When], Iterable[Any]] | None = None,
    ) -> None:
        self._cases, self._covers = cases or given, covers
        self._asking = [(1 << at, when) for at, when in enumerate(whens) if given(when)]
        self._others = ~sum(bit for bit, _ in self._asking)
        self._matching = functools.cache(self._find)

    def matching(self, when: When) -> Iterable[int]:
        """For each of a rule's cases, the rules that let it through."""
        cases = list(self._cases(when)) if self._asking else []
        return map(self._matching, cases) if cases else [self._others]

    def _find(self, case: Any) -> int:
        return self._others | sum(bit for bit, when in self._asking if self._covers(when, case))


def shadowed_rules(rules: Sequence[Rule], catalogue: Catalogue) -> Iterator[Finding]:
    conditions = list(_conditions([rule.when for rule in rules], catalogue))
    for index, rule in enumerate(rules):
        earlier = [quote(rules[at].name) for at in _shadows(rule.when, index, conditions)]
        if not earlier:
            continue
        cause = f"{earlier[0]} matches first"
        if len(earlier) > 1:
            more = " and others" if len(earlier) > _NAMES_SHOWN else ""
            cause = f"one of {', '.join(earlier[:_NAMES_SHOWN])}{more} always matches first"
        problem = f"{quote(rule.name)} is never reached, as {cause}"
        yield ("rules", index), problem, "put the narrower rule first"


def glob_covers(pattern: Pattern, glob: str) -> bool:
    # Each wildcard becomes text that only a wildcard at least as wide would match.
    return pattern.matches(glob.replace("*", "\0" * 257).replace("?", "\0"))


def _shadows(when: When, index: int, conditions: Sequence[_Condition]) -> list[int]:
    """The places of the earlier rules that leave nothing for this one, if that is sure."""
    combinations = {(1 << index) - 1}
    for condition in conditions:
        narrowed: set[int] = set()
        for matching in condition.matching(when):
            narrowed.update(earlier & matching for earlier in combinations)
            if 0 in narrowed:
                return []
            if len(narrowed) > _MOST_COMBINATIONS:
                narrowed = {functools.reduce(operator.and_, narrowed)}
        combinations = narrowed
    if 0 in combinations:
        return []
    if alone := functools.reduce(operator.and_, combinations):
        combinations = {alone}
    return sorted({(bits & -bits).bit_length() - 1 for bits in combinations})


def _conditions(whens: Sequence[When], catalogue: Catalogue) -> Iterator[_Condition]:
    def covers_model(when: When, name: str) -> bool:
        assert when.model_pattern
        if name.lower() in named_tiers:  # Its models may have any name.
            return name.lower() in when.model_tiers or "*" in when.model
        is_of_tier = name in catalogue.ids and catalogue.tier_of(name) in when.model_tiers
        return is_of_tier or glob_covers(when.model_pattern, name)

    def for_caller(name: str) -> _Condition:
        return _Condition(
            whens,
            operator.attrgetter(name),
            lambda when, glob: glob_covers(when.caller_patterns[name], glob),
        )

    def for_header(name: str) -> _Condition:
        return _Condition(
            whens,
            lambda when: next((v for n, v in when.header.items() if n.lower() == name), ()),
            lambda when, glob: glob_covers(when.header_patterns[name], glob),
        )

    named_tiers = {tier for when in whens for tier in when.model_tiers}
    # Only just past a rule's upper bound can a longer prompt match fewer rules.
    edges = {when.max_tokens + 1 for when in whens if when.max_tokens}
    yield _Condition(
        whens,
        lambda when: when.task_class,
        lambda when, name: name in when.task_class,
        lambda when: when.task_class or TASK_CLASSES,
    )
    yield _Condition(whens, lambda when: when.effort, lambda when, level: level in when.effort)
    yield _Condition(
        whens,
        lambda when: when.prompt,
        lambda when, other: _finds(when.prompt, when.prompt_patterns, other),
    )
    yield _Condition(
        whens,
        lambda when: when.system,
        lambda when, other: _finds(when.system, when.system_patterns, other),
    )
    yield _Condition(whens, lambda when: when.model, covers_model)
    yield _Condition(
        whens,
        lambda when: when.tools,
        lambda when, glob: when.tool_pattern is not None and glob_covers(when.tool_pattern, glob),
    )
    yield from map(for_caller, CALLER_CONDITIONS)
    yield from map(for_header, dict.fromkeys(n for when in whens for n in when.header_patterns))
    yield _Condition(
        whens,
        lambda when: [bound for bound in (when.min_tokens, when.max_tokens) if bound],
        _admits,
        lambda when: [when.min_tokens, *(size for size in edges if _admits(when, size))],
    )


def _admits(when: When, tokens: int) -> bool:
    return when.min_tokens <= tokens <= (when.max_tokens or math.inf)


def _finds(expressions: Sequence[str], patterns: Sequence[Pattern], other: str) -> bool:
    """Whether one of them is found wherever `other` is, as 'deploy' is in 'deploy to prod'."""
    return other in expressions or (
        _PLAIN_TEXT.fullmatch(other) is not None
        and any(
            not _LOOKS_AROUND.search(expression) and pattern.matches(other)
            for expression, pattern in zip(expressions, patterns, strict=True)
        )
    )
