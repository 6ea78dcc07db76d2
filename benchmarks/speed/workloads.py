"""The requests that every system is sent."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from benchmarks.speed.systems import MODEL
from benchmarks.speed.upstream import WORDS
from proxy.recordings.replay.recording import (
    Answer,
    ClientCache,
    Exchange,
    Message,
    Prompt,
    Recording,
)
from proxy.recordings.replay.sending import request_body
from proxy.simulator import Reply

SIZES = {"1 KB": (0, 0, 0), "200 KB": (20, 60, 3_000), "2 MB": (20, 200, 9_400)}
"""Tools, tool results, and the characters in each result."""

_SENTENCE = "the cache of a request holds every block until some later turn reads it again"


class Step(NamedTuple):
    session: str
    body: bytes
    reply: Reply = WORDS


def recorded(
    recording: Recording, cache: ClientCache = "5m", times: int = 1, stream: bool = True
) -> Iterator[Step]:
    """A growing conversation. With `times`, each block stands that often, never quite the same."""
    history: list[Message] = []
    for exchange in recording.exchanges():
        prompt = exchange.prompt
        for message in prompt.messages[len(history) :]:
            history.append(Message(message.role, _multiplied(message.blocks, times)))
        prompt = Prompt(_multiplied(prompt.system, times), history, prompt.fields)
        answer = [msgspec.json.decode(b) for b in _multiplied(exchange.answer.blocks, times)]
        reply = Reply(answer, stop_reason=exchange.answer.stop_reason)
        yield Step(f"{recording.id}/{times}", _body(exchange, prompt, cache, stream), reply)


def synthetic(size: str, session: str) -> Iterator[Step]:
    """One history, and a last turn that differs every time. A third of the results are JSON."""
    tools, results, characters = SIZES[size]
    chance = random.Random(size)
    history = [Message("user", [_text(_prose(chance, 300))])]
    for number in range(results):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "tool_0", "input": {}}
        content = _prose(chance, characters) if number % 3 else _table(chance, characters)
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": content}
        history.append(Message("assistant", [msgspec.json.encode(call)]))
        history.append(Message("user", [msgspec.json.encode(result)]))
    history.append(Message("assistant", [_text(_prose(chance, 100))]))
    definitions = [
        {
            "name": f"tool_{n}",
            "description": _prose(chance, 300),
            "input_schema": {"type": "object"},
        }
        for n in range(tools)
    ]
    fields = b',"max_tokens":4096' + (b',"tools":' + msgspec.json.encode(definitions)) * bool(tools)
    system = [_text(_prose(chance, 100))]
    chance.seed(session)
    while True:
        prompt = Prompt(system, [*history, Message("user", [_text(_prose(chance, 150))])], fields)
        exchange = Exchange(0, MODEL, prompt, Answer([], "end_turn"), {}, "5m")
        yield Step(session, _body(exchange, prompt, "5m", stream=True))


def _body(exchange: Exchange, prompt: Prompt, cache: ClientCache, stream: bool) -> bytes:
    prompt = replace(prompt, fields=prompt.fields + b',"stream":true' * stream)
    return request_body(replace(exchange, prompt=prompt), MODEL, cache)


def _multiplied(blocks: Sequence[bytes], times: int) -> Sequence[bytes]:
    if times == 1:
        return blocks
    copies = []
    for source in blocks:
        for copy in range(times):
            block = msgspec.json.decode(source)
            for name in block.keys() & {"id", "tool_use_id", "text"}:
                block[name] += f"_{copy}"
            copies.append(msgspec.json.encode(block))
    return copies


def _text(text: str) -> bytes:
    return msgspec.json.encode({"type": "text", "text": text})


def _prose(chance: random.Random, characters: int) -> str:
    return " ".join(chance.choices(_SENTENCE.split(), k=characters // 4))[:characters]


def _table(chance: random.Random, characters: int) -> str:
    rows = [
        {"id": chance.randrange(10**6), "title": _prose(chance, 50), "open": chance.random() < 0.5}
        for _ in range(characters // 120)
    ]
    return json.dumps(rows, indent=2)
