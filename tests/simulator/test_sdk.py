"""The official SDK against the simulator, over a socket."""

import anthropic
import pytest
from aiohttp.test_utils import TestServer

from proxy.simulator import Fault, Reply, Simulator, create_app

TOOLS = [{"name": "weather", "input_schema": {"type": "object"}}]
SETTINGS = {
    "model": "claude-opus-5-6",
    "max_tokens": 2000,
    "tools": TOOLS,
    "system": "Be brief. " * 300,
    "thinking": {"type": "adaptive", "display": "summarized"},
    "cache_control": {"type": "ephemeral"},
}


@pytest.fixture
def sim():
    return Simulator()


@pytest.fixture
async def client(sim):
    async with (
        TestServer(create_app(sim)) as server,
        anthropic.AsyncAnthropic(
            base_url=str(server.make_url("")), api_key="dummy", max_retries=0
        ) as client,
    ):
        yield client


async def stream(client, messages):
    async with client.messages.stream(**SETTINGS, messages=messages) as events:
        return await events.get_final_message()


async def test_a_streamed_tool_loop_with_thinking(sim, client):
    call = {"type": "tool_use", "name": "weather", "input": {"city": "東京", "days": [1, 2, 3]}}
    sim.script(
        Reply([{"type": "text", "text": "Looking."}, call], thinking="I need the forecast."),
        Reply("Sunny.", thinking="That settles it."),
    )
    messages = [{"role": "user", "content": "Weather?"}]

    first = await stream(client, messages)
    assert first.stop_reason == "tool_use"
    assert first.content[0].thinking == "I need the forecast."
    assert first.content[2].input == call["input"]

    result = {"type": "tool_result", "tool_use_id": first.content[2].id, "content": "sun"}
    messages += [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = await stream(client, messages)
    assert second.content[1].text == "Sunny."
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 0

    messages += [
        {"role": "assistant", "content": second.content},
        {"role": "user", "content": "Thanks."},
    ]
    assert (await stream(client, messages)).stop_reason == "end_turn"

    result["content"] = "rain"
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        await stream(client, messages)


async def test_an_error_event_raises(sim, client):
    sim.fail_next(Fault(error_after=3, message="Overloaded"))
    with pytest.raises(anthropic.APIError, match="Overloaded"):
        await stream(client, [{"role": "user", "content": "Hello"}])


async def test_models_and_token_counts(client):
    assert "claude-haiku-5-5" in [model.id async for model in client.models.list()]
    assert (await client.models.retrieve("claude-haiku-4-5")).max_input_tokens == 200_000
    count = await client.messages.count_tokens(
        model="claude-sonnet-5-6", messages=[{"role": "user", "content": " a" * 10}]
    )
    assert count.input_tokens == 15
