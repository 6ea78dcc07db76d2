"""Fits and calibrates the model. Only training imports this, and with it scikit-learn."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse, special  # type: ignore[import-untyped]
from sklearn.feature_extraction import DictVectorizer  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from routing_rules.classifier.examples import Example
from routing_rules.classifier.heuristics import is_bare_reply
from routing_rules.classifier.reading import read
from routing_rules.classifier.weights import UNIT, Label, Weights, extract

Array = np.ndarray[Any, Any]

_INVERSE_REGULARISATION = 1.5
_FOLDS = 5
_MIN_TO_CALIBRATE = 100
_SMALLEST_WEIGHT = 0.03

# Classes of like difficulty share evidence, which matters when each has few examples.
_FAMILIES: dict[Label, str] = {
    "lookup": "easy",
    "format": "easy",
    "summarize": "easy",
    "chore": "easy",
    "code": "ordinary",
    "bugfix": "ordinary",
    "architecture": "hard",
    "debug": "hard",
    "label": "easy",
    "extract": "ordinary",
    "translate": "ordinary",
    "question": "hard",
    "high_stakes": "hard",
    "continue": "reply",
}


def fit(examples: Sequence[Example], seed: Sequence[Example]) -> Weights:
    """Learns wording from both sets, and from `examples` how common each class is.

    Raises `ValueError` if there are not two classes to tell apart.
    """
    sourced = [(each, f"group {each.group}") for each in examples] + [(each, "") for each in seed]
    usable = [(each, group) for each, group in sourced if not is_bare_reply(read(each.prompt))]
    labels = np.array([each.label for each, _ in usable])
    groups = np.array([group for _, group in usable])
    if len(set(labels)) < 2:
        raise ValueError("training needs prompts of at least two classes")

    vectorizer = DictVectorizer()
    inputs = vectorizer.fit_transform([_inputs(each.prompt) for each, _ in usable])
    with threadpool_limits(1):  # At this size, threads only get in each other's way.
        rows, bias = _fit_linear(inputs, labels, groups)
        scale = UNIT * _sharpness(inputs, labels, groups)
    return Weights(
        labels=tuple(np.unique(labels).tolist()),
        bias=tuple(round(scale * weight) for weight in bias),
        rows={
            feature: tuple(round(scale * weight) for weight in row)
            for feature, row in zip(vectorizer.feature_names_, rows.tolist(), strict=True)
            if max(map(abs, row)) >= _SMALLEST_WEIGHT
        },
    )


def _inputs(prompt: str) -> dict[int, float]:
    return {feature: value for value, features in extract(read(prompt)) for feature in features}


def _fit_linear(inputs: Any, labels: Array, groups: Array) -> tuple[Array, Array]:
    """A row of weights for each feature, and the bias, with a column for each label in order."""
    # A column for each group absorbs its mix of classes, so its jargon does not have to.
    names, index = np.unique(groups, return_inverse=True)
    extended = sparse.hstack([inputs, sparse.eye(len(names), format="csr")[index]], format="csr")
    weights = _regress(extended, labels)
    families = [_FAMILIES[label] for label in labels]
    if len(order := sorted(set(families))) > 1:
        columns = [order.index(_FAMILIES[label]) for label in np.unique(labels)]
        weights = (weights + _regress(extended, np.array(families))[:, columns]) / 2
    width = inputs.shape[1]
    real = index[groups != ""] if any(groups) else index
    return weights[:width], weights[-1] + weights[width + real].mean(axis=0)


def _regress(inputs: Any, targets: Array) -> Array:
    """Softmax weights, with the intercept as the last row."""
    model = LogisticRegression(C=_INVERSE_REGULARISATION, max_iter=1000).fit(inputs, targets)
    weights = np.vstack([model.coef_.T, model.intercept_])
    return np.hstack([-weights, weights]) / 2 if weights.shape[1] == 1 else weights


def _sharpness(inputs: Any, labels: Array, groups: Array) -> float:
    """The factor on all weights that makes probabilities truest for prompts left out of a fit."""
    real = groups != ""
    names = [name for name, _ in Counter(groups[real]).most_common()]
    if len(names) > 1:
        folds = np.array([names.index(group) % _FOLDS if group else -1 for group in groups])
    else:
        folds = np.where(real, np.arange(len(labels)) % _FOLDS, -1)

    classes, truth = np.unique(labels, return_inverse=True)
    scores = np.zeros((len(labels), len(classes)))
    scored = np.zeros(len(labels), dtype=bool)
    for fold in range(_FOLDS):
        out = folds == fold
        if out.any() and set(labels[~out]) == set(classes):
            rows, bias = _fit_linear(inputs[~out], labels[~out], groups[~out])
            scores[out] = inputs[out] @ rows + bias
            scored |= out
    if scored.sum() < _MIN_TO_CALIBRATE:
        return 1.0

    # Routing adds up the classes of a family, so it is those sums that must be true.
    family = np.array([_FAMILIES[label] for label in classes])
    same_family = family[truth[scored], None] == family

    def loss(factor: float) -> float:
        chances = special.softmax(factor * scores[scored], axis=1)
        return float(-np.log((chances * same_family).sum(axis=1)).mean())

    return float(optimize.minimize_scalar(loss, bounds=(0.25, 4), method="bounded").x)
