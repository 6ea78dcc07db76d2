"""Rewrites a JSON Schema into one that Claude accepts. What is taken out is said in words.

A schema that Claude accepts as it is comes back equal, with its keys in the same order.
"""

import re
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from proxy import exact
from proxy.exact import Json, present

_UNIONS = ("anyOf", "oneOf", "allOf")
_HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
)
_HOLD_LISTED_SCHEMAS = frozenset({*_UNIONS, "prefixItems"})
_HOLD_ONE_SCHEMA = frozenset(
    {"items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
)
_NEVER_ENFORCED = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "maxItems", "uniqueItems", "additionalItems", "unevaluatedItems"}
    | {"contains", "minContains", "maxContains", "not", "if", "then", "else"}
    | {"minProperties", "maxProperties", "propertyNames", "unevaluatedProperties"}
    | {"dependencies", "dependentRequired", "dependentSchemas"}
)
_STANDARD = (
    _HOLD_NAMED_SCHEMAS
    | _HOLD_LISTED_SCHEMAS
    | _HOLD_ONE_SCHEMA
    | _NEVER_ENFORCED
    | {"type", "enum", "const", "required", "minItems", "format", "pattern", "$ref"}
    | {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"$schema", "$id", "$anchor", "$comment", "contentEncoding", "contentMediaType"}
)
_ENFORCED_FORMATS = (
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
)
_GIVE_A_TYPE = frozenset({"type", "enum", "const", "$ref", "anyOf", "allOf"})
# Escapes and character classes are matched whole, so that nothing inside one is misread.
_REGEX_PART = re.compile(r"(\\[1-9bBk]|\(\?<?[=!])|\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)


class _UnenforceableError(Exception):
    """Enforcing the schema would forbid values that it allows."""


def as_tool_input(schema: Json) -> Json:
    """A schema with a plain object at its top, which has the properties of any union there."""
    unions = {name: schema[name] for name in _UNIONS if name in schema}
    if not unions:
        return schema | {"type": "object"}
    flat = _described(schema, unions) | {"type": "object"}
    flat |= _object_fields(schema, schema, seen=set())
    if not any(_points_into_a_union(node) for node in _subschemas(flat)):
        return flat
    kept = {
        f"{name}_{index}": branch
        for name in unions
        for index, branch in enumerate(_listed(schema, name))
    }
    return _rewritten(flat | {"$defs": _named(flat, "$defs") | kept}, _pointing_at_definitions)


def with_standard_keywords(schema: Json) -> Json:
    """A schema with only what JSON Schema 2020-12 defines."""

    def standard(node: Json) -> Json:
        return _described(node, {k: v for k, v in node.items() if not _is_standard(k, v)})

    return _rewritten(schema, standard)


def enforceable(schema: Json) -> Json | None:
    """The schema as a strict tool or an output format can have it, or None if neither can."""
    try:
        reduced = _rewritten(schema, _enforceable_node)
        _check_references(reduced)
    except _UnenforceableError:
        return None
    return reduced


def closed(schema: Json) -> Json | None:
    """An enforceable schema whose objects take no other keys, or None if any value is free."""
    try:
        return _rewritten(schema, _closed_node)
    except _UnenforceableError:
        return None


def count_optional_and_unions(schema: Json) -> tuple[int, int]:
    """How many properties of an enforceable schema are optional, and how many have a union type."""
    optional = unions = 0
    for node in _subschemas(schema):
        properties = _named(node, "properties")
        optional += len(properties.keys() - map(str, _listed(node, "required")))
        unions += sum("anyOf" in p or bool(_listed(p, "type")) for p in properties.values())
    return optional, unions


def _subschemas(schema: Json) -> Iterator[Json]:
    """The schema, and every schema in it at any depth."""
    waiting = [schema]
    while waiting:
        yield (node := waiting.pop())
        waiting += _children(node)


def _children(node: Json) -> list[Json]:
    found: list[object] = []
    for keyword, value in node.items():
        if keyword in _HOLD_NAMED_SCHEMAS:
            found += _named(node, keyword).values()
        elif keyword in _HOLD_LISTED_SCHEMAS:
            found += _listed(node, keyword)
        elif keyword in _HOLD_ONE_SCHEMA:
            found.append(value)
    return [child for child in found if isinstance(child, dict)]


def _named(node: Json, keyword: str) -> Json:
    return value if isinstance(value := node.get(keyword), dict) else {}


def _listed(node: Json, keyword: str) -> list[Any]:
    return value if isinstance(value := node.get(keyword), list) else []


def _rewritten(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to each schema in it, outermost first."""

    def inner(value: object) -> object:
        return _rewritten(value, change) if isinstance(value, dict) else value

    node = dict(change(schema))
    for keyword, value in node.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            node[keyword] = {name: inner(each) for name, each in value.items()}
        elif keyword in _HOLD_LISTED_SCHEMAS and isinstance(value, list):
            node[keyword] = list(map(inner, value))
        elif keyword in _HOLD_ONE_SCHEMA:
            node[keyword] = inner(value)
    return node


def _described(node: Json, removed: Json) -> Json:
    """The node with these keywords moved to the end of its description."""
    if not removed:
        return node
    kept = {keyword: value for keyword, value in node.items() if keyword not in removed}
    words = f"Must also match this JSON Schema: {exact.encode(removed).decode()}"
    earlier = kept.get("description")
    has_earlier = isinstance(earlier, str) and earlier
    return kept | {"description": f"{earlier}\n\n{words}" if has_earlier else words}


def _is_standard(keyword: str, value: object) -> bool:
    """Also false for the forms that only older drafts have."""
    if keyword in ("exclusiveMinimum", "exclusiveMaximum", "required"):
        return not isinstance(value, bool)
    return keyword in _STANDARD and not (keyword == "items" and isinstance(value, list))


def _enforceable_node(node: Json) -> Json:
    if "oneOf" in node and "anyOf" not in node:
        node = {"anyOf" if name == "oneOf" else name: value for name, value in node.items()}
    node = _described(node, {k: v for k, v in node.items() if not _is_enforced(k, v)})
    if not _has_a_grammar(node):
        raise _UnenforceableError
    return node


def _is_enforced(keyword: str, value: Any) -> bool:
    match keyword:
        case "minItems":
            return value in (0, 1)
        case "format":
            return value in _ENFORCED_FORMATS
        case "pattern":
            return isinstance(value, str) and not any(_REGEX_PART.findall(value))
        case "const":
            return not isinstance(value, dict | list)
        case "enum":
            return isinstance(value, list) and all(_is_enforced("const", each) for each in value)
    return keyword not in _NEVER_ENFORCED


def _has_a_grammar(node: Json) -> bool:
    """False for free keys, tuples, and the combinations that Claude refuses."""
    parts = _listed(node, "allOf")
    members = [*_named(node, "properties").values(), *_listed(node, "anyOf"), *parts]
    return (
        not {"oneOf", "patternProperties", "prefixItems"} & node.keys()
        and node.get("additionalProperties", False) is False
        and all(isinstance(member, dict) for member in [*members, node.get("items", {})])
        and not ("anyOf" in node and {"type", "properties"} & node.keys())
        and not (len(parts) > 1 and any({"$ref", *_UNIONS} & part.keys() for part in parts))
    )


def _closed_node(node: Json) -> Json:
    is_object = "object" in (_listed(node, "type") or [node.get("type")])
    lists_its_keys = bool({"properties", "additionalProperties", "$ref", "allOf"} & node.keys())
    # Closing one of several objects would forbid the properties of the others.
    objects = [part for part in (node, *_listed(node, "allOf")) if "properties" in part]
    has_an_open_part = len(objects) > 1 and any("additionalProperties" not in o for o in objects)
    if not _GIVE_A_TYPE & node.keys() or (is_object and not lists_its_keys) or has_an_open_part:
        raise _UnenforceableError
    return node | {"additionalProperties": False} if "properties" in node else node


def _check_references(schema: Json) -> None:
    leads_to = {}
    for node in _subschemas(schema):
        targets = _children(node)
        if "$ref" in node:
            if (target := _resolve(schema, node["$ref"])) is None:
                raise _UnenforceableError
            targets.append(target)
        leads_to[id(node)] = [id(target) for target in targets]
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        raise _UnenforceableError from None


def _resolve(root: Json, reference: object) -> Json | None:
    """The part of `root` that a local `$ref` names."""
    start, *steps = unquote(str(reference)).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        try:
            key = step.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return found if isinstance(found, dict) else None


def _object_fields(node: object, root: Json, seen: set[int]) -> Json:
    """The `properties` that a value may have under any branch, and those `required` by all."""
    if not isinstance(node, dict) or id(node) in seen:
        return {}
    seen.add(id(node))
    own = {"properties": _named(node, "properties"), "required": _listed(node, "required")}
    always = [_resolve(root, node.get("$ref")), *_listed(node, "allOf")]
    parts = [own, *(_object_fields(part, root, seen) for part in always)]
    for keyword in ("anyOf", "oneOf"):
        branches = [_object_fields(branch, root, seen) for branch in _listed(node, keyword)]
        parts.append(_merged(branches, "anyOf"))
    return _merged(parts, "allOf")


def _merged(parts: list[Json], keyword: str) -> Json:
    forms: dict[str, dict[bytes, object]] = {}
    for part in parts:
        for name, form in _named(part, "properties").items():
            forms.setdefault(name, {})[exact.encode(form)] = form
    properties = {
        name: {keyword: list(each.values())} if len(each) > 1 else next(iter(each.values()))
        for name, each in forms.items()
    }
    lists = [[n for n in _listed(part, "required") if isinstance(n, str)] for part in parts]
    required = list(dict.fromkeys(name for names in lists for name in names))
    if keyword == "anyOf" and lists:
        shared = set(required).intersection(*lists)
        required = [name for name in required if name in shared]
    return present(properties=properties, required=required or None)


def _points_into_a_union(node: Json) -> bool:
    return str(node.get("$ref")).startswith(tuple(f"#/{name}/" for name in _UNIONS))


def _pointing_at_definitions(node: Json) -> Json:
    if not _points_into_a_union(node):
        return node
    return node | {"$ref": "#/$defs/" + node["$ref"][2:].replace("/", "_", 1)}
