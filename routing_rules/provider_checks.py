"""Checking `providers` and `upstreams`, and filling in what follows from them.

No error quotes a URL or the place of a credential: someone may have pasted a key there.
"""

import functools
import importlib.util
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from yarl import URL

from routing_rules import litellm_prices
from routing_rules.errors import KeyPath, SettingError, closest, did_you_mean, quote
from routing_rules.fields import RawSettings
from routing_rules.litellm_files import provider_names
from routing_rules.models import Prices
from routing_rules.providers import (
    ANTHROPIC,
    BEDROCK,
    DEFAULT_PROVIDER,
    SECRET_KEYS,
    VERTEX,
    claude_model_in,
)
from routing_rules.vocabulary import TIERS

MAX_UPSTREAMS = 4

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
_WORD = re.compile(r"[a-z0-9][a-z0-9.:-]*")
_REGION = re.compile(r"[a-z][a-z0-9-]*")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_AWS_PAIR = {"aws_access_key_id", "aws_secret_access_key"}
_CHAIN = "credential_chain"
_REQUIRED = {ANTHROPIC: ("url",), BEDROCK: ("region",), VERTEX: ("region", "project")}
_ONLY_FOR = {
    "region": (BEDROCK, VERTEX),
    "project": (VERTEX,),
    "profile": (BEDROCK,),
    _CHAIN: (BEDROCK, VERTEX),
    "aws_profile": (BEDROCK,),
    "access_token": (VERTEX,),
    "service_account": (VERTEX,),
    **dict.fromkeys((*_AWS_PAIR, "aws_session_token"), (BEDROCK,)),
}
_CREDENTIALS: dict[str, tuple[list[set[str]], str]] = {
    BEDROCK: (
        [{_CHAIN}, {"api_key"}, _AWS_PAIR, _AWS_PAIR | {"aws_session_token"}],
        "`api_key`, or else `aws_access_key_id` and `aws_secret_access_key`",
    ),
    VERTEX: (
        [{_CHAIN}, {"access_token"}, {"service_account"}],
        "`service_account` or else `access_token`",
    ),
}


def complete_providers(providers: RawSettings, folder_of: Callable[[KeyPath], Path]) -> RawSettings:
    """Checks each provider, fills in its type, and makes its credentials' paths absolute."""
    completed = {}
    for name, written in providers.items():
        path = ("providers", name)
        if not _NAME.fullmatch(name) or name == DEFAULT_PROVIDER:
            problem = f"a provider cannot be named {quote(name)}"
            fix = f"use up to 32 of a-z, 0-9, _ and -; {quote(DEFAULT_PROVIDER)} is `--upstream`"
            raise SettingError(path, problem, fix)
        provider = {key: value for key, value in written.items() if value is not None}
        provider["type"] = provider.get("type", name).lower()
        _check_type(provider, path)
        _check_address(provider, path)
        for key in provider.keys() & SECRET_KEYS:
            provider[key] = _secret(provider[key], (*path, key), folder_of)
        _check_credentials(provider, path)
        completed[name] = provider
    return completed


def _check_type(provider: RawSettings, path: KeyPath) -> None:
    kind = provider["type"]
    if kind not in _REQUIRED and kind not in provider_names():
        fix = "set `type` to a litellm provider; for any OpenAI-compatible server, `type: openai`"
        if similar := closest(kind, (*_REQUIRED, *provider_names())):
            fix = f"did you mean `type: {similar}`? If not, {fix}"
        raise SettingError((*path, "type"), f"{quote(kind)} is not a type of provider", fix)
    for key in _REQUIRED.get(kind, ()):
        if key not in provider:
            raise SettingError(path, f"a provider of type {kind} needs `{key}`", "add it")
    for key, kinds in _ONLY_FOR.items():
        if key in provider and kind not in kinds:
            raise SettingError((*path, key), f"`{key}` is for {' and '.join(kinds)}", "remove it")


def _check_address(provider: RawSettings, path: KeyPath) -> None:
    for key, shape in (("region", _REGION), ("profile", _REGION), ("project", _WORD)):
        if key in provider and not shape.fullmatch(provider[key]):
            fix = "write its ID, in lower-case letters, digits and hyphens"
            raise SettingError((*path, key), f"`{key}` cannot be {quote(provider[key])}", fix)
    if "url" not in provider:
        return
    try:
        url = URL(provider["url"])
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        fix = "write it in full, such as http://127.0.0.1:8000/v1"
        raise SettingError((*path, "url"), "`url` is not an HTTP address", fix)
    if url.user or url.password or url.query_string or url.fragment:
        problem = "`url` cannot hold a user, a password, a query or a fragment"
        raise SettingError((*path, "url"), problem, "name the credential under `api_key`")


def _secret(
    written: RawSettings, path: KeyPath, folder_of: Callable[[KeyPath], Path]
) -> RawSettings:
    variable, file = written.get("env"), written.get("file")
    if (variable is None) == (file is None):
        problem = f"`{path[-1]}` needs one of `env` and `file`"
        raise SettingError(path, problem, "write `{env: NAME}` or `{file: PATH}`")
    if file is not None:
        return {"file": str(folder_of((*path, "file")) / _expanded(file))}
    if not _VARIABLE.fullmatch(written["env"]):
        fix = "write the variable's name in capitals, with no $, and never the credential itself"
        raise SettingError((*path, "env"), "`env` is not the name of a variable", fix)
    return {"env": variable}


def _expanded(file: str) -> Path:
    return Path.home() / file[2:] if file.startswith("~/") else Path(file)


def _check_credentials(provider: RawSettings, path: KeyPath) -> None:
    given = provider.keys() & SECRET_KEYS
    if provider.get(_CHAIN):
        if given:
            problem = f"`{min(given)}` is never used beside `{_CHAIN}`"
            raise SettingError((*path, min(given)), problem, "keep one of the two")
        given = {_CHAIN}
    elif "aws_profile" in provider:
        problem = f"`aws_profile` needs `{_CHAIN}: true`"
        raise SettingError((*path, "aws_profile"), problem, "add it")
    choices, wanted = _CREDENTIALS.get(provider["type"], ([given], ""))
    if given not in choices:
        problem = f"a provider of type {provider['type']} needs {wanted}"
        fix = f"name each as `{{env: NAME}}` or `{{file: PATH}}`, or set `{_CHAIN}: true`"
        raise SettingError(path, problem, fix)
    if provider["type"] == VERTEX and given != {"access_token"} and not _has_google_auth():
        (key,) = given
        fix = "in a clone, uv tool install '.[vertex]'"
        raise SettingError((*path, key), f"`{key}` needs the google-auth package", fix)


@functools.cache
def _has_google_auth() -> bool:
    return bool(importlib.util.find_spec("google") and importlib.util.find_spec("google.auth"))


def check_upstreams(table: RawSettings, providers: RawSettings) -> None:
    names = (DEFAULT_PROVIDER, *providers)
    for glob, entries in table.items():
        if len(entries) > MAX_UPSTREAMS:
            problem = f"{quote(glob)} has more than {MAX_UPSTREAMS} upstreams"
            raise SettingError(("upstreams", glob), problem, "shorten the list")
        for at, entry in enumerate(entries):
            if (name := entry.partition("/")[0]) not in names:
                fix = f"add it under `providers`, or else {did_you_mean(name, names)}"
                raise SettingError(("upstreams", glob, at), f"{quote(name)} is not a provider", fix)


def provider_models(
    settings: RawSettings, providers: RawSettings, known: Collection[str]
) -> RawSettings:
    """`models`, with what can be inferred of each `PROVIDER/MODEL` that the rules name."""
    models = dict(settings["models"])
    for model_id in _named_models(settings):
        provider, _, name = model_id.partition("/")
        if provider not in providers or not name:
            continue
        inferred: RawSettings = {}
        if (claude := claude_model_in(name)) in known:
            inferred["like"] = claude
        else:
            ranks = [at for at, tier in enumerate(TIERS) if settings["tiers"][tier] == model_id]
            if ranks and not models.get(model_id, {}).get("like"):
                inferred["rank"] = ranks[0]
            if "prices" in models.get(model_id, {}):
                inferred["long_context"] = None  # Not that of the Claude that it is `like`.
            else:
                inferred |= _listed(f"{providers[provider]['type']}/{name}") or _listed(name)
        # A fallback may go unpriced. A tier may not, and `check_models` will say so.
        if model_id in models or inferred.keys() - {"rank"}:
            models[model_id] = inferred | models.get(model_id, {})
    return models


def _named_models(settings: RawSettings) -> Iterator[str]:
    yield from settings["models"]
    yield from settings["tiers"].values()
    yield settings["routing"]["auto_baseline"]
    for entries in settings["upstreams"].values():
        yield from entries


def _listed(name: str) -> RawSettings:
    """The entry that litellm's price list implies, or an empty one."""
    listing = litellm_prices.listings().get(name)
    if listing is None:
        return {}
    entry: RawSettings = {"prices": _per_million(listing.prices), "long_context": None}
    for above, prices in listing.long_context[-1:]:
        entry["long_context"] = {"above": above, **_per_million(prices)}
    return entry | dict(listing.limits)


def _per_million(prices: Prices) -> RawSettings:
    return {key: round(getattr(prices, key) * 1e6, 9) for key in Prices.__struct_fields__}
