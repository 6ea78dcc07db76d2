"""`python -m routing_rules.classifier.overrides_train` rewrites data/overrides_weights.json."""

import json
import tomllib
from math import sqrt
from pathlib import Path
from random import Random
from typing import Any

from sklearn.feature_extraction import DictVectorizer  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

from routing_rules.classifier.examples import seed_examples
from routing_rules.classifier.overrides_features import (
    name_features,
    names_in,
    sentences_of,
    span_features,
    spans_of,
)

Rows = list[set[str]]

_DATA = Path(__file__).parent / "data"
_VERSION = 1
_INVERSE_PENALTY = 20
_SMALLEST_WEIGHT = 0.35
# People join a choice to a task, whose words must then count for nothing.
_JOINS = (
    "{said}: {task}",
    "{task}, {said}",
    "{said}. {task}",
    "{said}, {task}",
    "{said} and {task}",
    "{task} ({said})",
    "{task}. {said}",
)


def train() -> dict[str, Any]:
    source = tomllib.loads((_DATA / "overrides_seed.toml").read_text("utf-8"))
    seed = {
        kind: [line.replace("\\n", "\n") for line in lines.splitlines()]
        for kind, lines in source.items()
    }
    tasks = [example.prompt for example in seed_examples() if example.label != "debug"]
    once, held, mentions = (_with_tasks(seed[k], tasks) for k in ("choice", "hold", "mention"))
    unasked = _names(mentions, "@opus") + _names(once + held + mentions, "@sonnet")
    plain = seed["ordinary"] + tasks
    # With another name in them, these may well be corrections or calls for more.
    small = [
        line.replace("@", "haiku") for line in seed["choice"] + seed["hold"] if "%" not in line
    ]
    big = [line.replace("@", "opus").replace("%", "gpt") for line in seed["mention"]]
    models = {
        "choice": _fit(_names(once + held, "@opus"), unasked),
        "hold": _fit(_names(held, "@opus"), _names(once, "@opus")),
        "correction": _fit_spans(seed["correction"], plain + seed["thought"] + small + big),
        "thought": _fit_spans(seed["thought"], plain + seed["correction"] + small + big),
    }
    return {"version": _VERSION, "models": models}


def _with_tasks(lines: list[str], tasks: list[str]) -> list[str]:
    chance = Random(0)
    short = [task for task in tasks if len(task) < 90]
    return lines * 2 + [
        join.format(said=line, task=chance.choice(short))
        for line in lines
        for join in chance.sample(_JOINS, 3)
    ]


def _names(lines: list[str], name: str) -> Rows:
    """The features of each @, which is read as Opus, or of each %, which is read as Sonnet."""
    rows = []
    for line in lines:
        sentences = sentences_of(line.replace("@", "opus").replace("%", "sonnet"))
        places = (at for at in names_in(sentences) if sentences[at[0]][at[1]] == name)
        rows += [name_features(sentences, *at) for at in places]
    return rows


def _spans(line: str) -> Rows:
    return [span_features(span) for span in spans_of(sentences_of(line))]


def _fit_spans(positive: list[str], negative: list[str]) -> dict[str, Any]:
    """No span of a negative line says it. Of a positive line, a first fit finds which does."""
    lines = [_spans(line) for line in positive]
    against = [row for line in negative for row in _spans(line)]
    weights = _fit([row for rows in lines for row in rows], against)["weights"]

    def score(row: set[str]) -> float:
        return float(sum(weights.get(each, 0) for each in sorted(row)) / sqrt(len(row)))

    return _fit([max(rows, key=score) for rows in lines], against)


def _fit(positive: Rows, negative: Rows) -> dict[str, Any]:
    vectorizer = DictVectorizer()
    rows = [dict.fromkeys(sorted(row), 1 / sqrt(len(row))) for row in positive + negative]
    model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=1000)
    model.fit(vectorizer.fit_transform(rows), [1] * len(positive) + [0] * len(negative))
    weights = zip(vectorizer.feature_names_, model.coef_[0].tolist(), strict=True)
    return {
        "bias": round(float(model.intercept_[0]), 2),
        "weights": {name: round(w, 1) for name, w in weights if abs(w) >= _SMALLEST_WEIGHT},
    }


if __name__ == "__main__":
    text = json.dumps(train(), ensure_ascii=False, separators=(",", ":"))
    (_DATA / "overrides_weights.json").write_text(text + "\n", "utf-8")
