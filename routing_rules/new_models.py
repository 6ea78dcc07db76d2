"""Claude models that are newer than the catalogue, and what is assumed of them."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from routing_rules import litellm_prices
from routing_rules.models import Model

_CLAUDE = re.compile(r"claude-([a-z]{1,16})-([0-9]{1,2})(?:[-.]([0-9]{1,2}))?(-[a-z0-9-]{1,24})?")
_ASSUMED = (
    *("prices", "long_context", "fast_multiplier", "window", "max_output"),
    *("min_cacheable", "token_scale", "checks_thinking_prefix", "thinks_by_default"),
)


def new_model(name: str, listed: Mapping[str, Model]) -> Model | None:
    """None unless the name has a listed family, and a version no older than that family's first.

    It has no rank, so it is never routed, and it makes no bet on a longer cache lifetime.
    """
    found = _CLAUDE.fullmatch(name)
    family = _versions_of(found[1], listed) if found else {}
    if not (found and family) or _version(found) < min(family):
        return None
    like = listed[family.get(_version(found)) or family[max(family)]]
    assumed = {field: getattr(like, field) for field in _ASSUMED}
    model = Model(id=name, priced_as=like.id, one_hour_ttl=False, keepalive=False, **assumed)
    if public := litellm_prices.find(name):
        return replace(model, priced_as="", prices=public.prices, long_context=public.long_context)
    return model


def _versions_of(family: str, names: Iterable[str]) -> dict[tuple[int, int], str]:
    matches = filter(None, map(_CLAUDE.fullmatch, names))
    return {_version(m): m[0] for m in matches if m[1] == family and not m[4]}


def _version(found: re.Match[str]) -> tuple[int, int]:
    return int(found[2]), int(found[3] or 0)
