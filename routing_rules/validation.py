"""Checks one file's YAML nodes against the schema, and gives plain settings with their lines.

The schema decides what a scalar is, not YAML: `name: 2026` is text and `enabled: No` is false.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

from msgspec import inspect as types
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from routing_rules.errors import KeyPath, Place, RulesError, did_you_mean, quote
from routing_rules.fields import RawSettings
from routing_rules.providers import Secret
from routing_rules.schema import Rules

MAX_VALUES = 20_000
MAX_ENTRIES = 500

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


def validate(root: Node, name: str) -> tuple[RawSettings, dict[KeyPath, Place]]:
    walker = _Walker(name)
    if not isinstance(root, MappingNode):
        fix = "write `key: value` lines; `tokenthrift rules init` makes an example"
        raise walker.error(root, "this is not a rules file", fix)
    return walker.value(root, _rules_type(), ()), walker.places


@functools.cache
def _rules_type() -> types.Type:
    return types.type_info(Rules)


class _Walker:
    def __init__(self, name: str) -> None:
        self.places: dict[KeyPath, Place] = {}
        self._name = name
        self._values = 0

    def error(self, node: Node, problem: str, fix: str) -> RulesError:
        return RulesError(self._place(node), problem, fix)

    def value(self, node: Node, kind: types.Type, path: KeyPath) -> Any:
        self._count(node)
        self.places.setdefault(path, self._place(node))
        kind, nullable = _unwrap(kind)
        if node.tag == _NULL:
            return None if nullable else self._nothing(node, kind, path)
        if isinstance(kind, types.StructType | types.DictType):
            return self._mapping(node, kind, path)
        if isinstance(kind, types.VarTupleType):
            return self._list(node, kind, path)
        if not isinstance(node, ScalarNode):
            fix = "give one value, in quotes if it starts with [ or {"
            raise self.error(node, f"{_label(path)} cannot be a list or a mapping", fix)
        return self._scalar(node, kind, _label(path))

    def _place(self, node: Node) -> Place:
        return Place(self._name, node.start_mark.line + 1)

    def _count(self, node: Node) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            problem = f"there are more than {MAX_VALUES:,} values, counting each use of an alias"
            raise self.error(node, problem, "use fewer aliases")

    def _limit(self, entries: int, path: KeyPath) -> None:
        if entries > MAX_ENTRIES:
            problem = f"{_label(path)} has more than {MAX_ENTRIES} entries"
            raise RulesError(self.places[path], problem, "cover several with one glob or list")

    def _nothing(self, node: Node, kind: types.Type, path: KeyPath) -> Any:
        """The value of a bare key: empty for a commented-out section, and otherwise an error."""
        if path in (("rules",), ("examples",)):
            return []
        if isinstance(kind, types.StructType | types.DictType) and "when" not in path:
            return {}
        fix = "give it one, or remove the key"
        raise RulesError(self.places[path], f"{_label(path)} has no value", fix)

    def _mapping(
        self, node: Node, kind: types.StructType | types.DictType, path: KeyPath
    ) -> RawSettings:
        if not isinstance(node, MappingNode):
            raise self.error(node, f"{_label(path)} must hold keys", _mapping_example(kind))
        if isinstance(kind, types.DictType) and kind.min_length and not node.value:
            raise self.error(node, f"{_label(path)} is empty", "add to it, or remove the key")
        settings: RawSettings = {}
        for key_node, value_node, merged in self._pairs(node, ()):
            key, value_kind = self._key(key_node, kind, path)
            if key not in settings:
                self.places[(*path, key)] = self._place(key_node)
                settings[key] = self.value(value_node, value_kind, (*path, key))
            elif not merged:
                first = self.places[(*path, key)].line
                problem = f"{quote(key)} is given twice, first on line {first}"
                raise self.error(key_node, problem, "join the two, or remove one")
        self._limit(len(settings), path)
        return settings

    def _pairs(self, node: Node, chain: tuple[Node, ...]) -> Iterator[tuple[Node, Node, bool]]:
        """A mapping's own keys and values, then those that it takes in with `<<`."""
        self._count(node)
        if not isinstance(node, MappingNode) or node in chain or len(chain) > 16:
            raise self.error(node, "`<<` cannot merge this", "give it an alias of another mapping")
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag == _MERGE):
            self._count(key)
            if key.tag != _MERGE:
                yield key, value, bool(chain)
                continue
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                yield from self._pairs(source, (*chain, node))

    def _key(
        self, node: Node, kind: types.StructType | types.DictType, path: KeyPath
    ) -> tuple[str, types.Type]:
        if not isinstance(node, ScalarNode):
            raise self.error(node, "a key cannot be a list or a mapping", "put it in quotes")
        if isinstance(kind, types.DictType):
            key_kind, _ = _unwrap(kind.key_type)
            return self._scalar(node, key_kind, f"a key of {_label(path)}"), kind.value_type
        fields = {field.encode_name: field.type for field in kind.fields}
        key = node.value.strip().lower()
        if key in fields:
            return key, fields[key]
        if kind.cls is Secret:  # The key may be a credential, so it is not quoted.
            raise self.error(node, f"unknown key in {_label(path)}", _mapping_example(kind))
        # `headers` is an example's key, but in a rule it is a slip for `header`.
        is_slip = f"{key}s" in fields or key.removesuffix("s") in fields
        valid_places = None if is_slip else _valid_places().get(key)
        fix = (
            f"it belongs {' or '.join(valid_places)}" if valid_places else did_you_mean(key, fields)
        )
        where = f" in {_label(path)}" if path else ""
        raise self.error(node, f"unknown key {quote(node.value)}{where}", fix)

    def _list(self, node: Node, kind: types.VarTupleType, path: KeyPath) -> list[Any]:
        items = node.value if isinstance(node, SequenceNode) else [node]
        if kind.min_length and not items:
            raise self.error(node, f"{_label(path)} is empty", "add to it, or remove the key")
        self._limit(len(items), path)
        return [self.value(item, kind.item_type, (*path, at)) for at, item in enumerate(items)]

    def _scalar(self, node: Node, kind: types.Type, label: str) -> Any:
        text = node.value
        try:
            if not str(node.tag).startswith("tag:yaml.org,2002:"):
                text = f"{node.tag} {text}".strip()
                raise ValueError("put quotes round a value that starts with !")
            return _convert(text, kind)
        except ValueError as error:
            raise self.error(node, f"{label} cannot be {quote(text)}", str(error)) from None


def _unwrap(kind: types.Type) -> tuple[types.Type, bool]:
    """The type without its description, and whether it may be null."""
    if isinstance(kind, types.Metadata):
        return _unwrap(kind.type)
    if isinstance(kind, types.UnionType):
        (other,) = (each for each in kind.types if not isinstance(each, types.NoneType))
        return _unwrap(other)[0], True
    return kind, False


def _convert(text: str, kind: types.Type) -> Any:
    """Converts a scalar to its type. Raises a ValueError whose text is the fix."""
    word = text.strip().lower()
    if isinstance(kind, types.LiteralType):
        choices = {str(choice): choice for choice in kind.values}
        if word not in choices:
            raise ValueError(did_you_mean(word, choices))
        return choices[word]
    if isinstance(kind, types.BoolType):
        if word not in _BOOLEANS:
            raise ValueError("use true or false")
        return _BOOLEANS[word]
    if isinstance(kind, types.IntType | types.FloatType):
        return _number(word, kind)
    assert isinstance(kind, types.StrType) and kind.max_length
    if not 0 < len(text) <= kind.max_length:
        raise ValueError(f"use from 1 to {kind.max_length} characters")
    if any("\ud800" <= char <= "\udfff" or char in "\0\b" for char in text):
        raise ValueError("use single quotes, where a backslash is only a backslash")
    return text


def _number(text: str, kind: types.IntType | types.FloatType) -> float:
    whole = isinstance(kind, types.IntType)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    assert kind.ge is not None and kind.le is not None
    if not kind.ge <= number <= kind.le or (whole and not number.is_integer()):
        what = "a whole number" if whole else "a number"
        raise ValueError(f"use {what} from {kind.ge:.10g} to {kind.le:.10g}, with no unit or comma")
    return int(number) if whole else number


def _label(path: KeyPath) -> str:
    return f"`{'.'.join(key for key in path if isinstance(key, str))}`"


def _mapping_example(kind: types.StructType | types.DictType) -> str:
    if isinstance(kind, types.StructType) and kind.cls is Secret:
        return "write `{env: NAME}` or `{file: PATH}`; a credential never goes in the rules"
    key = kind.fields[0].encode_name if isinstance(kind, types.StructType) else "key"
    return f"indent lines such as `{key}: ...` under it, with a space after each colon"


@functools.cache
def _valid_places() -> dict[str, list[str]]:
    """Where each key may stand, to explain one that is indented wrongly."""
    valid_places: dict[str, list[str]] = {}

    def visit(kind: types.Type, path: KeyPath) -> None:
        kind, _ = _unwrap(kind)
        if isinstance(kind, types.VarTupleType):
            visit(kind.item_type, path)
        elif isinstance(kind, types.DictType):
            visit(kind.value_type, (*path, "MODEL" if path == ("models",) else "NAME"))
        elif isinstance(kind, types.StructType):
            for field in kind.fields:
                home = f"under {_label(path)}" if path else "at the top level"
                valid_places.setdefault(field.encode_name, []).append(home)
                visit(field.type, (*path, field.encode_name))

    visit(_rules_type(), ())
    return valid_places
