"""Which of today's models stands for a recorded one, and how their token counts compare."""

import re
from functools import cache, lru_cache

from routing_rules.catalogue import Catalogue, Model
from routing_rules.providers import claude_model_in

FALLBACK_MODEL = "claude-opus-5-6"
CURRENT = {
    "haiku": "claude-haiku-5-5",
    "sonnet": "claude-sonnet-5-6",
    "opus": FALLBACK_MODEL,
    "fable": "claude-fable-5-2",
    "mythos": "claude-mythos-5-2",
}
"""By family."""

_RETIRED_GENERATIONS = re.compile(r"claude-(?:3|[a-z]+-4)")


@cache
def _catalogue() -> Catalogue:
    return Catalogue()


@lru_cache(maxsize=256)
def in_catalogue(model: str) -> bool:
    found = _catalogue().get(model)
    return found is not None and found.id in _catalogue().ids


@lru_cache(maxsize=256)
def replayed_as(recorded: str) -> str:
    """Itself if it is still served, or else the current model of its family."""
    for name in (recorded, claude_model_in(recorded) or ""):
        if in_catalogue(name):
            return name
    return next((CURRENT[f] for f in CURRENT if f in recorded.lower()), FALLBACK_MODEL)


def described(model: str) -> Model:
    """The catalogue's entry for a model, or for the one that it is replayed as."""
    found = _catalogue().get(replayed_as(model))
    assert found is not None
    return found


def list_prices_of(recorded: str) -> Model | None:
    """A Claude model's own, or its successor's where none are published. None for any other."""
    if "claude" not in recorded.lower():
        return None
    return _catalogue().get(recorded) or described(recorded)


@lru_cache(maxsize=256)
def tokenizer_scale(model: str) -> float:
    """The tokens that a model counts for each one that the current models count."""
    name = claude_model_in(model) or model
    is_retired = not in_catalogue(name) and _RETIRED_GENERATIONS.match(name)
    own = 1.0 if is_retired else described(model).token_scale
    return own / described(FALLBACK_MODEL).token_scale
