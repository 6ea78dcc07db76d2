import anthropic
import pytest
from aiohttp import web

from proxy.gateway.overload_tracker import COOLDOWN_SECONDS
from proxy.simulator import Fault
from tests.support.agent import LOOKUP, TOOLS
from tests.support.gateway import HAIKU, OPUS
from tests.support.upstreams import USAGE, serving_with

AT_ONCE = {"retry-after-ms": "1"}


async def ask(rig, number=0):
    """With the SDK's default of three attempts."""
    async with anthropic.AsyncAnthropic(base_url=rig.url, api_key="sk-test-key") as client:
        messages = [{"role": "user", "content": f"{LOOKUP} In module {number}."}]
        request = {"model": OPUS, "max_tokens": 2000, "tools": TOOLS, "messages": messages}
        return await client.messages.create(**request)


def models(rig):
    return [body["model"] for body in rig.sent]


@pytest.mark.parametrize("status", [429, 529])
async def test_an_outage_adds_one_call_to_the_clients_attempts_and_soon_none(start, status):
    rig = await start()
    rig.simulator.fail_next(Fault(status=status, count=1000, headers=AT_ONCE))
    calls = []
    for number in range(5):
        before = len(rig.simulator.calls)
        with pytest.raises(anthropic.APIStatusError) as raised:
            await ask(rig, number)
        assert raised.value.status_code == status
        calls.append(models(rig)[before:])
    assert calls == [[HAIKU, OPUS, OPUS, OPUS]] * 3 + [[OPUS] * 3] * 2
    assert len(rig.records) == len(rig.simulator.calls)


async def test_a_routed_model_that_stays_overloaded_is_tried_once_a_minute(start):
    rig = await start()
    rig.simulator.fail_next(Fault(status=529, model=HAIKU, count=4))
    for number in range(10):
        rig.clock.now += COOLDOWN_SECONDS if number in (5, 8) else 0
        await ask(rig, number)
    twice = [HAIKU, OPUS]
    assert models(rig) == [*twice * 3, OPUS, OPUS, *twice, OPUS, OPUS, HAIKU, HAIKU]


async def test_a_reset_on_a_pooled_connection_is_retried_by_the_client_alone(start):
    transports = []

    async def resets_on_reuse(request):
        await request.read()
        if request.transport in transports:
            transports.append(None)
            request.transport.abort()
        else:
            transports.append(request.transport)
        return web.json_response({"id": "msg_1", "model": OPUS, "content": [], "usage": USAGE})

    rig = await start(upstream_app=serving_with(resets_on_reuse))
    for number in range(2):
        await ask(rig, number)
    assert [record.outcome for record in rig.records] == ["ok", "error", "ok"]
    assert len(transports) == 3
