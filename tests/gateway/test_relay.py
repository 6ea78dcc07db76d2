import asyncio
import gzip
import json

import pytest
from aiohttp import web

from proxy.simulator import Fault, Reply
from tests.support.agent import DESIGN, LOOKUP, Agent, pin, table
from tests.support.gateway import HEADERS, OPUS, until
from tests.support.simulated_api import SHORT, words
from tests.support.upstreams import recording, serving_with

ASK = {"model": OPUS, "max_tokens": 2000, "messages": [{"role": "user", "content": DESIGN}]}


def own_error(answer):
    assert answer.json["type"] == "error"
    assert answer.json["error"]["message"].startswith("tokenthrift: ")
    return answer.status, answer.json["error"]["type"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_tool_loop_with_thinking_is_relayed(rig, stream):
    agent = Agent(rig, stream=stream)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table())
    assert [block["type"] for block in agent.messages[-1]["content"]] == ["thinking", "text"]
    assert [record.outcome for record in rig.records] == ["ok", "ok"]
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


async def test_the_credential_query_and_headers_go_upstream_and_our_controls_do_not(start):
    seen = []
    rig = await start(upstream_app=recording(seen))
    theirs = {
        "authorization": "Bearer token",
        "anthropic-beta": "invented-2027-01-01, another",
        "anthropic-version": "2026-10-21",
        "anthropic-workspace-id": "w1",
        "x-unheard-of": "1",
    }
    ours = {"x-tokenthrift-session": "s", "X-Tokenthrift-Project": "p", **pin("opus")}
    await rig.post(ASK, theirs | ours, path="/v1/messages?beta=true&a=%2F")
    [(request, _)] = seen
    assert request.raw_path == "/v1/messages?beta=true&a=/"
    assert all(request.headers[name] == value for name, value in (HEADERS | theirs).items())
    assert not [name for name in request.headers if "tokenthrift" in name.lower()]
    assert rig.records[0].project == "p"


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("GET", "/v1/models?limit=1000", b""),
        ("DELETE", "/v1/files/file_1", b""),
        ("POST", "/v1/files", bytes(range(256)) * 9000),
        ("POST", "/v1/messages/batches", json.dumps({"requests": [{"params": ASK}]}).encode()),
        ("PATCH", "/v1/not%20invented/yet", b"{"),
    ],
    ids=["models", "delete", "upload", "batch", "unknown"],
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_other_endpoints_pass_through(start, method, target, body):
    seen = []
    reply = {"status": 207, "body": b"\xff\x00raw", "headers": {"request-id": "req_1"}}
    rig = await start(upstream_app=recording(seen, **reply))
    async with rig.session.request(method, rig.url + target, data=body, headers=HEADERS) as answer:
        assert (answer.status, await answer.read()) == (207, b"\xff\x00raw")
        assert answer.headers["request-id"] == "req_1"
    [(request, received)] = seen
    assert (request.method, request.raw_path, received) == (method, target, body)
    assert request.headers["x-api-key"] == HEADERS["x-api-key"]
    assert not rig.records


@pytest.mark.parametrize("stream", [False, True])
async def test_upstream_errors_arrive_as_they_came(start, stream):
    body = b'{"type":"error", "error":{"type":"x","message":"caf\\u00e9"},"n":1.10}'
    headers = {"retry-after": "7", "x-should-retry": "false", "anthropic-ratelimit-unified-a": "1"}
    for status in (400, 401, 404, 429, 500, 529):
        rig = await start(upstream_app=recording([], status=status, body=body, headers=headers))
        answer = await rig.post(ASK | {"stream": stream})
        assert (answer.status, answer.raw) == (status, body)
        assert all(answer.headers[name] == value for name, value in headers.items())
        assert [(r.outcome, r.status, r.actual_usd) for r in rig.records] == [("error", status, 0)]


async def test_compressed_bodies_are_understood_in_both_directions(start):
    seen = []
    reply = json.dumps({"model": OPUS, "usage": {"input_tokens": 1000}}).encode()
    zipped = {"content-encoding": "gzip"}
    rig = await start(upstream_app=recording(seen, body=gzip.compress(reply), headers=zipped))
    answer = await rig.post(gzip.compress(json.dumps(ASK).encode()), zipped)
    assert (answer.raw, json.loads(seen[0][1])) == (reply, ASK)
    assert rig.records[0].actual_usd == pytest.approx(0.004)


async def test_unknown_reply_fields_survive_the_renaming_of_the_model(rig):
    extra = {"safeguard_results": [{"model": "inner", "n": 10**30}]}
    answer = await Agent(rig).say(LOOKUP, reply=Reply("Here.", extra=extra))
    assert (answer.json["model"], answer.json["safeguard_results"]) == (OPUS, *extra.values())


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_body_of_128_mb_is_accepted(start):
    seen = []
    rig = await start("lossless", upstream_app=recording(seen))
    source = {"type": "base64", "media_type": "application/pdf", "data": "@"}
    message = {"role": "user", "content": [{"type": "document", "source": source}]}
    frame = json.dumps(ASK | {"messages": [message], "cache_control": SHORT}).encode()
    body = frame.replace(b"@", b"A" * (128 * 2**20 - len(frame) + 1))
    assert (await rig.post(body)).status == 200
    assert len(seen[0][1]) >= len(body)


async def test_a_larger_body_is_refused_before_it_is_read(rig):
    async def never_finished():
        yield b"{"
        await until(lambda: False)

    headers = HEADERS | {"content-length": str(128 * 2**20 + 1)}
    url = rig.url + "/v1/messages"
    async with rig.session.post(url, data=never_finished(), headers=headers) as response:
        assert response.status == 413
        assert (await response.json())["error"]["type"] == "request_too_large"
    assert not rig.simulator.calls


async def test_the_gateways_own_errors_have_the_providers_shape(rig):
    assert own_error(await rig.post(ASK, path="/messages")) == (404, "not_found_error")
    unknown_tier = await rig.post(ASK, pin("gpt"))
    assert own_error(unknown_tier) == (400, "invalid_request_error")
    assert "haiku, sonnet, opus, requested" in unknown_tier.json["error"]["message"]
    assert not rig.simulator.calls


async def test_an_upstream_that_hangs_up_is_a_502(start):
    async def hang_up(request):
        request.transport.close()
        return web.Response()

    rig = await start(upstream_app=serving_with(hang_up))
    assert own_error(await rig.post(ASK)) == (502, "api_error")
    assert own_error(await rig.get("/v1/models", HEADERS)) == (502, "api_error")
    assert [(record.outcome, record.status) for record in rig.records] == [("error", 0)]


async def test_an_unstreamed_reply_that_is_cut_is_a_failure_and_is_not_sent_again(rig):
    rig.simulator.script(Reply(words(300)))
    rig.simulator.fail_next(Fault(cut_after=1))
    assert own_error(await rig.post(ASK)) == (502, "api_error")
    assert [record.outcome for record in rig.records] == ["incomplete"]
    assert len(rig.simulator.calls) == 1


async def test_a_client_that_leaves_before_the_reply_cancels_the_call(rig):
    rig.simulator.fail_next(Fault(hang=True))
    waiting = asyncio.create_task(rig.post(ASK))
    await until(lambda: rig.simulator.calls)
    waiting.cancel()
    await until(lambda: rig.simulator.calls[0].client_left and rig.records)
    assert [(record.outcome, record.actual_usd) for record in rig.records] == [("incomplete", 0)]


async def test_health_and_metrics_need_no_credential(rig):
    await rig.post(ASK)
    assert (await rig.get("/healthz")).status == 200
    series = (await rig.get("/metrics")).raw.decode().splitlines()
    assert any(line.startswith("tokenthrift_") and OPUS in line for line in series)
    assert len(rig.simulator.calls) == 1
