import gzip
import json
import sys
import unicodedata
import zlib

import pytest

from proxy.prompt.irregular_json import MAX_VALUES
from routing_rules.patterns import Pattern
from tests.support.agent import DESIGN, Agent, results_in, table
from tests.support.sockets import ASK
from tests.support.upstreams import opening, recording, streaming

pytestmark = pytest.mark.filterwarnings("ignore:Sending a large body")

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MESSAGES, CHAT = "/v1/messages", "/v1/chat/completions"
BODY = json.dumps(ASK).encode()
DEEP = b"[" * 5000 + b'"]\\ud800"' + b"]" * 5000


def with_metadata(body, value):
    return json.dumps(body | {"metadata": "@"}).encode().replace(b'"@"', value)


@pytest.mark.parametrize("path", [MESSAGES, CHAT])
async def test_bad_compression_is_refused_in_the_callers_dialect(start, path):
    rig = await start()
    for encoding, body, status, words in [
        ("gzip", gzip.compress(bytes(2**20)) * 10_000, 413, "larger than 128 MB"),
        ("gzip", gzip.compress(BODY)[:-9], 400, "not valid gzip"),
        ("gzip", BODY, 400, "not valid gzip"),
        ("deflate", zlib.compress(BODY)[:-9], 400, "not valid deflate"),
        ("zstd", zstd.compress(bytes(2**20)) * 10_000, 413, "128 MB once it is decompressed"),
        ("zstd", zstd.compress(BODY)[:-3], 400, "not valid zstd"),
        ("zstd", BODY, 400, "not valid zstd"),
        ("br", BODY, 415, "'br' is not supported"),
        ("gzip, br", BODY, 415, "is not supported"),
    ]:
        answer = await rig.post(body, {"content-encoding": encoding}, path)
        assert (answer.status, words in answer.json["error"]["message"]) == (status, True)
        assert ("param" in answer.json["error"]) == (path == CHAT)
    assert not rig.simulator.calls


async def test_each_supported_encoding_arrives_plain(start):
    seen = []
    rig = await start("observe", recording(seen))
    for encoding, body in [
        ("GZIP", gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        ("deflate", zlib.compress(BODY)),
        ("deflate", zlib.compress(BODY, wbits=-15)),
        ("zstd", zstd.compress(BODY[:9]) + zstd.compress(BODY[9:])),
        ("identity", BODY),
    ]:
        await rig.post(body, {"content-encoding": encoding})
    assert [(body, "content-encoding" in r.headers) for r, body in seen] == [(BODY, False)] * 5


async def test_an_upload_keeps_its_encoding(start):
    seen = []
    rig = await start(upstream_app=recording(seen))
    await rig.post(b"packed", {"content-encoding": "compress"}, "/v1/files")
    assert [(r.headers["content-encoding"], body) for r, body in seen] == [("compress", b"packed")]


async def test_an_oversized_reply_is_a_502(start, monkeypatch):
    monkeypatch.setattr("proxy.http.MAX_BODY_BYTES", 2**20)
    bomb = {"body": gzip.compress(bytes(2**21)), "headers": {"content-encoding": "gzip"}}
    rig = await start(upstream_app=recording([], **bomb))
    answer = await rig.post(ASK)
    assert (answer.status, b"larger than 1 MB" in answer.raw) == (502, True)
    assert [record.outcome for record in rig.records] == ["incomplete"]


async def test_an_event_with_no_end_ends_the_stream_with_an_error(start, monkeypatch):
    monkeypatch.setattr("proxy.gateway.reply.MAX_BODY_BYTES", 2**20)

    async def endless():
        yield opening() + b"data: "
        while True:
            yield b"a" * 2**16

    rig = await start(upstream_app=streaming(endless))
    answer = await rig.post(ASK | {"stream": True})
    assert [event["type"] for event in answer.events] == ["message_start", "error"]
    assert [record.outcome for record in rig.records] == ["incomplete"]


async def test_too_many_values_pass_through_messages_and_are_refused_by_translation(start):
    seen = []
    rig = await start(upstream_app=recording(seen))
    body = with_metadata(ASK, b"[%b0]" % (b"0," * MAX_VALUES))
    assert (await rig.post(body)).status == 200
    for refused, words in ((body, b"1,000,000 values"), (with_metadata(ASK, DEEP), b"too deeply")):
        answer = await rig.post(refused, path=CHAT)
        assert (answer.status, words in answer.raw) == (400, True)
    assert [sent for _, sent in seen] == [body]


@pytest.mark.parametrize(
    "odd",
    [DEEP, b'"\\udc00"', b"9" * 5000, b"1e999", b'{"a":1,"a":2}', b'"%b"' % (b",[" * 2**20)],
    ids=["deep", "surrogate", "long integer", "huge", "repeated key", "commas in text"],
)
async def test_an_odd_value_does_not_cost_a_conversation_its_rewrites(start, odd):
    seen = []
    rig = await start("lossless", recording(seen))
    call = {"type": "tool_use", "id": "t1", "name": "list_orders", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": table()}
    history = [*ASK["messages"], {"role": "assistant", "content": [call]}]
    history.append({"role": "user", "content": [result]})
    await rig.post(ASK | {"messages": history})
    [rewritten] = results_in(json.loads(seen[0][1]))
    assert rewritten != table()

    history.append({"role": "assistant", "content": [call | {"id": "t2", "input": {"a": "@"}}]})
    history.append({"role": "user", "content": [result | {"tool_use_id": "t2", "content": "ok"}]})
    await rig.post(json.dumps(ASK | {"messages": history}).encode().replace(b'"@"', odd))
    assert odd in seen[1][1]
    assert results_in(json.loads(seen[1][1].replace(odd, b"0"))) == [rewritten, "ok"]


async def test_a_request_with_more_rewrites_than_memory_holds_keeps_them_all(start, monkeypatch):
    monkeypatch.setattr("proxy.gateway.rewriter._REMEMBERED_RECORDS", 2)
    rig = await start("lossless")
    agent = Agent(rig)
    await agent.say(DESIGN, calls="list_orders")
    for turn in range(5):
        await agent.give(table(start=turn), calls="list_orders")
    assert not rig.refusals
    assert not set(results_in(agent.sent)) & set(results_in(agent.body))


def test_a_pattern_finds_either_spelling_of_an_accent_anywhere_in_a_long_text():
    decomposed = unicodedata.normalize("NFD", "é ") * 3000
    assert Pattern("^(é )+$").matches(decomposed)
    assert not Pattern("e").matches(decomposed)
