"""Remakes the shipped instruction model: `python -m routing_rules.classifier.train_instructions`"""

import tomllib
from itertools import cycle

import msgspec
from sklearn.feature_extraction import DictVectorizer  # type: ignore[import-untyped]
from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from routing_rules.classifier.instruction_model import SHIPPED, Place, features
from routing_rules.classifier.sentences import read_sentences
from routing_rules.classifier.weights import UNIT

_INVERSE_REGULARISATION = 6.0
_SMALLEST_WEIGHT = 0.05
_PLACES: tuple[Place, ...] = ("system", "message")


def fit_instructions() -> dict[str, list[int]]:
    """A row of weights for each feature, with a column for each class in alphabetical order."""
    seed = tomllib.loads(SHIPPED.with_name("instruction_seed.toml").read_text(encoding="utf-8"))
    asides = cycle(seed["asides"].splitlines())
    examples = [
        (features(read_sentences(text), place), label)
        for place in _PLACES
        for label, lines in seed[place].items()
        for line in lines.splitlines()
        for text in (line, f"{line}\n{next(asides)}")
    ]
    vectorizer = DictVectorizer()
    inputs = vectorizer.fit_transform([each for each, _ in examples])
    model = LogisticRegression(C=_INVERSE_REGULARISATION, fit_intercept=False, max_iter=1000)
    with threadpool_limits(1):
        model.fit(inputs, [label for _, label in examples])
    return {
        name: [round(UNIT * weight) for weight in row]
        for name, row in zip(vectorizer.feature_names_, model.coef_.T.tolist(), strict=True)
        if max(map(abs, row)) >= _SMALLEST_WEIGHT
    }


if __name__ == "__main__":
    SHIPPED.write_bytes(msgspec.json.encode(fit_instructions()) + b"\n")
