"""Valid documents, damaged at random. FUZZ_EXAMPLES=5000 makes a longer run, on new examples."""

import asyncio
import json
import logging
import os
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import pytest
from aiohttp import ClientPayloadError, web
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.http import Headers, TransportError, WholeResponse
from proxy.prompt import irregular_json
from proxy.prompt.spans import UnreadableError, readable
from proxy.upstream.bedrock import EventStreamAsSse
from serializers import Policy, choose, reencode
from tests.support.agent import LOOKUP, TOOLS, table
from tests.support.gateway import OPUS, running
from tests.support.upstreams import serving_with
from tests.upstream.wires import chunk_frame, exception_frame, frame

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzzed = settings(max_examples=EXAMPLES or 60, derandomize=not EXAMPLES, phases=["generate"])

ODD = [
    *(b"null", b"true", b"0", b"-1", b"1.5", b"1e999", b"9" * 30, b"9" * 400, b"9" * 5000, b"NaN"),
    *(b'""', b'" "', b'"\\ud800"', b'"\\u0000\\r\\n"', b'"\xff"', b'"auto"', b'"1h"', b'"system"'),
    *(b"[]", b"{}", b"[[]]", b"[null]", b"[{}]", b'{"a":1,"a":2}', b'{"\\ud800":{}}'),
    *(b'{"type":[]}', b'{"type":"text"}', b'{"type":"ephemeral","a":"\\ud800","b":1e999}'),
    *(b"[" * depth + b"]" * depth for depth in (300, 900, 3000)),
    b'{"content":' * 600 + b'{"cache_control":{}}' + b"}" * 600,
]
MARKER = {"cache_control": {"type": "ephemeral"}}
TEXT = {"type": "text", "text": LOOKUP}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
CALL = {"type": "tool_use", "id": "t1", "name": "list_orders", "input": {"path": "a"}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": [TEXT | {"text": table()}]}
FUNCTION = {"name": "f", "description": "Runs.", "parameters": {"type": "object"}, "strict": True}
REQUESTS = {
    "/v1/messages": {
        "model": OPUS,
        "max_tokens": 2000,
        "thinking": {"type": "adaptive", "budget_tokens": None, "block_binding": None},
        "output_config": {"effort": "high", "format": None},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "tool_choice": {"type": "auto"},
        **dict.fromkeys(("thread", "speed", "inference_geo", "cache_control", "metadata")),
        "tools": TOOLS[:1],
        "system": [TEXT | {"text": "Be brief. " * 900} | MARKER],
        "messages": [
            {"role": "user", "content": LOOKUP},
            {"role": "assistant", "content": [THINKING, CALL]},
            {"role": "user", "content": [RESULT | {"is_error": False}, TEXT | MARKER]},
        ],
    },
    "/v1/chat/completions": {
        "model": OPUS,
        **{"max_tokens": 99, "temperature": 1, "stop": ["x"], "reasoning_effort": "low"},
        **{"prompt_cache_key": "k", "tool_choice": "auto", "stream_options": {}, "unheard_of": 1},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "tools": [{"type": "function", "function": FUNCTION}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [TEXT, {"type": "image_url", "image_url": "http://a/b"}]},
            {
                "role": "assistant",
                "reasoning_details": [{"data": "tokenthrift-v1.0.WzAsMCxbe31dXQ=="}],
                "tool_calls": [{"id": "t1", "function": {"name": "f", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "t1", "content": table()},
        ],
    },
    "/v1/responses": {
        "model": OPUS,
        **{"instructions": "Be brief.", "max_output_tokens": 99, "top_p": 1, "metadata": {}},
        **{"reasoning": {"effort": "low", "summary": "auto"}, "text": {"format": {"type": "text"}}},
        "tool_choice": {"type": "function", "name": "f"},
        "tools": [{"type": "function"} | FUNCTION, {"type": "custom", "name": "g", "format": {}}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": LOOKUP}]},
            {"type": "reasoning", "encrypted_content": "tokenthrift-v1.0.WzAsMCxbe31dXQ=="},
            {"type": "function_call", "call_id": "t1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "t1", "output": table()},
        ],
    },
}
REQUESTS["/v1/messages/count_tokens"] = REQUESTS["/v1/messages"]
USAGE = {
    **{"input_tokens": 9, "output_tokens": 9, "cache_read_input_tokens": 900, "speed": None},
    "cache_creation": {"ephemeral_1h_input_tokens": 90},
    "output_tokens_details": {"thinking_tokens": 3},
    "server_tool_use": {"web_search_requests": 1},
    "iterations": [{"type": "advisor_message", "model": OPUS, "input_tokens": 9}, {}],
}
OPENING = {"id": "msg_1", "model": OPUS, "usage": USAGE}
REPLY = OPENING | {"content": [THINKING, TEXT, CALL], "stop_reason": "tool_use"}
EVENTS = [
    {"type": "message_start", "message": OPENING},
    {"type": "content_block_start", "content_block": TEXT},
    {"type": "content_block_delta", "delta": {"text": "a", "citation": {"url": "u", "title": "t"}}},
    {"type": "content_block_stop"},
    {"type": "content_block_start", "content_block": CALL},
    {"type": "content_block_delta", "delta": {"partial_json": '{"a":1}'}},
    {"type": "content_block_stop"},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
    {"type": "message_stop"},
]


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def damaged(random, document, write=json.dumps):
    """With a few values replaced by odd ones or taken out, and now and then a byte changed."""
    document = json.loads(json.dumps(document))
    for holder, key in random.sample(list(places_in(document)), random.randint(1, 3)):
        holder[key] = f"@{random.randrange(len(ODD))}@"
        if isinstance(holder, dict) and random.random() < 0.1:
            del holder[key]
    source = write(document).encode()
    for number, odd in enumerate(ODD):
        source = source.replace(b'"@%d@"' % number, odd)
    return with_a_byte_changed(random, source) if random.random() < 0.1 else source


def with_a_byte_changed(random, source):
    at = random.randrange(len(source))
    return source[:at] + random.randbytes(random.randint(0, 1)) + source[at + 1 :]


def as_stream(events):
    pairs = zip(EVENTS, events, strict=True)
    return "".join(f"event: {was['type']}\ndata: {json.dumps(now)}\n\n" for was, now in pairs)


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    """Sends a body through a gateway whose upstream gives `reply`. Any logged error fails."""
    upstream, errors = SimpleNamespace(), []
    listener = logging.Handler(logging.ERROR)
    listener.emit = lambda record: errors.append(listener.format(record))

    async def handler(request):
        upstream.got.append(await request.read())
        kind = "text/event-stream" if upstream.is_stream else "application/json"
        return web.Response(body=upstream.reply, content_type=kind)

    async def post(path, body):
        with suppress(ClientPayloadError):  # A translated stream passes a cut on as a cut.
            return await rig.post(body, path=path)

    def exchange(path, body, reply, is_stream=False):
        upstream.got, upstream.reply, upstream.is_stream = [], reply, is_stream
        errors.clear()
        rig.records.clear()
        answer = runner.run(post(path, body))
        assert not errors, errors[0]
        return answer, upstream.got, rig.records

    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        started = running(tmp_path_factory.mktemp("rig"), "aggressive", serving_with(handler))
        rig = runner.run(stack.enter_async_context(started))
        logging.getLogger().addHandler(listener)
        yield exchange
        logging.getLogger().removeHandler(listener)
        runner.run(stack.aclose())


def is_json(source):
    try:
        json.loads(source, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


@pytest.mark.parametrize("path", REQUESTS)
@fuzzed
@given(random=st.randoms(use_true_random=True))
def test_any_body_reaches_upstream_or_gets_a_clear_refusal(exchange, path, random):
    body = damaged(random, REQUESTS[path])
    answer, got, _ = exchange(path, body, json.dumps(REPLY).encode())
    if got:
        assert answer.status == 200, answer.raw
        assert is_json(got[0]) or not is_json(body)
    else:
        assert not path.startswith("/v1/messages")
        assert answer.status == 400
        assert answer.json["error"]["message"].startswith("tokenthrift: ")


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_a_text_that_is_null_is_for_upstream_to_judge(exchange, path):
    messages = [{"role": "user", "content": [TEXT | {"text": None}]}]
    body = json.dumps(REQUESTS[path] | {"messages": messages}).encode()
    _, [got], _ = exchange(path, body, json.dumps(REPLY).encode())
    assert b'"text": null' in got


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("path", list(REQUESTS)[:3])
@fuzzed
@given(random=st.randoms(use_true_random=True))
def test_any_reply_is_relayed_or_reported_and_booked_once(exchange, path, is_stream, random):
    reply = damaged(random, EVENTS, as_stream) if is_stream else damaged(random, REPLY)
    body = json.dumps(REQUESTS[path] | {"stream": is_stream}).encode()
    answer, got, records = exchange(path, body, reply, is_stream)
    assert len(got) == len(records) == 1
    assert 0 <= records[0].actual_usd < float("inf")
    if path == "/v1/messages":
        assert answer.status == 200
    else:
        assert answer is None or answer.status in (200, 502)


PIECES = [b"\\\\", b"\\ud800", b"\\uDC00", b'\\"', b"ud800", b"[", b"}", b",", b"a"]


@fuzzed
@given(st.lists(st.sampled_from(PIECES)), st.integers(1, 30), st.sampled_from([0, 150, 2000]))
def test_masking_keeps_offsets_and_all_other_text(pieces, step, depth):
    string = b'"%b"' % b"".join(pieces)
    nested = b'[{"k":' * depth + string + b"}]" * depth
    body = b'{"a":%b,"deep":%b , "b":%b}' % (string, nested, string)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(irregular_json, "_STEP", step)
        masked, fields = readable(body)
    assert [body[slice(*span)] for span in fields.values()] == [string, nested, string]
    expected = "".join("\ufdd0" if "\ud800" <= c <= "\udfff" else c for c in json.loads(string))
    assert json.loads(masked)["b"] == expected


@fuzzed
@given(st.randoms(use_true_random=True))
def test_spans_agree_with_the_standard_parser(random):
    body = with_a_byte_changed(random, json.dumps(REPLY, indent=random.choice([None, 1])).encode())
    with suppress(UnreadableError):
        _, fields = readable(body)
        text = body.decode("latin-1")
        assert [json.loads(text[slice(*span)]) for span in fields.values()] == [
            *json.loads(text).values()
        ]


@fuzzed
@given(st.randoms(use_true_random=True))
def test_a_payload_is_left_alone_or_keeps_its_data(random):
    source = damaged(random, json.loads(table(6)), lambda rows: json.dumps(rows, indent=2))
    text = source.decode(errors="replace")
    exactly = {"parse_int": str, "parse_float": str, "object_pairs_hook": list}
    if compact := choose(text, Policy("json")):
        assert json.loads(compact.text, **exactly) == json.loads(text, **exactly)
    if best := choose(text, Policy("toon")):
        assert reencode(text, best.encoder).encode() == best.text.encode()


@fuzzed
@given(st.randoms(use_true_random=True))
def test_a_damaged_event_stream_gives_whole_events_or_a_cut(random):
    odd = random.choice([*ODD, damaged(random, EVENTS[0]), b'{"type":"\\ud800"}'])
    kinds = {"message_type": random.choice(["event", "exception"]), "event_type": "chunk"}
    frames = [chunk_frame(odd), frame(odd, **kinds), exception_frame("x", "\ud800")]
    frames.append(with_a_byte_changed(random, chunk_frame(b'{"type":"ping"}')))
    source = chunk_frame(b'{"type":"ping"}') + b"".join(random.sample(frames, 2))

    async def read():
        stream, received = EventStreamAsSse(WholeResponse(200, Headers(), source), ()), b""
        with suppress(TransportError):
            while chunk := await stream.read_chunk():
                received += chunk
        return received

    *events, rest = asyncio.run(read()).split(b"\n\n")
    assert (events[0], rest) == (b'event: ping\ndata: {"type":"ping"}', b"")
    assert all(event.startswith(b"event: ") and event.count(b"\n") == 1 for event in events)
