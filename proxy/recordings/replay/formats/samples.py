"""The two formats that hold a whole session on each line.

In a conversation, request `k` is the first `2k + 1` messages. A timing trace has sizes and times
with no text, and is played as filler.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from proxy.jsonl import Skip, parse_lines
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.usage import (
    RecordedUsage,
    Seconds,
    Tokens,
    client_caching,
    usage_of,
)
from proxy.recordings.replay.recording import (
    ASSUMED_GAP_SECONDS,
    MAX_TOKENS,
    PROJECT_HEADER,
    SESSION_HEADER,
    Answer,
    Exchange,
    Message,
    Prompt,
    Recording,
)

_CODING_AGENT = "You are a coding agent.\n"
MANIFEST = "manifest.jsonl"

ASSUMED_SYSTEM_TOKENS = 16_000
"""The part of a prompt that outlives a compaction, where the trace does not give it."""
_SHARED_PREFIX_STEP = 64
_FRAMING_TOKENS = {"user": 6, "tool_result": 18}
"""What one more answer and turn are billed, apart from their filler."""


class _Message(Struct):
    role: Literal["user", "assistant"]
    content: blocks.Content


class _Conversation(Struct):
    id: str
    messages: list[_Message]
    source: str = "conversations"
    model: str = ""
    system: blocks.Content | None = None
    tools: list[Raw] | None = None
    times: list[Seconds] | None = None
    usage: list[RecordedUsage | None] | None = None

    def __post_init__(self) -> None:
        requests = len(self.messages) // 2
        if not requests:
            raise ValueError("`messages` needs a user message and its answer")
        for index, message in enumerate(self.messages):
            if message.role != ("user", "assistant")[index % 2]:
                raise ValueError(f"roles do not alternate from `user` at `messages[{index}]`")
        for name, values in (("times", self.times), ("usage", self.usage)):
            if values and len(values) < requests:
                raise ValueError(f"`{name}` has {len(values)} entries for {requests} requests")
        if any(later < earlier for earlier, later in pairwise(self.times or ())):
            raise ValueError("`times` go backwards")


class _ManifestEntry(Struct):
    id: str = ""
    unrecorded_prefix_tokens: Tokens | None = None


def read_conversations(path: Path, skip: Skip) -> Iterator[tuple[int, Recording]]:
    parse = partial(_parse_conversation, _prefixes_near(path, skip))
    return parse_lines(path, parse, skip)


def _prefixes_near(path: Path, skip: Skip) -> dict[str, int]:
    folders = path.absolute().parents[:2]
    manifests = [folder / MANIFEST for folder in folders if (folder / MANIFEST).is_file()]
    decode = msgspec.json.Decoder(_ManifestEntry).decode
    return {
        entry.id: entry.unrecorded_prefix_tokens
        for manifest in reversed(manifests)
        for _, entry in parse_lines(manifest, decode, skip)
        if entry.unrecorded_prefix_tokens is not None
    }


def _parse_conversation(prefixes: Mapping[str, int], line: bytes) -> Recording:
    conversation = msgspec.json.decode(line, type=_Conversation, strict=False)
    messages = [
        Message(message.role, blocks.without_thinking(blocks.as_blocks(message.content)))
        for message in conversation.messages
    ]
    requests = len(messages) // 2
    times = conversation.times or [index * ASSUMED_GAP_SECONDS for index in range(requests)]
    system = blocks.as_blocks(conversation.system or "")
    if not (system and conversation.tools):
        missing = prefixes.get(conversation.id)
        if missing is None:
            missing = _unrecorded_tokens(conversation, [*system, *messages[0].blocks])
        if missing > 0:
            # As in `classify`, a recording with no system prompt and no tools is a coding agent's.
            role = "" if system or conversation.tools else _CODING_AGENT
            missing -= blocks.visible_tokens([blocks.text_block(role)]) if role else 0
            system.insert(0, blocks.text_block(role + blocks.filler(missing)))
    return Recording(
        id=conversation.id,
        source=conversation.source,
        format="conversation",
        times=times[:requests],
        exchanges=partial(
            _conversation_exchanges, conversation, system, messages, times[:requests]
        ),
        times_assumed=not conversation.times,
    )


def _unrecorded_tokens(conversation: _Conversation, visible: list[bytes]) -> int:
    usage = usage_of(conversation.usage[0]) if conversation.usage else None
    if usage is None:
        return 0
    tools = [blocks.text_block(bytes(tool).decode()) for tool in conversation.tools or ()]
    return usage.prompt - blocks.visible_tokens([*tools, *visible])


def _conversation_exchanges(
    conversation: _Conversation, system: list[bytes], messages: list[Message], times: list[float]
) -> Iterator[Exchange]:
    usages = [usage_of(usage) for usage in conversation.usage or [None] * len(times)]
    caching = client_caching(usages, unknown="none")
    fields = b',"tools":[%b]' % b",".join(conversation.tools) if conversation.tools else b""
    for index, (at, usage) in enumerate(zip(times, usages, strict=False)):
        answer = messages[2 * index + 1].blocks
        yield Exchange(
            at=at,
            model=conversation.model,
            prompt=Prompt(system, messages[: 2 * index + 1], MAX_TOKENS + fields),
            answer=Answer(answer, blocks.stop_reason_of(answer), usage.output if usage else 0),
            headers={SESSION_HEADER: conversation.id, PROJECT_HEADER: conversation.source},
            client_cache=caching[index],
            usage=usage,
            billed=conversation.usage[index] if conversation.usage else None,
        )


class _Request(Struct):
    prompt_tokens: Tokens
    t: Seconds | None = None
    model: str = ""
    trigger: Literal["user", "tool_result"] = "user"
    after_compaction: bool | None = None
    usage: RecordedUsage | None = None
    visible_output_tokens: Tokens | None = None
    prefix_shared_with_previous: Tokens | None = None
    prefix_shared_with_any: Tokens | None = None


class _Trace(Struct):
    id: str
    requests: list[_Request]
    source: str = "timing"
    system_tokens: Tokens | None = None
    tool_tokens: Tokens | None = None


@dataclass(frozen=True, slots=True, eq=False)
class _Sent:
    """A prompt that later ones can start with."""

    prompt: Prompt
    tokens: int
    recorded_tokens: int
    number: int
    parent: "_Sent | None" = None

    def lineage(self) -> Iterator["_Sent"]:
        sent: _Sent | None = self
        while sent:
            yield sent
            sent = sent.parent


def read_traces(path: Path, skip: Skip) -> Iterator[tuple[int, Recording]]:
    return parse_lines(path, _parse_trace, skip)


def _parse_trace(line: bytes) -> Recording:
    trace = msgspec.json.decode(line, type=_Trace, strict=False)
    if not trace.requests:
        raise ValueError("`requests` is empty")
    times: list[float] = []
    for request in trace.requests:
        assumed = times[-1] + ASSUMED_GAP_SECONDS if times else 0.0
        times.append(assumed if request.t is None else request.t)
    if any(later < earlier for earlier, later in pairwise(times)):
        raise ValueError("`t` goes backwards")
    return Recording(
        id=trace.id,
        source=trace.source,
        format="timing",
        times=times,
        exchanges=partial(_trace_exchanges, trace, times),
        times_assumed=any(request.t is None for request in trace.requests),
    )


def _trace_exchanges(trace: _Trace, times: Sequence[float]) -> Iterator[Exchange]:
    usages = [usage_of(request.usage) for request in trace.requests]
    caching = client_caching(usages, unknown="5m")
    # Filler cannot be classified, so it must not be routed.
    headers = {SESSION_HEADER: trace.id, "x-tokenthrift-tier": "requested"}
    system_tokens = (trace.system_tokens or 0) + (trace.tool_tokens or 0) or ASSUMED_SYSTEM_TOKENS
    history: list[_Sent] = []
    for number, (request, usage) in enumerate(zip(trace.requests, usages, strict=True)):
        base = _base(request, history)
        if base is None and history and request.prompt_tokens >= history[-1].recorded_tokens:
            base = _under_new_system(history[-1], number)
        base = base or _system(system_tokens, request.prompt_tokens, number)
        history.append(_extend(base, request, number))
        following = trace.requests[number + 1 : number + 2]
        stop_reason = _stop_reason_before(following[0]) if following else "end_turn"
        output = max(request.visible_output_tokens or 0, usage.output if usage else 0)
        yield Exchange(
            at=times[number],
            model=request.model,
            prompt=history[-1].prompt,
            answer=Answer([blocks.stand_in_answer(stop_reason, number)], stop_reason, output),
            headers=headers,
            client_cache=caching[number],
            usage=usage,
            billed=request.usage,
        )


def _base(request: _Request, history: Sequence[_Sent]) -> _Sent | None:
    """The longest earlier prompt that this request can have started with."""
    if not history:
        return None
    candidates = list(history[-1].lineage())
    limit = request.prompt_tokens
    if request.after_compaction:
        candidates = candidates[-1:]
    elif (shared := request.prefix_shared_with_previous) is not None:
        if (request.prefix_shared_with_any or 0) > shared:
            shared, candidates = request.prefix_shared_with_any or 0, [*candidates, *history]
        limit = min(limit, shared + _SHARED_PREFIX_STEP)
    fitting = (sent for sent in candidates if sent.recorded_tokens <= limit)
    return max(fitting, key=lambda sent: sent.recorded_tokens, default=None)


def _system(tokens: int, prompt_tokens: int, number: int) -> _Sent:
    tokens = min(tokens, prompt_tokens * 9 // 10)
    block = blocks.text_block(f"{number} {blocks.filler(tokens)}")
    return _Sent(Prompt([block], []), tokens, tokens, number)


def _under_new_system(last: _Sent, number: int) -> _Sent:
    """The same history, for a prompt that changed near its start and did not shrink."""
    *requests, old = last.lineage()
    sent = _system(old.tokens, last.recorded_tokens, number)
    for request in reversed(requests):
        prompt = Prompt(sent.prompt.system, request.prompt.messages)
        sent = replace(request, prompt=prompt, parent=sent)
    return sent


def _extend(base: _Sent, request: _Request, number: int) -> _Sent:
    messages = list(base.prompt.messages)
    trigger = request.trigger if messages else "user"
    size = max(request.prompt_tokens - base.tokens - _FRAMING_TOKENS[trigger], 3) // 3 * 3
    text = f"{number} {blocks.filler(size)}"
    turn = blocks.text_block(text)
    if messages:
        answer = blocks.stand_in_answer(_stop_reason_before(request), base.number)
        messages.append(Message("assistant", [answer]))
        if trigger == "tool_result":
            turn = blocks.tool_result(blocks.peek(answer).id, text)
    prompt = Prompt(base.prompt.system, [*messages, Message("user", [turn])])
    tokens = base.tokens + size + _FRAMING_TOKENS[trigger]
    return _Sent(prompt, tokens, request.prompt_tokens, number, base)


def _stop_reason_before(request: _Request) -> str:
    """The one thing taken from a later request: a tool result implies a tool call."""
    return "tool_use" if request.trigger == "tool_result" else "end_turn"
