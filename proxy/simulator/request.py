"""Reads a request body. A message that was seen before costs one hash and one look-up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, overload

import msgspec
from lru import LRU
from propcache import cached_property
from xxhash import xxh3_128_intdigest

from proxy.http import Headers
from proxy.simulator.blocks import Block, BlockReader, digest, objects
from proxy.simulator.models import Model
from proxy.simulator.wire import Json, Refusal, decode, encode, field

RawJson = bytes | msgspec.Raw
T = TypeVar("T")

_FIELD_TYPES = {
    "model": str,
    "max_tokens": int,
    "stream": bool,
    "thinking": dict,
    "tool_choice": dict,
    "output_config": dict,
    "context_management": dict,
    "thread": dict,
    "metadata": dict,
    "stop_sequences": list,
    "safeguards": list,
    "speed": str,
    "inference_geo": str,
}
_OTHER_FIELDS = (
    *("billing_policy", "cache_control", "compaction", "container", "diagnostics", "fallbacks"),
    *("fallback_credit_token", "mcp_servers", "resumption", "service_tier"),
    *("server_timeout_minutes", "temperature", "top_k", "top_p"),
)
_ATTRIBUTION = "x-anthropic-billing-header:"


class Message(msgspec.Struct, frozen=True, gc=False):
    role: str
    blocks: tuple[Block, ...]
    calls: tuple[str, ...]
    """The IDs of its `tool_use` blocks."""
    results: tuple[str, ...]
    """The IDs that its `tool_result` blocks answer."""
    leading_results: int
    """How many of those come ahead of any other block."""
    has_other_content: bool
    effort: str | None


class LazyMessages(Sequence[Json]):
    """Decodes only the messages that are asked for."""

    def __init__(self, raw: Sequence[RawJson]) -> None:
        self._raw = raw

    def __len__(self) -> int:
        return len(self._raw)

    @overload
    def __getitem__(self, index: int) -> Json: ...
    @overload
    def __getitem__(self, index: slice) -> list[Json]: ...
    def __getitem__(self, index: int | slice) -> Json | list[Json]:
        if isinstance(index, slice):
            return [decode(raw) for raw in self._raw[index]]
        message: Json = decode(self._raw[index])
        return message


@dataclass(frozen=True)
class Body:
    """A request body cut into its large parts, which are still undecoded, and the rest."""

    params: Json
    messages: Sequence[RawJson]
    system: RawJson = b"null"
    tools: RawJson = b"null"


@dataclass(frozen=True)
class Conversation:
    tools: tuple[Block, ...]
    system: tuple[Block, ...]
    messages: list[Message]


@dataclass(frozen=True)
class ParsedRequest:
    """What a responder is given. A request that continues a thread has the whole history."""

    headers: Headers
    body: Body
    conversation: Conversation
    spec: Model

    @property
    def params(self) -> Json:
        """Every top-level field but `messages`, `system` and `tools`."""
        return self.body.params

    @property
    def model(self) -> str:
        return str(self.params["model"])

    @property
    def messages(self) -> Sequence[Json]:
        return LazyMessages(self.body.messages)

    @cached_property
    def system(self) -> str | list[Json]:
        return decode(self.body.system) or []

    @cached_property
    def tools(self) -> list[Json]:
        return decode(self.body.tools) or []

    @cached_property
    def betas(self) -> frozenset[str]:
        names = ",".join(self.headers.getall("anthropic-beta", ())).split(",")
        return frozenset(name.strip() for name in names) - {""}

    def option(self, name: str, member: str) -> Any:
        """A member of a top-level object such as `thinking`, or None."""
        return (self.params.get(name) or {}).get(member)

    @property
    def thinking_type(self) -> str:
        default = "adaptive" if self.spec.thinks_by_default else "disabled"
        return self.option("thinking", "type") or default

    @property
    def effort(self) -> str | None:
        return self.option("output_config", "effort") or self.spec.default_effort

    @property
    def forces_tool(self) -> bool:
        return self.option("tool_choice", "type") in ("any", "tool")

    @property
    def is_fast(self) -> bool:
        return self.params.get("speed") == "fast" and self.spec.fast_mode == "yes"


class RequestReader:
    def __init__(self, blocks: BlockReader, extra_fields: Iterable[str]) -> None:
        self._blocks = blocks
        self._param_names = tuple(dict.fromkeys((*_FIELD_TYPES, *_OTHER_FIELDS, *extra_fields)))
        null = msgspec.Raw(b"null")
        fields: list[Any] = [
            ("messages", list[msgspec.Raw]),
            ("system", msgspec.Raw, null),
            ("tools", msgspec.Raw, null),
            *((name, Any, None) for name in self._param_names),
        ]
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
            msgspec.defstruct("Envelope", fields, forbid_unknown_fields=True)
        )
        self._messages, self._systems, self._toolsets = _memos(blocks.ratio)

    def split(self, raw: bytes) -> Body:
        try:
            parts = self._decoder.decode(raw)
        except (ValueError, RecursionError):
            body = self._split_slowly(raw)
        else:
            values = ((name, getattr(parts, name)) for name in self._param_names)
            params = {name: value for name, value in values if value is not None}
            body = Body(params, parts.messages, parts.system, parts.tools)
        for name, kind in _FIELD_TYPES.items():
            field(body.params, name, kind, required=name == "model")
        return body

    def _split_slowly(self, raw: bytes) -> Body:
        """Accepts lone surrogates, and explains whatever else the fast decoder turned down."""
        try:
            whole = decode(raw)
        except (ValueError, RecursionError) as error:
            raise Refusal(f"The request body is not valid JSON: {error}") from None
        if not isinstance(whole, dict):
            raise Refusal("The request body must be a JSON object")
        messages = [encode(item) for item in field(whole, "messages", list, required=True)]
        del whole["messages"]
        system, tools = encode(whole.pop("system", None)), encode(whole.pop("tools", None))
        for name in whole:
            if name not in self._param_names:
                raise Refusal(f"{name}: Extra inputs are not permitted")
        return Body({k: v for k, v in whole.items() if v is not None}, messages, system, tools)

    def conversation(self, body: Body) -> Conversation:
        known = self._messages.get
        return Conversation(
            _memoised(self._toolsets, body.tools, self._read_tools, "tools"),
            _memoised(self._systems, body.system, self._read_system, "system"),
            [
                known(xxh3_128_intdigest(raw)) or self.message(raw, index)
                for index, raw in enumerate(body.messages)
            ],
        )

    def message(self, raw: RawJson, index: int) -> Message:
        return _memoised(self._messages, raw, self._read_message, f"messages.{index}")

    def _read_tools(self, value: object, path: str) -> tuple[Block, ...]:
        listed = field({path: value}, path, list) or []
        tools = tuple(self._blocks.tool(*located) for located in objects(listed, path))
        names = [tool.name for tool in tools if tool.name]
        if len(set(names)) < len(names):
            raise Refusal("tools: Tool names must be unique.")
        return tools

    def _read_system(self, value: Any, path: str) -> tuple[Block, ...]:
        if not value:
            return ()
        blocks = self._blocks.content(value, "instructions", path)
        if any(block.type != "text" for block in blocks):
            raise Refusal("system: Input should be a string or a list of text blocks")
        first = value if isinstance(value, str) else value[0]["text"]
        return tuple(blocks[1:] if first.startswith(_ATTRIBUTION) else blocks)

    def _read_message(self, value: object, path: str) -> Message:
        message = field({path: value}, path, dict, required=True)
        role, content = message.get("role"), message.get("content")
        if role not in ("user", "assistant", "system"):
            raise Refusal(f"{path}.role: Input should be 'user', 'assistant' or 'system'")
        blocks = self._blocks.content(content, role, f"{path}.content")
        items = content if isinstance(content, list) else [{"type": "text"}]
        calls = tuple(item["id"] for item in items if item["type"] == "tool_use")
        results = tuple(item["tool_use_id"] for item in items if item["type"] == "tool_result")
        if (calls and role != "assistant") or (results and role != "user"):
            raise Refusal(f"{path}: `tool_use` is for the assistant, `tool_result` for the user")
        others = [index for index, item in enumerate(items) if item["type"] != "tool_result"]
        config = field(message, "output_config", dict, f"{path}.") or {}
        effort = field(config, "effort", str, f"{path}.output_config.")
        if effort:
            blocks.insert(0, Block("effort", digest(effort), digest(effort), 0, markable=False))
        leading = others[0] if others else len(items)
        return Message(role, tuple(blocks), calls, results, leading, bool(others), effort)


@cache
def _memos(
    ratio: float,
) -> "tuple[LRU[int, Message], LRU[int, tuple[Block, ...]], LRU[int, tuple[Block, ...]]]":
    """Messages, system prompts and sets of tools, for all simulators that count tokens alike."""
    return LRU(200_000), LRU(2_000), LRU(2_000)


def _memoised(memo: "LRU[int, T]", raw: RawJson, read: Callable[[Any, str], T], path: str) -> T:
    key = xxh3_128_intdigest(raw)
    found = memo.get(key)
    if found is None:
        try:
            found = memo[key] = read(decode(raw), path)
        except (ValueError, RecursionError) as error:
            raise Refusal(f"{path}: not valid JSON: {error}") from None
    return found
