"""Conversations that the provider holds, so that a client can send only the new messages."""

from dataclasses import dataclass, replace

from cachetools import TTLCache
from msgspec import structs

from proxy.http import Clock
from proxy.simulator.request import Body, Conversation, Message, ParsedRequest
from proxy.simulator.wire import Refusal, compact, field

_LIFETIME_SECONDS = 300
_MAX_THREADS = 10_000
_FIXED_FIELDS = (
    "tool_choice",
    "thinking",
    "output_config",
    "context_management",
    "mcp_servers",
    "cache_control",
)


@dataclass(frozen=True, slots=True)
class _Thread:
    fingerprint: dict[str, str]
    body: Body
    conversation: Conversation


def _fingerprint(request: ParsedRequest) -> dict[str, str]:
    container = request.params.get("container")
    parts = {
        "model": request.spec.id,
        **{name: request.params.get(name) for name in _FIXED_FIELDS},
        "container.skills": container.get("skills") if isinstance(container, dict) else None,
        "anthropic-beta": sorted(request.betas),
        "fallbacks": "fallbacks" in request.params,
    }
    return {name: compact(value, sort_keys=True) for name, value in parts.items()}


def _unmarked(message: Message) -> Message:
    if not any(block.markers for block in message.blocks):
        return message
    blocks = tuple(structs.replace(block, markers=()) for block in message.blocks)
    return structs.replace(message, blocks=blocks)


class Threads:
    def __init__(self, clock: Clock) -> None:
        self._held = TTLCache[tuple[str, str], _Thread](_MAX_THREADS, _LIFETIME_SECONDS, clock)

    def resolve(self, request: ParsedRequest, owner: str) -> ParsedRequest:
        """The request with its stored history put back, if it continues a thread."""
        thread = request.params.get("thread")
        if thread is None or thread.get("type") == "create":
            return request
        if thread.get("type") != "continue":
            raise Refusal("thread.type: Input should be 'create' or 'continue'")
        previous = field(thread, "previous_message_id", str, "thread.", required=True)
        if request.system or request.tools:
            raise Refusal("thread: `system` and `tools` cannot be sent when continuing a thread")
        held = self._held.get((owner, previous))
        if held is None:
            raise Refusal(f"No thread can be continued from {previous}", 404, "thread_not_found")
        for name, value in _fingerprint(request).items():
            if held.fingerprint[name] != value:
                message = f"thread: `{name}` must not change within a thread"
                raise Refusal(message, code="thread_fingerprint_mismatch")
        raw = [*held.body.messages, *request.body.messages]
        messages = held.conversation.messages + request.conversation.messages
        return replace(
            request,
            body=replace(held.body, params=request.params, messages=raw),
            conversation=replace(held.conversation, messages=messages),
        )

    def hold(
        self, request: ParsedRequest, owner: str, reply_id: str, raw_reply: bytes, reply: Message
    ) -> None:
        """Move the thread on to this reply. The one before it cannot be continued again."""
        if request.option("thread", "type") == "continue":
            self._held.pop((owner, request.option("thread", "previous_message_id")), None)
        messages = [*map(_unmarked, request.conversation.messages), reply]
        self._held[owner, reply_id] = _Thread(
            _fingerprint(request),
            replace(request.body, messages=[*request.body.messages, raw_reply]),
            replace(request.conversation, messages=messages),
        )
