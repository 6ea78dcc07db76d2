import asyncio

import pytest
from aiohttp import web
from click.testing import CliRunner

from proxy.cli import main
from proxy.simulator import Fault
from tests.support.gateway import until
from tests.support.sockets import ASK, connection, head, until_closed, whole_request
from tests.support.upstreams import closing, event, opening, recording, serving_with, streaming

SOON = 0.3


async def trickle(writer):
    while not writer.is_closing():
        writer.write(b"a")
        await asyncio.sleep(SOON / 10)


@pytest.mark.parametrize("first", [b"", b"POST /v1/messages HTTP/1.1\r\nx-slow: "])
async def test_a_client_that_never_ends_its_headers_is_dropped(start, first):
    rig = await start(client=SOON)
    async with connection(rig.url, first) as (reader, writer):
        dripping = asyncio.create_task(trickle(writer) if first else asyncio.sleep(0))
        assert await until_closed(reader) == b""
        dripping.cancel()


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions", "/v1/files"])
async def test_a_body_that_only_trickles_is_a_408(start, path):
    rig = await start(upstream_app=recording([]), client=SOON)
    async with connection(rig.url, head(10**6, path)) as (reader, writer):
        dripping = asyncio.create_task(trickle(writer))
        reply = await asyncio.wait_for(reader.readuntil(b"}}"), 20)
        dripping.cancel()
    assert reply.startswith(b"HTTP/1.1 408")
    assert b"the body stalled for 0.3 s" in reply


async def test_an_upload_that_keeps_moving_may_outlast_the_time_out(start):
    seen = []
    rig = await start(upstream_app=recording(seen), client=1)
    async with connection(rig.url, head(15 * 2**16)) as (reader, writer):
        for _ in range(15):
            writer.write(b" " * 2**16)
            await asyncio.sleep(0.1)
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    assert len(seen[0][1]) == 15 * 2**16


async def test_a_client_that_stops_reading_is_dropped_and_its_call_is_booked(start):
    async def endless():
        yield opening()
        while True:
            yield event("content_block_delta", delta={"text": "a" * 2**16})

    rig = await start(upstream_app=streaming(endless), client=SOON)
    async with connection(rig.url, whole_request(stream=True)):
        await until(lambda: rig.records)
    assert [(r.outcome, r.usage.input) for r in rig.records] == [("incomplete", 1000)]


async def test_an_upstream_that_never_answers_is_a_502_after_one_call(start):
    rig = await start(upstream=1)
    rig.simulator.fail_next(Fault(hang=True))
    answer = await rig.post(ASK)
    assert (answer.status, b"no reply began within 1 s" in answer.raw) == (502, True)
    await until(lambda: rig.simulator.calls[0].client_left)
    assert len(rig.simulator.calls) == len(rig.records) == 1


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_an_upstream_that_never_takes_the_body_is_a_502(start):
    async def deaf(request):
        await asyncio.Event().wait()

    rig = await start(upstream_app=serving_with(deaf), upstream=SOON)
    assert (await rig.post(b"x" * 20 * 2**20)).status == 502


async def test_a_stream_that_goes_silent_ends_in_an_error_and_is_booked(start):
    rig = await start(stream=SOON)
    rig.simulator.fail_next(Fault(stall_after=2))
    answer = await rig.post(ASK | {"stream": True})
    assert "silent for 0.3 s" in answer.events[-1]["error"]["message"]
    assert [record.outcome for record in rig.records] == ["incomplete"]
    await until(lambda: rig.simulator.calls[0].client_left)


async def test_a_stream_that_keeps_moving_outlasts_every_time_out(start):
    async def slow():
        yield opening()
        for _ in range(15):
            await asyncio.sleep(0.1)
            yield event("ping")
        yield closing()

    rig = await start(upstream_app=streaming(slow), client=1, upstream=1, stream=1)
    assert (await rig.post(ASK | {"stream": True})).events[-1]["type"] == "message_stop"


async def test_an_unstreamed_reply_may_take_longer_than_a_silent_stream(start):
    rig = await start(client=SOON, stream=SOON)
    rig.simulator.fail_next(Fault(delay=3 * SOON))
    assert (await rig.post(ASK)).status == 200


async def test_a_pooled_connection_that_upstream_has_closed_is_not_used(start):
    transports = []

    async def handler(request):
        transports.append(request.transport)
        return web.json_response({})

    rig = await start(upstream_app=serving_with(handler))
    await rig.post(ASK)
    transports[0].abort()
    await rig.get("/healthz")
    assert (await rig.post(ASK)).status == 200
    assert len(transports) == 2


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "soon"])
def test_a_time_out_that_makes_no_sense_is_refused(seconds):
    arguments = ["serve", "--upstream", "http://127.0.0.1:1", "--drain-timeout", seconds]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert "--drain-timeout" in result.output
