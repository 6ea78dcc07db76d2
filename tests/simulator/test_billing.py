import pytest

from proxy.simulator import Reply
from tests.support.simulated_api import (
    HAIKU,
    OPUS,
    SHORT,
    SONNET,
    Api,
    text,
    tool,
    user,
)


@pytest.mark.parametrize(
    ("fields", "tokens", "micro_usd"),
    [
        ({"model": OPUS}, 3000, 12_000 + 600),
        ({"model": SONNET}, 3000, 6000 + 300),
        ({"model": "claude-fable-5-2"}, 3000, 24_000 + 1200),
        ({"model": "claude-haiku-4-5"}, 3000, 3000 + 150),
        ({"model": HAIKU}, 99_999, 9999.9 + 15),
        ({"model": HAIKU}, 100_002, 50_001 + 75),
        ({"inference_geo": "us"}, 3000, 13_860),
        ({"model": "claude-opus-5-5", "speed": "fast", "inference_geo": "us"}, 3000, 27_720),
        ({"model": "claude-opus-4-6", "speed": "fast"}, 3000, 15_000 + 750),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_prices(fields, tokens, micro_usd, stream):
    api = Api()
    await (await api.send(user(text(tokens)), stream=stream, **fields)).read()
    assert api.sim.total_usd == pytest.approx(micro_usd / 1e6)


async def test_cache_reads_count_towards_the_price_step():
    api = Api()
    await api.ask(user(text(99_000, SHORT)), model=HAIKU)
    await api.ask(user(text(99_000, SHORT), text(3000)), model=HAIKU)
    assert api.sim.calls[1].usd == pytest.approx((4950 + 1500 + 75) / 1e6)


async def test_the_token_ratio_is_a_setting():
    assert await Api({"tokens_per_o200k": 2}).split(user(text(30))) == (0, 0, 0, 40)


async def test_forced_choice_adds_hidden_tokens():
    api, fields = Api(), {"model": "claude-opus-5", "tools": [tool("look")]}
    free = await api.split(user(text(3)), **fields)
    forced = await api.split(user(text(3)), tool_choice={"type": "any"}, **fields)
    assert forced[3] - free[3] == 406 - 286


async def test_counting_tokens_is_free_and_leaves_the_cache_alone():
    api, prompt = Api(), user(text(900, SHORT))
    assert await api.ask(prompt, path="/v1/messages/count_tokens") == {"input_tokens": 900}
    assert api.sim.total_usd == 0
    assert await api.read(prompt) == 0


async def test_a_reply_stops_at_max_tokens():
    reply = await Api().ask(user(text(3)), max_tokens=15)
    assert (reply["stop_reason"], reply["usage"]["output_tokens"]) == ("max_tokens", 15)
    assert reply["content"] == [text(15)]


async def test_overridden_usage_is_what_is_billed():
    api = Api()
    searched = {"cache_creation_input_tokens": 1000, "server_tool_use": {"web_search_requests": 2}}
    iterations = [{"input_tokens": 1000}, {"model": SONNET, "output_tokens": 100}]
    api.sim.script(
        Reply(output_tokens=10, closing_usage=searched), Reply(usage={"iterations": iterations})
    )
    for _ in range(2):
        await (await api.send(user(text(3)), stream=True)).read()
    assert [call.usd for call in api.sim.calls] == pytest.approx([0.02 + 5212 / 1e6, 0.005])


async def test_the_responder_sees_the_request_and_bodies_can_go_unkept():
    api = Api({"keep_bodies": False})
    api.sim.responder = lambda r: Reply(
        f"{r.model} {r.tools[0]['name']}{r.messages[-1]['content']}"
    )
    reply = await api.ask({"role": "user", "content": "!"}, tools=[tool("look")])
    assert reply["content"][0]["text"] == "claude-opus-5-6 look!"
    assert api.sim.calls[0].body is None
