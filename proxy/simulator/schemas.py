"""Refuses the JSON Schemas that the API does not take, in tools and in output formats."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

import msgspec

from proxy.simulator.wire import Json, Refusal

_MOST_STRICT_TOOLS, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16
_NOTES = (
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$id", "$anchor", "$comment", "contentEncoding", "contentMediaType"),
)
_COMPILED = (
    *("type", "enum", "const", "anyOf", "allOf", "$ref", "$defs", "definitions", "properties"),
    *("required", "additionalProperties", "items", "minItems", "format", "pattern"),
)
_NOT_COMPILED = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"),
    *("maxLength", "maxItems", "uniqueItems", "contains", "prefixItems", "minProperties"),
    *("maxProperties", "patternProperties", "propertyNames", "dependentRequired", "oneOf"),
    *("dependentSchemas", "not", "if", "then", "else"),
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "uuid")
_LITERAL = re.compile(r"\\[^1-9bB]|\[(?:\\.|[^\]\\])*\]")
_BEYOND_A_GRAMMAR = re.compile(r"\(\?<?[=!]|\\[1-9bB]")


class Grammar(msgspec.Struct, frozen=True, gc=False):
    """What an enforced schema adds to a request's totals."""

    optional: int
    unions: int
    unknown_keyword: str | None


def read_tool_schema(tool: Json, path: str) -> Grammar | None:
    """None unless the tool is strict."""
    schema = tool.get("input_schema")
    if isinstance(schema, dict) and {"anyOf", "oneOf", "allOf"} & schema.keys():
        problem = "input_schema does not support oneOf, allOf, or anyOf at the top level"
        raise Refusal(f"{path}input_schema: {problem}")
    return read_grammar(schema, f"{path}input_schema") if tool.get("strict") else None


def read_grammar(schema: object, path: str) -> Grammar:
    optional = unions = 0
    unknown = None
    leads_to: dict[str, list[str]] = {}
    for place, node in _nodes(schema, "#"):
        if problem := _problem(node):
            raise Refusal(f"{path}: {problem}, at {place}")
        unknown = unknown or next((name for name in node if name not in _NOTES + _COMPILED), None)
        for name, member in _members(node, "properties"):
            optional += name not in (node.get("required") or ())
            unions += "anyOf" in member or isinstance(member.get("type"), list)
        leads_to[place] = [inner for inner, _ in _children(node, place)]
        if "$ref" in node:
            leads_to[place].append(unquote(str(node["$ref"])))
    if lost := {each for places in leads_to.values() for each in places} - leads_to.keys():
        raise Refusal(f"{path}: the schema has no definition for {min(lost)}")
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        raise Refusal(f"{path}: recursive schemas are not supported") from None
    return Grammar(optional, unions, unknown)


def check_totals(tools: list[Grammar], output: Grammar | None, *, standard_only: bool) -> None:
    if len(tools) > _MOST_STRICT_TOOLS:
        raise Refusal(f"Too many strict tools ({len(tools)}). The maximum is {_MOST_STRICT_TOOLS}.")
    grammars = [*tools, output] if output else tools
    if sum(grammar.optional for grammar in grammars) > _MOST_OPTIONAL:
        raise Refusal(f"Schemas contain too many optional parameters (limit: {_MOST_OPTIONAL})")
    if sum(grammar.unions for grammar in grammars) > _MOST_UNIONS:
        raise Refusal(f"Schemas contain too many union types (limit: {_MOST_UNIONS})")
    for grammar in grammars:
        if standard_only and grammar.unknown_keyword:
            raise Refusal(f"The schema keyword '{grammar.unknown_keyword}' is not supported")


def _problem(node: Json) -> str | None:
    literals = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
    refused = {name: name in node for name in _NOT_COMPILED} | {
        "additionalProperties": node.get("additionalProperties", False) is not False,
        "minItems": node.get("minItems", 0) not in (0, 1),
        "format": node.get("format", "uri") not in (*_FORMATS, "ipv4", "ipv6"),
        "pattern": bool(_BEYOND_A_GRAMMAR.search(_LITERAL.sub("", str(node.get("pattern"))))),
        "enum": any(isinstance(value, dict | list) for value in literals),
        "anyOf": "anyOf" in node and ("type" in node or "properties" in node),
        "required": not isinstance(node.get("required", []), list),
    }
    return next((f"'{name}' is not supported" for name, found in refused.items() if found), None)


def _members(node: Json, keyword: str) -> list[tuple[Any, Json]]:
    held = node.get(keyword)
    pairs = (
        held.items() if isinstance(held, dict) else enumerate(held) if type(held) is list else ()
    )
    return [(key, member) for key, member in pairs if isinstance(member, dict)]


def _children(node: Json, place: str) -> Iterator[tuple[str, Json]]:
    if isinstance(node.get("items"), dict):
        yield f"{place}/items", node["items"]
    for keyword in ("properties", "$defs", "definitions", "anyOf", "allOf"):
        for key, member in _members(node, keyword):
            yield f"{place}/{keyword}/{str(key).replace('~', '~0').replace('/', '~1')}", member


def _nodes(node: object, place: str) -> Iterator[tuple[str, Json]]:
    if isinstance(node, dict):
        yield place, node
        for inner, child in _children(node, place):
            yield from _nodes(child, inner)
