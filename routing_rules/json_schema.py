"""The JSON Schema that editors use to complete and check a rules file."""

from typing import Any

import msgspec

from routing_rules.schema import Rules

_Schema = dict[str, Any]


def json_schema() -> _Schema:
    """The schema of a file, which unlike the finished rules may leave anything out."""
    definitions = msgspec.json.schema(Rules)["$defs"]
    for name, definition in definitions.items():
        definition.pop("required", None)
        definition["properties"] = {
            key: _as_written(value) for key, value in definition["properties"].items()
        }
        if name not in ("Rules", "Rule", "When"):
            definition["type"] = ["object", "null"]  # all of its lines may be commented out
    definitions["Rule"]["oneOf"] = [
        {"required": [key], "properties": {key: {"type": "string"}}} for key in ("tier", "min_tier")
    ]
    root = definitions.pop("Rules")
    root["properties"]["rules"]["anyOf"].append({"type": "null"})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "tokenthrift rules, version 1",
        "$defs": definitions,
    }


def _as_written(schema: _Schema) -> _Schema:
    # What a key defaults to depends on the file's parent.
    schema = {key: value for key, value in schema.items() if key != "default"}
    if schema.get("type") == "array":
        about = {"description": schema.pop("description")} if "description" in schema else {}
        return {**about, "anyOf": [schema["items"], schema]}
    if schema.get("type") == "object":
        schema["additionalProperties"] = _as_written(schema["additionalProperties"])
        if "minProperties" not in schema:
            schema["type"] = ["object", "null"]
        # Editors offer keys that are listed as properties, but not those in `propertyNames`.
        if keys := schema.get("propertyNames", {}).get("enum"):
            schema["properties"] = dict.fromkeys(keys, schema["additionalProperties"])
    return schema
