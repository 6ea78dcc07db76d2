"""Loads a preset or a rules file, with everything that it extends."""

import functools
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

import msgspec

from routing_rules.budgets import check_limits
from routing_rules.catalogue import Catalogue, bundled_ids, resolve_overrides
from routing_rules.checks import check_examples, check_models, check_rules, review
from routing_rules.classifier import Weights, WeightsError, load_weights
from routing_rules.errors import KeyPath, Place, RulesError, SettingError, closest, quote
from routing_rules.fields import RawSettings, merge
from routing_rules.provider_checks import check_upstreams, complete_providers, provider_models
from routing_rules.reading import parse, read_text
from routing_rules.schema import Example, Rules
from routing_rules.upstreams import Upstreams
from routing_rules.validation import validate
from routing_rules.vocabulary import TIERS

__all__ = ["PRESETS", "RuleSet", "RulesError", "hosted_by", "load_rules"]

PRESETS = ("observe", "lossless", "balanced", "aggressive")
MAX_FILES = 8
_ROOT = "balanced"


@dataclass(frozen=True, slots=True)
class RuleSet:
    name: str
    """The preset, or the file as it was named."""
    rules: Rules
    catalogue: Catalogue
    revision: str
    """Changes with the effective rules, and not with comments or layout."""
    files: tuple[Path, ...]
    """The files to watch for edits."""
    warnings: tuple[str, ...] = ()
    """What is allowed but probably not meant, each with its place and fix."""
    classifier: Weights | None = None
    """None for the shipped weights."""
    examples: tuple[tuple[Place, Example], ...] = ()
    """The file's own. They are kept out of `rules`, and so out of the revision."""


@dataclass(frozen=True, slots=True)
class _Layer:
    settings: RawSettings
    places: dict[KeyPath, Place]


def load_rules(source: str) -> RuleSet:
    """Loads a preset by name, or else a file by path. Raises RulesError."""
    files: list[Path] = []
    try:
        layers = _read_layers(source, files)
        return _build(source if files else source.lower(), layers, tuple(files))
    except RulesError as error:
        error.files = tuple(files)
        raise


def hosted_by(host: RuleSet, guest: RuleSet) -> RuleSet:
    """A key's rules (`guest`), with the providers and prices of the gateway's (`host`)."""
    change, paid = msgspec.structs.replace, host.rules.models
    models = paid | guest.rules.models
    for name in paid.keys() & guest.rules.models.keys():
        prices, long_context = paid[name].prices, paid[name].long_context
        models[name] = change(models[name], prices=prices, long_context=long_context)
    providers, upstreams = host.rules.providers, host.rules.upstreams
    rules = change(guest.rules, models=models, providers=providers, upstreams=upstreams)
    catalogue = Catalogue(models, host.catalogue.upstreams)
    return replace(guest, rules=rules, catalogue=catalogue, revision=_revision(rules))


def _read_layers(source: str, files: list[Path]) -> list[_Layer]:
    """The source, then its parent, and so on. Adds each file that it reaches to `files`."""
    layers = []
    folder = Path()
    named_at = None
    while source.lower() not in PRESETS:
        # Path.expanduser raises for an unknown user; this leaves the name to be not found.
        path = folder / os.path.expanduser(source)  # noqa: PTH111
        if named_at:
            _check_chain(path, files, named_at)
        # Not resolved: a deployment may publish new rules by moving a symbolic link.
        files.append(path.absolute())
        layers.append(layer := _read_file(path, source, named_at))
        source = layer.settings.get("extends") or _ROOT
        folder, named_at = path.parent, layer.places.get(("extends",))
    preset = source.lower()
    while preset != _ROOT:
        layers.append(layer := _read_preset(preset))
        preset = layer.settings["extends"]
    return [*layers, _read_preset(_ROOT)]


def _check_chain(path: Path, files: list[Path], named_at: Place) -> None:
    if os.path.realpath(path) in map(os.path.realpath, files):
        circle = " -> ".join(file.name for file in (*files, path))
        raise RulesError(named_at, f"`extends` goes in a circle: {circle}", "extend a preset here")
    if len(files) == MAX_FILES:
        problem = f"more than {MAX_FILES} files extend one another"
        raise RulesError(named_at, problem, "join some of them")


def _read_file(path: Path, source: str, named_at: Place | None) -> _Layer:
    try:
        return _layer(read_text(path, str(path)), str(path))
    except FileNotFoundError:
        problem = f"there is no preset or file {quote(source)}"
        fix = f"use {', '.join(PRESETS)}, or a file made by `tokenthrift rules init`"
        if similar := closest(source, PRESETS):
            fix = f"did you mean {quote(similar)}?"
    except OSError as error:
        problem = f"{quote(source)} cannot be read ({error.strerror})"
        fix = "check the path and its permissions"
    raise RulesError(named_at or Place(str(path)), problem, fix)


@functools.cache
def _read_preset(name: str) -> _Layer:
    file = resources.files("routing_rules") / "presets" / f"{name}.yaml"
    return _layer(file.read_text(encoding="utf-8"), f"the {name} preset")


def _layer(text: str, name: str) -> _Layer:
    return _Layer(*validate(parse(text, name), name))


def _build(name: str, layers: list[_Layer], files: tuple[Path, ...]) -> RuleSet:
    combined = functools.reduce(_extend, reversed(layers))

    def folder_of(key: KeyPath) -> Path:
        """The folder of the file that gives a setting."""
        return next(f.parent for f, own in zip(files, layers, strict=False) if key in own.places)

    written = layers[0].settings.get("examples", [])
    try:
        check_examples(written)
        rules = _complete(combined.settings | {"examples": ()}, folder_of)
        catalogue = Catalogue(rules.models, Upstreams(rules.providers, rules.upstreams))
        check_models(rules, catalogue)
        check_limits(rules.budgets, rules.rate_limits, rules.gates)
        classifier = _classifier(rules, folder_of)
    except SettingError as error:
        raise RulesError(_locate(error.path, combined), error.problem, error.fix) from None
    locate = functools.partial(_locate, layer=combined)
    warnings = review(rules, catalogue, combined.settings["models"], locate)
    examples = tuple(
        (locate(("examples", at)), msgspec.convert(each, Example))
        for at, each in enumerate(written)
    )
    return RuleSet(name, rules, catalogue, _revision(rules), files, warnings, classifier, examples)


def _revision(rules: Rules) -> str:
    effective = msgspec.json.encode(msgspec.structs.replace(rules, extends=None))
    return hashlib.sha256(effective).hexdigest()[:8]


def _classifier(rules: Rules, folder_of: Callable[[KeyPath], Path]) -> Weights | None:
    if rules.routing.classifier is None:
        return None
    key = ("routing", "classifier")
    try:
        return load_weights(folder_of(key) / rules.routing.classifier)
    except WeightsError as error:
        raise SettingError(key, str(error), "name a file that training wrote") from None


def _extend(parent: _Layer, child: _Layer) -> _Layer:
    settings = merge(parent.settings, child.settings)
    settings["extends"] = child.settings.get("extends") or _ROOT
    # Wherever the first match wins, the child's entries go first.
    own_rules = child.settings.get("rules", [])
    settings["rules"] = own_rules + parent.settings.get("rules", [])
    settings["aliases"] = child.settings.get("aliases", {}) | settings["aliases"]
    settings["upstreams"] = child.settings.get("upstreams", {}) | settings["upstreams"]
    own_formats = child.settings.get("formats", {}).get("tools", {})
    settings["formats"] = settings["formats"] | {
        "tools": own_formats | settings["formats"]["tools"]
    }

    def shifted(path: KeyPath) -> KeyPath:
        match path:
            case ("rules", int(index), *rest):
                return ("rules", index + len(own_rules), *rest)
        return path

    inherited = {shifted(path): place for path, place in parent.places.items()}
    return _Layer(settings, inherited | child.places)


def _complete(settings: RawSettings, folder_of: Callable[[KeyPath], Path]) -> Rules:
    rules = [{"name": f"rule-{at}"} | rule for at, rule in enumerate(settings["rules"], 1)]
    check_rules(rules)
    routing = settings["routing"]
    if (baseline := routing["auto_baseline"].lower()) in TIERS:
        routing = routing | {"auto_baseline": baseline}
    providers = complete_providers(settings["providers"], folder_of)
    check_upstreams(settings["upstreams"], providers)
    models = resolve_overrides(provider_models(settings, providers, bundled_ids()))
    models = dict(sorted(models.items()))
    completed = {"rules": rules, "routing": routing, "providers": providers, "models": models}
    try:
        return msgspec.convert(settings | completed, Rules)
    except msgspec.ValidationError as error:
        # Everything else has been checked; a list of globs can still be too much for RE2.
        problem = f"a condition cannot be compiled ({error})"
        raise SettingError(("rules",), problem, "shorten its list") from None


def _locate(path: KeyPath, layer: _Layer) -> Place:
    """The line of that setting, or of the nearest one round it."""
    while path not in layer.places:
        path = path[:-1]
    return layer.places[path]
