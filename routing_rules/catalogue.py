"""The dated list of models, with a user's overrides laid over it."""

import datetime
import functools
from collections.abc import Mapping
from importlib import resources
from typing import Literal

import msgspec
from ruamel.yaml import YAML

from routing_rules import litellm_prices
from routing_rules.errors import SettingError, closest, did_you_mean, quote
from routing_rules.fields import RawSettings, merge
from routing_rules.models import Capabilities, Model, ModelEntry, PriceList, Prices
from routing_rules.new_models import new_model
from routing_rules.providers import claude_model_in
from routing_rules.upstreams import Upstream, Upstreams, with_provider_terms
from routing_rules.vocabulary import TIERS

__all__ = ["Catalogue", "Model", "Prices", "bundled_ids", "resolve_overrides"]

_PRICE_KEYS = ("input", "output", "cache_read")
_NEW_MODELS = 256
_LONGEST_NEW_NAME = 64


class _DataFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    as_of: datetime.date
    web_search_usd: float
    batch_multiplier: float
    geo_multipliers: dict[str, float]
    dated_ids: dict[str, str]
    models: dict[str, RawSettings]


class Catalogue:
    """Every model's prices and capabilities. IDs match exactly, never by prefix."""

    def __init__(
        self, overrides: Mapping[str, ModelEntry] | None = None, upstreams: Upstreams | None = None
    ) -> None:
        data = _bundled()
        self.upstreams = upstreams or Upstreams({}, {})
        entries = msgspec.convert(data.models, dict[str, ModelEntry]) | dict(overrides or {})
        portable = [model_id for model_id, entry in entries.items() if entry.portable_thinking]
        self._overrides, self._entries = overrides, entries
        self._listed = {name: _model(name, entry, portable) for name, entry in entries.items()}
        self._new = functools.lru_cache(_NEW_MODELS)(self._new_as_served)
        self._models = {name: self._as_served(name, model) for name, model in self._listed.items()}
        self._models |= {dated: self._models[name] for dated, name in data.dated_ids.items()}
        self._geo_multipliers = data.geo_multipliers
        self.ids: tuple[str, ...] = tuple(entries)
        self.as_of: datetime.date = data.as_of
        self.web_search_usd: float = data.web_search_usd
        self.batch_multiplier: float = data.batch_multiplier

    def __reduce__(self) -> tuple[type["Catalogue"], tuple[object, ...]]:
        """Replay pickles rules for other processes, which cannot take the cache of new models."""
        return Catalogue, (self._overrides, self.upstreams)

    def get(self, model_id: str) -> Model | None:
        """A model with its first upstream's prices, or None if it is unpriced.

        A dated ID gives the same model as its undated alias.
        """
        return self.described(model_id) or litellm_prices.find(model_id)

    def described(self, model_id: str) -> Model | None:
        """A listed model, or a new Claude, which is taken to cache as its family does."""
        if model := self._models.get(model_id):
            return model
        return self._new(model_id) if len(model_id) <= _LONGEST_NEW_NAME else None

    def tier_of(self, model_id: str) -> str:
        """The tier of a model's rank, or nothing if it has no rank or is above Opus."""
        model = self._models.get(model_id)
        return next((tier for rank, tier in enumerate(TIERS) if model and model.rank == rank), "")

    def at(self, upstream: Upstream) -> Model | None:
        """A model with one upstream's prices and cache rules, or None if it is unpriced."""
        name = _bundled().dated_ids.get(upstream.model, upstream.model)
        provider = self.upstreams.providers.get(upstream.provider)
        if provider is None:
            listed = self._listed.get(name)
            return listed or new_model(name, self._listed) or litellm_prices.find(name)
        entry = self._entries.get(upstream.id)
        model = (
            self._listed.get(upstream.id)
            or self._listed.get(name)
            or litellm_prices.find(f"{provider.type}/{name}")
            or new_model(name, self._listed)
            or litellm_prices.find(name)
            or new_model(claude_model_in(name) or "", self._listed)
        )
        if model is None:
            return None
        copied = self._entries.get(entry.like or "") if entry else None
        own_prices = entry is not None and (copied is None or entry.prices != copied.prices)
        return _uncached_if_unmarked(with_provider_terms(upstream, provider, model, own_prices))

    def _new_as_served(self, model_id: str) -> Model | None:
        model = new_model(model_id, self._listed)
        return model and self._as_served(model_id, model)

    def _as_served(self, model_id: str, listed: Model) -> Model:
        model = self.at(self.upstreams.of(model_id)[0]) or listed
        return _uncached_if_unmarked(msgspec.structs.replace(model, id=model_id, rank=listed.rank))

    def warm(self) -> None:
        """Reads the prices of other models now, so that no later `get` touches the disk."""
        litellm_prices.listings()

    def geo_multiplier(self, inference_geo: str | None) -> float:
        return self._geo_multipliers.get(inference_geo or "", 1.0)


def bundled_ids() -> tuple[str, ...]:
    return tuple(_bundled().models)


def dated_ids() -> Mapping[str, str]:
    """Each dated ID, with its alias."""
    return _bundled().dated_ids


def bundled_prices(model_id: str) -> Prices | None:
    entry = _bundled().models.get(dated_ids().get(model_id, model_id))
    return msgspec.convert(entry["prices"], PriceList).per_token() if entry else None


def _uncached_if_unmarked(model: Model) -> Model:
    """Turns off all caching for a model that takes no cache markers."""
    if model.cache_markers:
        return model
    return msgspec.structs.replace(model, min_cacheable=10**9, one_hour_ttl=False, keepalive=False)


def resolve_overrides(overrides: Mapping[str, RawSettings]) -> dict[str, RawSettings]:
    """Completes a user's partial entries from the catalogue and from each other."""
    data = _bundled()
    return _resolve(overrides, data.models, data.dated_ids)


@functools.cache
def _bundled() -> _DataFile:
    text = resources.files("routing_rules").joinpath("models.yaml").read_text(encoding="utf-8")
    data = msgspec.convert(YAML(typ="safe").load(text), _DataFile)
    return msgspec.structs.replace(data, models=_resolve(data.models, {}, data.dated_ids))


def _resolve(
    entries: Mapping[str, RawSettings],
    known: Mapping[str, RawSettings],
    dated_ids: Mapping[str, str],
) -> dict[str, RawSettings]:
    spelling: dict[str, str] = {}
    for written in entries:
        if (other := spelling.setdefault(dated_ids.get(written, written), written)) != written:
            problem = f"{quote(written)} and {quote(other)} are the same model"
            raise SettingError(("models", written), problem, "keep one of the two")

    def complete(model_id: str, chain: tuple[str, ...]) -> RawSettings:
        if model_id not in spelling:
            return known[model_id]
        entry = entries[spelling[model_id]]
        like = dated_ids.get(entry.get("like", ""), entry.get("like"))
        if like is None:
            return merge(known.get(model_id, {}), entry)
        path = ("models", spelling[model_id], "like")
        if like in chain or len(chain) > 32:
            problem = "`like` goes round in a circle, or through more than 32 models"
            raise SettingError(path, problem, "name a model from the catalogue")
        if like not in spelling and like not in known:
            problem = f"{quote(like)} is not in the model catalogue"
            raise SettingError(path, problem, did_you_mean(like, [*known, *spelling]))
        return merge(complete(like, (*chain, like)), entry)

    resolved = {model_id: complete(model_id, (model_id,)) for model_id in spelling}
    for model_id, entry in resolved.items():
        _require_prices(spelling[model_id], entry, known)
    return resolved


def _require_prices(model_id: str, entry: RawSettings, known: Mapping[str, RawSettings]) -> None:
    required: dict[str, tuple[str, ...]] = {"prices": _PRICE_KEYS}
    if entry.get("long_context") is not None:
        required["long_context"] = ("above", *_PRICE_KEYS)
    for section, keys in required.items():
        if missing := [key for key in keys if key not in entry.get(section, {})]:
            fix = "add what is missing"
            if section == "prices":
                fix += ", or copy a model with `like: MODEL`"
                if similar := closest(model_id, known):
                    fix = f"did you mean {quote(similar)}? If not, {fix}"
            problem = f"{quote(model_id)} lacks {', '.join(f'{section}.{key}' for key in missing)}"
            raise SettingError(("models", model_id, section), problem, fix)


def _model(model_id: str, entry: ModelEntry, portable: list[str]) -> Model:
    dated_ids = _bundled().dated_ids
    readable = {dated_ids.get(name, name) for name in (model_id, *entry.reads_thinking, *portable)}
    # The same Claude by another route.
    readable |= {entry.like} if entry.like and entry.like == claude_model_in(model_id) else set()
    readable |= {dated for dated, name in dated_ids.items() if name in readable}
    capabilities = {name: getattr(entry, name) for name in Capabilities.__struct_fields__}
    capabilities["reads_thinking"] = tuple(sorted(readable))
    step = entry.long_context
    return Model(
        id=model_id,
        prices=entry.prices.per_token(),
        long_context=((step.above, step.per_token()),) if step else (),
        **capabilities,
    )
