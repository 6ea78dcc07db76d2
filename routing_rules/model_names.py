"""Whether a model name or glob in the rules means any model, and what it may be a slip for."""

import itertools
import re
from collections.abc import Iterator

from routing_rules import litellm_prices
from routing_rules.catalogue import bundled_ids, dated_ids
from routing_rules.errors import Finding, KeyPath, quote
from routing_rules.fields import RawSettings
from routing_rules.patterns import Pattern
from routing_rules.schema import Rules
from routing_rules.vocabulary import AUTO, TIERS

_WORDS = ("claude", *TIERS, "fable", "mythos", "gpt", "gemini", "mini", "codex")
_VERSION = re.compile(r"claude-[a-z]+-\d(-\d)?")
_WILDCARD = re.compile(r"[*?]")


def may_be_requested(glob: str, rules: Rules) -> bool:
    """Whether it matches a model that the catalogue, the rules or litellm's list knows."""
    own = (*bundled_ids(), *rules.models)
    served = (f"{provider}/{name}" for provider in rules.providers for name in bundled_ids())
    names = (AUTO, *own, *(f"{name}[1m]" for name in own), *served)
    return (
        any(map(Pattern.from_globs([glob]).matches, names))
        or any(_may_overlap(glob, other) for other in (*rules.aliases, *rules.upstreams))
        or glob.partition("/")[0] in rules.providers
        or _is_public(glob)
    )


def slip_for(name: str, is_foreign: bool = False) -> str | None:
    """The known name that this one is a slip away from, unless it is known itself.

    A foreign name may have its own punctuation, or a version that the catalogue lacks.
    """
    if _is_public(name):
        return None
    lower = name.lower()
    respelled = re.sub(r"[a-z]{2,}", lambda word: _respelled(word[0]), lower)
    if respelled != lower and _is_public(respelled):
        return respelled
    plain = re.sub(r"[._ ]", "-", lower)
    if _WILDCARD.search(name):
        return plain if not is_foreign and _is_public(plain) else None
    if is_foreign and (_VERSION.fullmatch(plain) or not plain.startswith("claude")):
        return None
    known = (*reversed(bundled_ids()), *dated_ids())
    same = (each for each in known if each in (plain, f"claude-{plain}"))
    near = (each for each in known if _is_one_slip(plain, each))
    return next(itertools.chain(same, near), None)


def misspelt_models(rules: Rules, written: RawSettings) -> Iterator[Finding]:
    """`written` is `models` as in the files. Under `tiers` and `like`, a slip is an error."""
    for path, name, is_foreign in _names(rules, written):
        provider, slash, model = name.partition("/")
        if not slash:
            meant = slip_for(name, is_foreign)
        elif provider in rules.providers:
            meant = (slip := slip_for(model, is_foreign=True)) and f"{provider}/{slip}"
        else:
            near = (each for each in rules.providers if _is_one_slip(provider, each))
            meant = next((f"{each}/{model}" for each in near), None)
        problem = f"{quote(name)} matches no known model"
        if path == ("models", name):
            problem = f"{quote(name)} is not in the catalogue, so this defines a new model"
            if name != name.lower() and name.lower() in bundled_ids():
                yield path, problem, "write it in lower case"
        if meant:
            yield path, problem, f"did you mean {quote(meant)}?"


def _names(rules: Rules, written: RawSettings) -> Iterator[tuple[KeyPath, str, bool]]:
    """Each name that should be a known model's, with its place and whether it may be foreign."""
    for name, entry in written.items():
        # A new version is one digit from the last, and says what it is like.
        is_new = _VERSION.fullmatch(name) and (entry.get("like") or entry.get("rank") is not None)
        yield ("models", name), name, bool(is_new)
        for at, other in enumerate(entry.get("reads_thinking", ())):
            if other not in written:
                yield ("models", name, "reads_thinking", at), other, False
    for glob in rules.aliases:
        yield ("aliases", glob), glob, True
    for glob, entries in rules.upstreams.items():
        if not any(map(Pattern.from_globs([glob]).matches, written)):
            yield ("upstreams", glob), glob, False
        for at, name in enumerate(entries):
            if "/" in name and name not in written:
                yield ("upstreams", glob, at), name, True


def _is_public(glob: str) -> bool:
    matches = Pattern.from_globs([glob]).matches
    if any(map(matches, (*bundled_ids(), *dated_ids()))):
        return True
    if not _WILDCARD.search(glob):
        return glob.lower() in litellm_prices.listings()
    longest = max(_WILDCARD.split(glob.lower()), key=len)
    return any(longest in name.lower() and matches(name) for name in litellm_prices.listings())


def _may_overlap(first: str, second: str) -> bool:
    for name, glob in ((first, second), (second, first)):
        if not _WILDCARD.search(name):
            return Pattern.from_globs([glob]).matches(name)
    one, other = _WILDCARD.split(first.lower()), _WILDCARD.split(second.lower())
    return (one[0].startswith(other[0]) or other[0].startswith(one[0])) and (
        one[-1].endswith(other[-1]) or other[-1].endswith(one[-1])
    )


def _respelled(word: str) -> str:
    return next((known for known in _WORDS if _is_one_slip(word, known)), word)


def _is_one_slip(text: str, known: str) -> bool:
    """One character added, dropped or changed, or two neighbours swapped."""
    if text == known:
        return False
    at = next(at for at, (a, b) in enumerate(itertools.zip_longest(text, known)) if a != b)
    text, known = text[at:], known[at:]
    swapped = text[:2][::-1] + text[2:]
    return text[1:] in (known, known[1:]) or known[1:] == text or swapped == known
