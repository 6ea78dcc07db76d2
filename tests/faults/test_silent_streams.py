"""While upstream is silent, or sends only empty thinking, the client still hears something."""

import asyncio
import gc
import json

import openai
import pytest

from proxy.server.pings import PingedStream
from tests.dialects.harness import CHAT, RESPONSES, frames, text_stream, thinking, user
from tests.support.gateway import HAIKU, HEADERS, SONNET
from tests.support.upstreams import streaming

MESSAGES = "/v1/messages"
PINGS = {
    MESSAGES: b'event: ping\ndata: {"type": "ping"}\n\n',
    CHAT: b": ping\n\n",
    RESPONSES: b"event: response.in_progress\n",
}
BODY = {"model": SONNET, "stream": True, "max_tokens": 9, "messages": [user("Hi")], "input": "Hi"}
ROUTED = "rules: [{name: small, tier: haiku}]"
WITH_A_FALLBACK = f"{{extends: observe, upstreams: {{{SONNET}: [anthropic, anthropic/{HAIKU}]}}}}"


async def read_with_a_pause(start, path, before, after, pings, rules="observe", **timeouts):
    """Upstream sends `after` only once the client has had this many pings."""
    heard = asyncio.Event()

    async def chunks():
        yield before
        await heard.wait()
        yield after

    rig, received = await start(rules, streaming(chunks), **timeouts), b""
    async with (
        asyncio.timeout(20),
        rig.session.post(rig.url + path, json=BODY, headers=HEADERS) as reply,
    ):
        async for chunk in reply.content.iter_any():
            received += chunk
            # A Responses stream opens with one such event in any case.
            if received.count(PINGS[path]) >= pings + (path == RESPONSES):
                heard.set()
    assert rig.records[0].model == (HAIKU if rules == ROUTED else SONNET)
    assert (reply.headers["x-accel-buffering"], rig.records[0].outcome) == ("no", "ok")
    return received


@pytest.mark.parametrize("path", PINGS)
async def test_silence_is_filled_with_pings_between_whole_events(start, path):
    stream = b"".join(frames(text_stream("One", "Two")))
    cut = stream.index(b"Two")
    received = await read_with_a_pause(start, path, stream[:cut], stream[cut:], 3, ping=0.02)
    if path == MESSAGES:
        assert received.replace(PINGS[path], b"") == stream
    elif path == RESPONSES:
        events = [json.loads(line[6:]) for line in received.splitlines() if line[:5] == b"data:"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        last = [event for event in events if event["type"] == "response.in_progress"][-1]
        assert (
            openai.types.responses.Response.construct(**last["response"]).output_text[:3] == "One"
        )
    else:
        assert received.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
async def test_hidden_thinking_is_heard_at_once(start, path):
    hidden = [thinking(""), {"type": "thinking_delta", "thinking": ""}]
    stream = frames(hidden, text_stream("Done"))
    before, after = b"".join(stream[:3]), b"".join(stream[3:])
    assert b"Done" in await read_with_a_pause(start, path, before, after, 1, ping=3600)


@pytest.mark.parametrize("rules", [ROUTED, WITH_A_FALLBACK], ids=["routed", "fallback"])
@pytest.mark.parametrize(("path", "events"), [(MESSAGES, 0), (MESSAGES, 1), (CHAT, 0)])
async def test_a_stream_that_could_be_replaced_is_not_held_for_long(
    start, monkeypatch, rules, path, events
):
    monkeypatch.setattr("proxy.gateway.reply._HOLD_SECONDS", 0.02)
    for module in ("proxy.gateway.reply", "proxy.upstream.dispatch"):
        monkeypatch.setattr(f"{module}.FIRST_EVENT_SECONDS", 0.02)
    stream = frames(text_stream("Done"))
    before, after = b"".join(stream[:events]), b"".join(stream[events:])
    assert b"Done" in await read_with_a_pause(start, path, before, after, 2, rules, ping=0.02)


@pytest.mark.parametrize("pings", [0, 1])
async def test_an_ended_stream_is_freed_without_the_garbage_collector(start, pings):
    first, *rest = frames(text_stream("One"))
    gc.collect()
    gc.disable()
    try:
        await read_with_a_pause(start, MESSAGES, first, b"".join(rest), pings, ping=0.02)
        await asyncio.sleep(0.1)
        assert not [each for each in gc.get_objects() if type(each) is PingedStream]
    finally:
        gc.enable()
