"""Whole conversations, one a line: request `k` is the first `2k + 1` messages."""

from collections.abc import Iterator, Mapping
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

MANIFEST = "manifest.jsonl"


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


def read(path: Path, skip: Skip) -> Iterator[tuple[int, Recording]]:
    parse = partial(_parse, _prefixes_near(path, skip))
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


def _parse(prefixes: Mapping[str, int], line: bytes) -> Recording:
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
            system.insert(0, blocks.text_block(blocks.filler(missing)))
    return Recording(
        id=conversation.id,
        source=conversation.source,
        format="conversation",
        times=times[:requests],
        exchanges=partial(_exchanges, conversation, system, messages, times[:requests]),
        times_assumed=not conversation.times,
    )


def _unrecorded_tokens(conversation: _Conversation, visible: list[bytes]) -> int:
    usage = usage_of(conversation.usage[0]) if conversation.usage else None
    if usage is None:
        return 0
    tools = [blocks.text_block(bytes(tool).decode()) for tool in conversation.tools or ()]
    return usage.prompt - blocks.visible_tokens([*tools, *visible])


def _exchanges(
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
