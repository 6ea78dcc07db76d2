"""OpenAI's kinds of tool as Claude's, and the way back from a call to the client's own tool."""

import json
import re
from dataclasses import dataclass

import xxhash

from proxy import exact
from proxy.exact import Json, present
from proxy.server.dialects.conversation import ANTHROPIC_FORMAT, keep_marker
from proxy.server.dialects.fields import Fields

CUSTOM_INPUT = "input"
"""A custom tool takes free text and Claude's tools take an object, so the text is this field."""

WEB_SEARCH = "web_search"

_DEFINED_BY_ANTHROPIC = re.compile(r"(?:bash|text_editor|memory)_\d{8}")
"""Tools that the client runs, and that need no beta."""
_LOCATION_FIELDS = ("city", "region", "country", "timezone")
_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_OPENING = re.compile(rf'\s*\{{\s*"{CUSTOM_INPUT}"\s*:\s*"')
# The first half of a surrogate pair waits until we know what follows it.
_WHOLE_CHARACTERS = re.compile(
    r"""(?: [^"\\]++
          | \\[^u]
          | \\u(?!d[89ab])[0-9a-f]{4}
          | \\ud[89ab][0-9a-f]{2} (?: \\ud[c-f][0-9a-f]{2} | (?=[^\\]|\\[^u]) )
        )*+""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class ClientTool:
    name: str
    namespace: str | None = None
    custom: bool = False

    @property
    def upstream_name(self) -> str:
        name = f"{self.namespace}__{self.name}" if self.namespace else self.name
        if 0 < len(name) <= _LONGEST_NAME and not _NOT_IN_A_NAME.search(name):
            return name
        digest = xxhash.xxh32_hexdigest(exact.encode(name))
        return f"{_NOT_IN_A_NAME.sub('_', name)[: _LONGEST_NAME - len(digest) - 1]}_{digest}"

    def arguments(self, call: Fields, name: str = "arguments") -> Json:
        """The input of a call in the history."""
        if self.custom:
            return {CUSTOM_INPUT: call.need("input", str)}
        if isinstance(already_parsed := call.any(name), dict):
            return already_parsed
        text = call.get(name, str) or ""
        if (parsed := exact.decode_object(text.strip() or "{}")) is not None:
            return parsed
        # A call that was cut short stays in the history, where only an object is accepted.
        call.note_adapted("arguments")
        return {"invalid_json": text}


_HOSTED_SEARCH = ClientTool(WEB_SEARCH, namespace="")


class ToolTable:
    def __init__(self) -> None:
        self.left_out: list[str] = []
        self._definitions: dict[str, Json] = {}
        self._owners: dict[str, ClientTool] = {}
        self._first_of_namespace: dict[str | None, ClientTool] = {}

    @property
    def definitions(self) -> list[Json]:
        return list(self._definitions.values())

    def client_tool(self, upstream_name: str) -> ClientTool:
        return self._owners.get(upstream_name) or ClientTool(upstream_name)

    def add(self, tool: Fields, namespace: Fields | None = None) -> None:
        if tool.any("input_schema") is not None and tool.any("type") in (None, "custom"):
            tool.note_adapted(ANTHROPIC_FORMAT)
            self._add_callable(tool, "anthropic", namespace)
            return
        kind = tool.need("type", str)
        if kind in ("function", "custom"):
            self._add_callable(tool, kind, namespace)
        elif kind == "namespace" and namespace is None:
            for member in tool.children("tools"):
                self.add(member, tool)
        elif kind.startswith("web_search") and tool.any("external_web_access") is not False:
            self.add_web_search(tool)
        elif kind.startswith(("web_search", "tool_search")):
            # Claude's search is always live, and every tool is loaded from the start.
            self.left_out.append("web_search" if kind.startswith("web") else "tool_search")
        elif _DEFINED_BY_ANTHROPIC.fullmatch(kind):
            tool.note_adapted(ANTHROPIC_FORMAT)
            self._define(tool, ClientTool(tool.need("name", str)), tool.values)
        elif kind == "namespace" or tool.any("function") or tool.any("parameters"):
            raise tool.unsupported("type")
        else:
            self.left_out.append(kind)  # One that OpenAI hosts or defines.

    def add_function(self, function: Fields) -> None:
        self._add_callable(function, "function", None)

    def add_web_search(self, options: Fields) -> None:
        location = options.child("user_location")
        if location.any("approximate"):
            location = location.child("approximate")
        place = present(**{name: location.get(name, str) for name in _LOCATION_FIELDS})
        definition = present(
            type="web_search_20250305",
            name=WEB_SEARCH,
            allowed_domains=options.child("filters").get("allowed_domains", list) or None,
            user_location={"type": "approximate", **place} if place else None,
        )
        self._define(options, _HOSTED_SEARCH, definition)

    def drop_web_search(self) -> None:
        if self._owners.get(WEB_SEARCH) == _HOSTED_SEARCH:
            del self._owners[WEB_SEARCH], self._definitions[WEB_SEARCH]
            self.left_out.append(WEB_SEARCH)

    def _add_callable(self, tool: Fields, kind: str, namespace: Fields | None) -> None:
        spec = body_of(tool, kind)
        group = namespace.need("name", str) if namespace else None
        owner = ClientTool(spec.need("name", str), group, custom=kind == "custom")
        # A namespace's description is said once, on its first tool.
        introduction = None
        if namespace and self._first_of_namespace.setdefault(group, owner) == owner:
            introduction = namespace.get("description", str)
        description = "\n\n".join(filter(None, [introduction, spec.get("description", str)]))
        definition = present(
            name=owner.upstream_name,
            description=description or None,
            input_schema=_custom_schema(spec) if owner.custom else _function_schema(spec, kind),
            strict=spec.get("strict", bool) or None,
        )
        self._define(spec, owner, keep_marker(tool, definition))

    def _define(self, source: Fields, owner: ClientTool, definition: Json) -> None:
        name = owner.upstream_name
        if name != owner.name and not owner.namespace:
            source.note_adapted("tool_name")
        if (earlier := self._owners.setdefault(name, owner)) != owner:
            if _HOSTED_SEARCH not in (earlier, owner):
                raise source.refusal("name", f"clashes with another tool: both would be {name!r}")
            self.left_out.append(WEB_SEARCH)  # The client's own tool keeps the name.
            if owner == _HOSTED_SEARCH:
                return
            self._owners[name] = owner
        self._definitions[name] = definition


def body_of(holder: Fields, kind: str) -> Fields:
    """An object's fields, which Chat Completions nests under its type's name."""
    return holder.child(kind) if holder.any(kind) is not None else holder


def _function_schema(spec: Fields, kind: str) -> Json:
    name = "input_schema" if kind == "anthropic" else "parameters"
    schema = spec.get(name, dict) or {"type": "object", "properties": {}}
    return schema if "type" in schema else {"type": "object", **schema}


def _custom_schema(spec: Fields) -> Json:
    description = "The tool's whole input, as plain text."
    if (form := spec.child("format")).get("type", str) == "grammar":
        grammar = body_of(form, "grammar")
        syntax, definition = grammar.need("syntax", str), grammar.need("definition", str)
        description += f" It must match this {syntax} grammar:\n{definition}"
    return {
        "type": "object",
        "properties": {CUSTOM_INPUT: {"type": "string", "description": description}},
        "required": [CUSTOM_INPUT],
    }


class CustomInput:
    """Takes a custom tool's free text out of `{"input": "..."}` while that is still arriving."""

    def __init__(self) -> None:
        self._unread = ""
        self._inside = False
        self._given = 0

    def feed(self, piece: str) -> str:
        self._unread += piece
        if not self._inside:
            if not (opening := _OPENING.match(self._unread)):
                return ""
            self._inside, self._unread = True, self._unread[opening.end() :]
        ready = found.end() if (found := _WHOLE_CHARACTERS.match(self._unread)) else 0
        text: str = json.loads(f'"{self._unread[:ready]}"', strict=False)
        self._unread = self._unread[ready:]
        self._given += len(text)
        return text

    def rest(self, arguments: Json) -> str:
        """What `feed` has not given. Input of another shape goes whole, for the tool to refuse."""
        text = arguments.get(CUSTOM_INPUT)
        return (text if isinstance(text, str) else exact.encode(arguments).decode())[self._given :]
