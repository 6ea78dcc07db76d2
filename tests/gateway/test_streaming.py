import asyncio

import pytest

from proxy.simulator import Fault, Reply
from tests.support.agent import CLAUDE_CODE, DESIGN, LOOKUP, rules
from tests.support.gateway import HAIKU, HEADERS, OPUS, until
from tests.support.simulated_api import words
from tests.support.upstreams import closing, event, opening, streaming


def ask(prompt=DESIGN):
    messages = [{"role": "user", "content": prompt}]
    return {"model": OPUS, "max_tokens": 9000, "stream": True, "messages": messages}


def delta(text):
    return event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})


def open_stream(rig, body):
    return rig.session.post(rig.url + "/v1/messages", json=body, headers=HEADERS)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
async def test_a_stream_split_at_every_byte_arrives_whole(start, line_end):
    whole = (opening() + delta("漢字 🦀 é") + closing()).replace(b"\n", line_end)

    async def byte_by_byte():
        for offset in range(len(whole)):
            yield whole[offset : offset + 1]
            for _ in range(4):  # Lets the gateway read this byte alone.
                await asyncio.sleep(0)

    rig = await start(upstream_app=streaming(byte_by_byte))
    assert (await rig.post(ask())).raw == whole
    assert (rig.records[0].outcome, rig.records[0].usage.output) == ("ok", 50)


@pytest.mark.parametrize("reply_model", ["requested", "actual"])
async def test_only_the_models_name_differs_in_a_routed_stream(start, reply_model):
    rest = b": a comment\n\n" + event("ping") + event("invented", model=HAIKU, n=10**30)
    rest += delta(f'event: message_stop\n"model": "{HAIKU}"') + closing() + event("afterwards")

    async def chunks():
        yield opening(HAIKU) + rest

    settings = rules(routing={"reply_model": reply_model})
    rig = await start(settings, upstream_app=streaming(chunks))
    answer = await rig.post(ask(LOOKUP), CLAUDE_CODE)
    assert answer.model == HAIKU
    assert answer.raw == opening(OPUS if reply_model == "requested" else HAIKU) + rest


@pytest.mark.parametrize("prompt", [DESIGN, LOOKUP], ids=["unrouted", "routed"])
async def test_each_event_reaches_the_client_before_the_next_is_made(start, prompt):
    part = {"type": "input_json_delta", "partial_json": '{"a"'}
    events = [opening(), *[event("content_block_delta", delta=part), event("ping")] * 3, closing()]
    received = asyncio.Semaphore(0)

    async def in_step():
        for each in events:
            yield each
            await received.acquire()

    rig = await start(upstream_app=streaming(in_step))
    async with asyncio.timeout(20), open_stream(rig, ask(prompt)) as response:
        for each in events:
            assert await response.content.readexactly(len(each)) == each
            received.release()


@pytest.mark.parametrize("prompt", [DESIGN, LOOKUP], ids=["unrouted", "routed"])
@pytest.mark.parametrize("failure", ["cut_after", "end_after", "error_after"])
async def test_a_broken_stream_ends_in_one_error_and_is_not_sent_again(rig, failure, prompt):
    rig.simulator.script(Reply(words(3000)))
    rig.simulator.fail_next(Fault(**{failure: 4}))
    kinds = [each["type"] for each in (await rig.post(ask(prompt))).events]
    assert kinds == ["message_start", "content_block_start", *["content_block_delta"] * 2, "error"]
    [call], [record] = rig.simulator.calls, rig.records
    assert record.outcome == "incomplete"
    assert record.usage.prompt == call.usage["input_tokens"]
    assert 0 < record.actual_usd <= call.usd


async def test_half_an_event_does_not_hide_the_failure(start):
    async def chunks():
        yield opening() + delta("unfinished")[:-9]

    rig = await start(upstream_app=streaming(chunks))
    assert [each["type"] for each in (await rig.post(ask())).events] == ["message_start", "error"]


async def test_clients_that_leave_together_cancel_their_calls_and_are_booked(rig):
    rig.simulator.responder = lambda request: Reply(words(6000))
    rig.simulator.fail_next(Fault(stall_after=20, count=30))
    streams = await asyncio.gather(*[open_stream(rig, ask(f"{DESIGN} {n}")) for n in range(30)])
    for stream in streams:
        await stream.content.readline()
    for stream in streams:
        stream.close()
    assert (await rig.get("/healthz")).status == 200
    await until(lambda: len(rig.records) == 30 and all(c.client_left for c in rig.simulator.calls))
    assert {record.outcome for record in rig.records} == {"incomplete"}
    booked = sum(record.usage.prompt for record in rig.records)
    assert booked == sum(call.usage["input_tokens"] for call in rig.simulator.calls)
