"""Decides which of a request's schemas Claude enforces, within its limits for one request."""

from enum import IntEnum

from proxy.exact import Json
from proxy.server.dialects import schemas

_MOST_STRICT_TOOLS = 20
_MOST_OPTIONAL_PROPERTIES = 24
_MOST_UNION_PROPERTIES = 16


class Caution(IntEnum):
    """How much is given up. Not all limits are published, so a refusal leads to the next step."""

    PUBLISHED_LIMITS = 0
    PLAIN_SCHEMAS = 1
    """Only standard keywords in any schema, and closed objects in those that are enforced."""
    NOTHING_ENFORCED = 2


class Enforcement:
    """Takes schemas in order, so that a tool added later changes none before it."""

    def __init__(self, caution: Caution, adapted: list[str], *, standard_only: bool) -> None:
        self._caution = caution
        self._adapted = adapted
        self._standard_only = standard_only or caution >= Caution.PLAIN_SCHEMAS
        self._strict_tools = self._optional = self._unions = 0

    def output_schema(self, schema: Json) -> Json | None:
        """The schema to enforce on the answer, or None if it has to be asked for in words."""
        enforced = self._admit(schema)
        if enforced != schema:
            self._adapted.append(
                "json_schema" if enforced is not None else "json_schema_unenforced"
            )
        return enforced

    def tool(self, definition: Json) -> Json:
        if "input_schema" not in definition:
            return definition
        schema, fitted = schemas.as_tool_input(definition["input_schema"]), dict(definition)
        if self._caution >= Caution.PLAIN_SCHEMAS:
            schema = schemas.with_standard_keywords(schema)
        if definition.get("strict"):
            if self._strict_tools < _MOST_STRICT_TOOLS and (enforced := self._admit(schema)):
                schema = enforced
                self._strict_tools += 1
            else:
                del fitted["strict"]
                self._adapted.append("strict")
        if schema != definition["input_schema"]:
            self._adapted.append("tool_schema")
        return fitted | {"input_schema": schema}

    def _admit(self, schema: Json) -> Json | None:
        standard = schemas.with_standard_keywords(schema) if self._standard_only else schema
        enforced = schemas.enforceable(standard)
        # An open object alone is left for upstream to judge: conversations may rest on its bytes.
        if enforced is not None and (enforced != schema or self._caution >= Caution.PLAIN_SCHEMAS):
            enforced = schemas.closed(enforced)
        if enforced is None or self._caution >= Caution.NOTHING_ENFORCED:
            return None
        optional, unions = schemas.count_optional_and_unions(enforced)
        optional, unions = optional + self._optional, unions + self._unions
        if optional > _MOST_OPTIONAL_PROPERTIES or unions > _MOST_UNION_PROPERTIES:
            return None
        self._optional, self._unions = optional, unions
        return enforced
