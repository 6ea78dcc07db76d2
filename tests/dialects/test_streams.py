import asyncio
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from proxy.http import TransportError
from tests.dialects.harness import (
    RESPONSES,
    Chat,
    Fixed,
    Responses,
    call_stream,
    drain,
    edge_over,
    events,
    frame,
    frames,
    post,
    text_stream,
    thinking,
    user,
)

DIALECTS = st.sampled_from([Chat, Responses])
ANY_TEXT = st.text(st.characters(codec=None) | st.sampled_from('"\\\n\u2028😀\ud83d\ude00'))
THOUGHT = [
    thinking(""),
    {"type": "thinking_delta", "thinking": "晴れ?"},
    {"type": "signature_delta", "signature": "c2ln"},
]
FRAMES = frames(
    THOUGHT,
    text_stream("東京 ", "🌧\u2028\r\n", "data: [DONE]"),
    call_stream("weather", '{"city":', '"Zürich"}'),
    stop_reason="tool_use",
)
FRAMES[2:2] = [frame({"type": "ping"}), frame({"type": "novelty"}), b": comment\n\n"]
STREAM = b"".join(FRAMES)
CUSTOM = {"input": "go", "stream": True, "tools": [{"type": "custom", "name": "patch"}]}


async def translate(dialect, *chunks):
    body = dialect.body([user("Weather?")], stream=True)
    return await drain(await post(edge_over(Fixed(*chunks)), dialect.path, body))


def pieces(whole, cuts):
    return [whole[start:end] for start, end in pairwise([0, *sorted(cuts), len(whole)])]


def looks_finished(stream):
    last = events(stream)[-1]
    return stream.endswith(b"data: [DONE]\n\n") or last.get("type") == "response.completed"


@given(DIALECTS, st.lists(st.integers(0, len(STREAM))), st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_split_at_any_bytes_translates_the_same(dialect, cuts, line_end):
    split = pieces(STREAM.replace(b"\n", line_end), cuts)
    assert asyncio.run(translate(dialect, *split)) == asyncio.run(translate(dialect, STREAM))


async def test_a_stream_that_arrives_byte_by_byte_translates_the_same(dialect):
    stream, was_cut = await translate(dialect, *pieces(STREAM, range(len(STREAM))))
    assert (stream, was_cut) == await translate(dialect, STREAM)
    assert looks_finished(stream) and not was_cut
    assert "東京 ".encode() in stream


@given(DIALECTS, st.integers(0, len(STREAM) - 1), st.sampled_from([b"", TransportError("reset")]))
def test_a_stream_that_stops_at_any_byte_is_a_failure(dialect, length, ending):
    stream, was_cut = asyncio.run(translate(dialect, STREAM[:length], ending))
    assert was_cut and not looks_finished(stream)
    assert any("stream failed" in e.get("error", {}).get("message", "") for e in events(stream))


async def test_a_cut_after_the_last_event_loses_nothing(dialect):
    cut_late = await translate(dialect, STREAM, TransportError("reset"))
    assert cut_late == await translate(dialect, STREAM)


async def test_an_error_event_ends_the_stream_with_upstreams_words(dialect):
    error = frame({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
    stream, _ = await translate(dialect, *FRAMES[:9], error, *FRAMES[9:])
    assert not looks_finished(stream)
    assert [event["error"]["message"] for event in events(stream) if "error" in event] == ["Busy"]


@pytest.mark.parametrize("data", [b"{oops", b"[]", b'{"type":"content_block_start"}'])
async def test_an_unreadable_event_is_a_failure(dialect, data):
    stream, was_cut = await translate(dialect, FRAMES[0], b"data: %b\n\n" % data, *FRAMES[1:])
    assert was_cut and not looks_finished(stream)


async def test_each_delta_is_passed_on_before_the_next_is_read(dialect):
    parts = ['{"city', '":"Os', 'lo"}']
    inner = Fixed(*frames(call_stream("weather", *parts)))
    reply = await post(edge_over(inner), dialect.path, dialect.body([user("?")], stream=True))
    for left, part in zip((5, 4, 3), parts, strict=True):
        while json.dumps(part).encode() not in (chunk := await reply.read_chunk()):
            assert chunk
        assert len(inner.replies[0].unread) == left
    await reply.aclose()
    assert inner.replies[0].closed


async def test_pings_keep_the_client_waiting(dialect):
    quiet, _ = await translate(dialect, *FRAMES[:2])
    pinged, _ = await translate(dialect, *FRAMES[:3])
    assert pinged.count(b"\n\n") == quiet.count(b"\n\n") + 1


@pytest.mark.parametrize(
    ("speaker", "schema"), [(Chat, ChatCompletionChunk), (Responses, ResponseStreamEvent)]
)
async def test_every_event_fits_the_sdks_types(speaker, schema):
    inner = Fixed(STREAM)
    body = speaker.body([user("?")], stream=True, stream_options={"include_usage": True})
    stream, _ = await drain(await post(edge_over(inner), speaker.path, body))
    *_, last = map(TypeAdapter(schema).validate_python, events(stream))
    assert (last.usage if speaker is Chat else last.response.usage).total_tokens == 550


@given(ANY_TEXT, st.lists(st.integers(0, 60)), st.booleans())
def test_a_custom_tools_text_streams_exactly_however_it_is_split(words, cuts, escaped):
    words = json.loads(json.dumps(words))
    split = pieces(json.dumps({"input": words}, ensure_ascii=escaped), cuts)

    async def run():
        inner = Fixed(*frames(call_stream("patch", *split), stop_reason="tool_use"))
        return events((await drain(await post(edge_over(inner), RESPONSES, CUSTOM)))[0])

    received = asyncio.run(run())
    deltas = [e["delta"] for e in received if e["type"] == "response.custom_tool_call_input.delta"]
    assert "".join(deltas) == received[-1]["response"]["output"][0]["input"] == words


async def test_half_a_call_is_never_announced_as_done():
    inner = Fixed(*frames(call_stream("patch", '{"input":"rm -r ./bu'), stop_reason="max_tokens"))
    received = events((await drain(await post(edge_over(inner), RESPONSES, CUSTOM)))[0])
    assert not [event for event in received if event["type"].endswith(".done")]
    assert received[-1]["type"] == "response.incomplete"
    assert received[-1]["response"]["output"][0]["status"] == "incomplete"


async def test_a_call_without_arguments_has_an_empty_object(dialect):
    stream, _ = await translate(dialect, *frames(call_stream("weather", "")))
    assert b'"arguments":"{}"' in stream
