"""What a person says about routing: a tier to use, a correction, or a call for more thought.

Tags and a few canonical wordings are matched exactly. Small linear models judge the rest.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from math import inf, log, sqrt
from typing import Literal, NamedTuple, cast

import orjson

from routing_rules.classifier.ends import ends_of
from routing_rules.classifier.overrides_features import (
    Words,
    name_features,
    names_in,
    sentences_of,
    span_features,
    spans_of,
    wording,
)
from routing_rules.vocabulary import Tier

Choice = Literal[Tier, "strongest", "auto"]
"""`strongest` is Opus or the requested model, whichever ranks higher. `auto` ends a hold."""

# One search holds up every other request. Together these are about a million tokens.
_SEARCHED_AT_EACH_END = 2_000_000
# People put such words before or after what they paste.
_HEAD_CHARACTERS, _TAIL_CHARACTERS = 600, 300
_GAP = " …\n… "
_CORRECTING_SENTENCES = 2
_SENTENCES_OF_A_TAGGED_HOLD = 2
_SPANS_AT_EACH_END = 5
# Log-odds. A mention taken for a small model costs quality, and for a large one only money.
_NEEDED_TO_CHOOSE = {"haiku": 1.0, "sonnet": 1.0, "opus": 0.3, "strongest": 0.3}
_NEEDED = {"hold": 0.0, "correction": 0.0, "thought": 0.0}
_NEEDED_FOR_LENGTH = 0.8

_TAG = re.compile(r"\+(?<![\w+/.=&-]\+)(opus|sonnet|haiku|auto)(?![\w/=+-]|\.\w)", re.I | re.ASCII)
_FENCED = re.compile(r"```.*?(?:```|\Z)|^@@ .*?(?:\n\n|\Z)", re.DOTALL | re.MULTILINE)
# Opening marks are counted, or a long run of them would be read 400 times over.
_QUOTED = re.compile(
    r"""`[^`\n]{0,400}`|"[^"\n]{0,400}"|(?:“[^“”\n]{0,400}){1,4}”|(?:「[^「」\n]{0,400}){1,4}」"""
    r"|(?:«[^«»\n]{0,400}){1,4}»|(?:„[^„“\n]{0,400}){1,4}“"
    r"|(?<!\w)'[^'\n]{0,400}'(?!\w)|^[ \t]{0,3}(?:>|//|#|\d+\t).*",
    re.MULTILINE,
)


class Overrides(NamedTuple):
    choice: Choice | None = None
    holds: bool = False
    """The choice is for the rest of the session, and not for one task."""
    is_tag: bool = False
    """The choice was typed as `+opus`, and so cannot have been misread."""
    corrects: bool = False
    """The person doubts or rejects the last answer."""
    wants_thought: bool = False


def overrides_in(typed: str) -> Overrides:
    own = _FENCED.sub("\n", ends_of(typed, _SEARCHED_AT_EACH_END, _SEARCHED_AT_EACH_END, _GAP))
    tagged_lines = filter(_TAG.search, own.split("\n"))
    tags = [tag for line in tagged_lines for tag in _TAG.findall(_QUOTED.sub("…", line))]
    own = _QUOTED.sub("…", ends_of(own, _HEAD_CHARACTERS, _TAIL_CHARACTERS, _GAP))
    sentences = sentences_of(_TAG.sub(" ", own))
    if tags:
        choice: Choice | None = cast(Choice, tags[-1].lower())
        holds = _tag_holds(own, choice)
    else:
        choice, holds = _choice_in(sentences)
    features = cache(span_features)  # Both questions are asked of mostly the same spans.
    return Overrides(
        choice,
        holds,
        is_tag=bool(tags),
        corrects=_says("correction", sentences[:_CORRECTING_SENTENCES], features),
        wants_thought=_says("thought", sentences, features),
    )


def without_tags(typed: str) -> str:
    return _TAG.sub("", typed)


def _choice_in(sentences: list[Words]) -> tuple[Choice | None, bool]:
    """The model that is most clearly asked for, and whether the choice holds."""
    asked = []
    for number, place in names_in(sentences):
        words = sentences[number]
        name = words[place][1:]
        others = ["%" if word.startswith("@") else word for word in words]
        masked = (*others[:place], "@", *others[place + 1 :])
        if _is_exactly("mention", masked):
            continue
        features = name_features(sentences, number, place)
        held = _is_exactly("hold", masked)
        if held or _is_exactly("choice", masked):
            margin = inf
        else:
            margin = _score("choice", features) - _NEEDED_TO_CHOOSE[name]
        if margin > 0:
            asked.append((margin, number, name, held or _score("hold", features) > _NEEDED["hold"]))
    if asked:
        *_, name, holds = max(asked)
        return cast(Choice, name), holds
    return "auto" if any(_is_exactly("auto", words) for words in sentences) else None, False


def _tag_holds(own: str, tag: Choice | None) -> bool:
    """Whether words such as "stay on" go with the tag, and not with the task beside it."""
    sentences = sentences_of(_TAG.sub(r" \1 ", own))
    return len(sentences) <= _SENTENCES_OF_A_TAGGED_HOLD and _choice_in(sentences) == (tag, True)


def _says(kind: str, sentences: list[Words], features: Callable[[Words], set[str]]) -> bool:
    spans = spans_of(sentences)
    if any(_is_exactly(kind, span) for span in spans):
        return True
    # Each further span is another chance of a false alarm.
    needed = _NEEDED[kind] + _NEEDED_FOR_LENGTH * log(len(spans) or 1)
    ends = spans[:_SPANS_AT_EACH_END] + spans[_SPANS_AT_EACH_END:][-_SPANS_AT_EACH_END:]
    return any(_score(kind, features(span)) > needed for span in ends)


def _is_exactly(kind: str, words: Words) -> bool:
    return _exact(kind).search(" ".join(words)) is not None


@cache
def _exact(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(wording()["exact"][kind].splitlines()))


def _score(kind: str, features: set[str]) -> float:
    bias, weights = _models()[kind]
    return bias + sum(filter(None, map(weights.get, features))) / sqrt(len(features))


@cache
def _models() -> dict[str, tuple[float, dict[str, float]]]:
    stored = orjson.loads(files(__package__).joinpath("data/overrides_weights.json").read_bytes())
    return {kind: (model["bias"], model["weights"]) for kind, model in stored["models"].items()}
