"""Wherever the network cuts a stream, the translation is the same."""

import asyncio
import json
from itertools import pairwise
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from proxy.http import Headers, Response, TransportError
from proxy.upstream.bedrock import EventStreamAsSse
from proxy.upstream.dispatch import first_to_answer
from proxy.upstream.translated.reply import ChatRequest, ReplyWriter
from routing_rules.catalogue import Catalogue
from routing_rules.upstreams import Upstream
from tests.support.gateway import Answer
from tests.upstream.wires import chat_chunk, chunk_frame, exception_frame

CATALOGUE = Catalogue()

cuts = st.lists(st.integers(0, 1500), max_size=30)
payloads = st.lists(st.text(max_size=30), min_size=1, max_size=5).map(
    lambda texts: [
        b'{"type":"new_kind","n":1.10,"s":"\\ud800","text":%s}'
        % json.dumps(text, ensure_ascii=False).encode()
        for text in texts
    ]
)


def pieces(data, points):
    edges = sorted({0, len(data), *(point % (len(data) + 1) for point in points)})
    return [data[start:end] for start, end in pairwise(edges)]


class Arriving(Response):
    def __init__(self, data, points=()):
        super().__init__(200, Headers({"content-type": "text/event-stream"}))
        self._pieces = iter(pieces(data, points))

    async def read_chunk(self):
        return next(self._pieces, b"")

    async def aclose(self):
        pass


def translated(data, points):
    """The events, and whether the stream then failed."""

    async def drain():
        stream, events = EventStreamAsSse(Arriving(data, points), ["dummy-key"]), b""
        try:
            while chunk := await stream.read_chunk():
                events += chunk
        except TransportError:
            return events, True
        return events, False

    return asyncio.run(drain())


def as_sse(payloads):
    return b"".join(b"event: new_kind\ndata: %s\n\n" % payload for payload in payloads)


@given(payloads, cuts)
def test_bedrock_events_come_out_byte_for_byte(payloads, points):
    data = b"".join(map(chunk_frame, payloads))
    assert translated(data, points) == (as_sse(payloads), False)


@given(payloads, cuts, st.integers(0, 2000), st.booleans())
def test_a_truncated_or_damaged_frame_fails_after_the_whole_ones(payloads, points, at, truncate):
    *whole, last = map(chunk_frame, payloads)
    at %= len(last)
    broken = last[: max(at, 1)] if truncate else last[:at] + bytes([last[at] ^ 1]) + last[at + 1 :]
    assert translated(b"".join([*whole, broken]), points) == (as_sse(payloads[:-1]), True)


@given(cuts)
def test_a_bedrock_exception_is_an_error_event(points):
    events, _ = translated(exception_frame("throttlingException", "Slow, dummy-key"), points)
    error = {"type": "rate_limit_error", "message": "Slow, [credential]"}
    assert Answer(200, {}, events).events == [{"type": "error", "error": error}]


@given(cuts, st.sampled_from([b"\n", b"\r\n"]), st.booleans())
def test_the_choice_of_fallback_and_its_bytes_do_not_depend_on_cuts(points, newline, fails):
    ping = b'event: ping\ndata: {"type":"ping"}\n\n'
    start = b'event: message_start\ndata: {"type":"message_start"}\n\n'
    error = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
    first, second = Upstream("anthropic", "first"), Upstream("anthropic", "second")
    streams = {first: ping + (error if fails else start + error), second: start + ping}

    async def send(upstream):
        return Arriving(streams[upstream].replace(b"\n", newline), points)

    async def served():
        return await (await first_to_answer([first, second], first, send, CATALOGUE)).read()

    assert asyncio.run(served()) == streams[second if fails else first].replace(b"\n", newline)


@given(st.text(max_size=40), cuts, cuts, st.integers())
def test_chat_fragments_add_up_to_the_same_message(text, text_cuts, argument_cuts, seed):
    random = Random(seed)
    arguments = ['{"z":1.10,"a":123456789012345678901234567890}', '{"é":[]}']
    deltas = [[{"content": piece} for piece in pieces(text, text_cuts)]]
    for index, whole in enumerate(arguments):
        parts = [{"name": "f"}, *({"arguments": p} for p in pieces(whole, argument_cuts))]
        deltas.append([{"tool_calls": [{"index": index, "function": part}]} for part in parts])
    writer, out = ReplyWriter(ChatRequest({"model": "m"}, True, {}, frozenset())), b""
    while lanes := [lane for lane in deltas if lane]:
        out += writer.add(chat_chunk(random.choice(lanes).pop(0)))
    out += writer.add(chat_chunk({}, "tool_calls")) + writer.finish()
    events = [json.loads(line[5:]) for line in out.split(b"\n") if line.startswith(b"data:")]
    said = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    assert "".join(delta.get("text", "") for delta in said) == (text if text.strip() else "")
    assert [delta["partial_json"] for delta in said if "partial_json" in delta] == arguments
