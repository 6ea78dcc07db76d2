import asyncio
import re
import sys

import aiohttp
import pytest
from aiohttp import web

from proxy.http import TransportError
from proxy.simulator import Fault, Reply, create_app
from tests.support.simulated_api import (
    ADAPTIVE,
    HAIKU,
    OPUS,
    SHORT,
    Api,
    text,
    user,
    words,
)

MARKED = user(text(900, SHORT))
BODY = {"model": OPUS, "max_tokens": 100, "messages": [MARKED]}


def names(stream):
    return re.findall(r"event: (\w+)", stream.decode())


async def test_a_status_fault_has_a_model_and_a_count():
    api = Api()
    api.sim.fail_next(Fault(status=429, headers={"retry-after": "3"}, model=HAIKU, count=2))
    responses = [await api.send(MARKED, model=model) for model in (OPUS, HAIKU, HAIKU, HAIKU)]
    assert [response.status for response in responses] == [200, 429, 429, 200]
    assert responses[1].headers["retry-after"] == "3"
    assert b"rate_limit_error" in await responses[1].read()
    assert api.sim.calls[3].usage["cache_read_input_tokens"] == 0


async def test_a_cut_stream_bills_the_input_and_the_output_so_far():
    api = Api()
    api.sim.script(Reply(words(36)))  # Four deltas of nine tokens.
    api.sim.fail_next(Fault(cut_after=3))
    with pytest.raises(TransportError):
        await (await api.send(MARKED, stream=True)).read()
    assert api.sim.total_usd == pytest.approx((900 * 5 + 9 * 20) / 1e6)
    assert not api.sim.calls[0].client_left


@pytest.mark.parametrize(
    ("fault", "events", "micro_usd"),
    [
        (Fault(end_after=2), ["message_start", "content_block_start"], 4500),
        (Fault(error_after=1, pings=True, pace=0.001), ["message_start", "ping", "error"], 4500),
        (Fault(error_after=0), ["error"], 0),
    ],
)
async def test_streams_that_end_badly(fault, events, micro_usd):
    api = Api()
    api.sim.fail_next(fault)
    response = await api.send(MARKED, stream=True)
    assert (response.status, names(await response.read())) == (200, events)
    assert api.sim.total_usd == pytest.approx(micro_usd / 1e6)


async def test_an_entry_is_unreadable_until_its_writer_has_begun():
    api = Api()
    api.sim.fail_next(Fault(delay=60))
    slow = asyncio.create_task(api.send(MARKED))
    await asyncio.sleep(0)
    assert await api.read(MARKED) == 0
    slow.cancel()
    await asyncio.wait([slow])
    assert (api.sim.calls[0].status, api.sim.calls[0].client_left) == (None, True)


@pytest.fixture
async def served():
    """Run as `web.run_app` would, where aiohttp itself does not cancel handlers."""
    sim = Api().sim
    runner = web.AppRunner(create_app(sim))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    async with aiohttp.ClientSession(url, headers={"authorization": "Bearer secret"}) as http:
        yield sim, http
    await runner.cleanup()


@pytest.mark.parametrize("stream", [True, False])
async def test_a_cut_and_the_bill_over_http(served, stream):
    _, http = served
    assert (await http.post("/_simulator/fault", json={"cut_after": 2})).status == 204
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await http.post("/v1/messages", json={**BODY, "stream": stream})).read()
    bill = await (await http.get("/_simulator/bill")).json()
    assert bill["total_usd"] == pytest.approx(0.0045 if stream else 0.0051)
    assert "secret" not in str(bill)


@pytest.mark.parametrize("fields", [{"cut": 2}, {"status": 200}, {"delay": "soon"}])
async def test_a_bad_fault_is_refused_by_name(served, fields):
    response = await served[1].post("/_simulator/fault", json=fields)
    assert response.status == 400
    assert next(iter(fields)) in await response.text()


@pytest.mark.parametrize("fault", [Fault(hang=True), Fault(stall_after=2)])
async def test_a_client_that_leaves_is_noticed(served, fault):
    sim, http = served
    sim.fail_next(fault)
    with pytest.raises(TimeoutError):
        async with (
            asyncio.timeout(0.3),
            http.post("/v1/messages", json={**BODY, "stream": True}) as r,
        ):
            await r.read()
    for _ in range(500):
        if sim.calls and sim.calls[0].client_left:
            break
        await asyncio.sleep(0.01)
    assert sim.calls[0].client_left


async def test_the_command_prints_its_port_and_serves():
    arguments = ("-c", "from proxy.cli import main; main()", "simulate", "--port", "0")
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        line = (await process.stdout.readline()).decode()
        assert line.startswith("Simulated Anthropic API on http://127.0.0.1:")
        async with aiohttp.ClientSession(line.split()[-1], headers={"x-api-key": "k"}) as http:
            response = await http.post("/v1/messages", json={**BODY, "thinking": ADAPTIVE})
            assert [b["type"] for b in (await response.json())["content"]] == ["thinking", "text"]
    finally:
        process.terminate()
        await process.wait()
