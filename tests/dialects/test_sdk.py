"""The official SDKs, over HTTP, through the whole gateway."""

import asyncio
import json

import openai
import pydantic
import pytest

from proxy.simulator import Fault, Reply
from tests.dialects.harness import SCHEMA, SONNET, Chat, Responses, text, tool_use, user
from tests.dialects.recipes import assert_reads_the_cache, blocks_of, recipe
from tests.support.gateway import running

OPENING = [
    {"role": "system", "content": "You plan trips, and check the weather first. " * 80},
    user("Write a function that plans a trip from Oslo to 東京"),
]
ROWS = json.dumps([{"day": day, "sky": "rain"} for day in range(20)], indent=2)
SCRIPT = [
    Reply([text("Looking."), tool_use(city="Oslo"), tool_use(city="東京")], "Both ends."),
    Reply("Take a coat.", "Rain."),
    Reply([tool_use(city="Bergen")], "One more."),
    Reply("And boots."),
]


class CacheForecast(pydantic.BaseModel):
    sky: str


@pytest.fixture
async def rig(tmp_path):
    async with running(tmp_path) as rig:
        yield rig


@pytest.fixture
async def client(rig):
    async with openai.AsyncOpenAI(base_url=f"{rig.url}/v1", api_key="key", max_retries=0) as client:
        yield client


async def chat_turn(client, history, streamed):
    function = {"name": "weather", "parameters": SCHEMA}
    request = {"model": SONNET, "messages": history, "temperature": 0}
    request["tools"] = [{"type": "function", "function": function}]
    if streamed:
        request["stream_options"] = {"include_usage": True}
        async with client.chat.completions.stream(**request) as stream:
            completion = await stream.get_final_completion()
    else:
        completion = await client.chat.completions.create(**request)
    message = completion.choices[0].message
    history += [message, *(Chat.result(call.id, ROWS) for call in message.tool_calls or ())]
    return message.content or "", completion.usage.prompt_tokens_details.cached_tokens


async def responses_turn(client, history, streamed):
    request = Responses.body(history, model=SONNET, reasoning={"summary": "auto"})
    if streamed:
        async with client.responses.stream(**request) as stream:
            response = await stream.get_final_response()
    else:
        response = await client.responses.create(**request)
    calls = [item for item in response.output if item.type == "function_call"]
    history += [*response.output, *(Responses.result(call.call_id, ROWS) for call in calls)]
    return response.output_text, response.usage.input_tokens_details.cached_tokens


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("take_turn", [chat_turn, responses_turn])
async def test_a_task_of_several_turns(rig, client, take_turn, streamed):
    rig.simulator.script(*SCRIPT)
    history = list(OPENING)
    turns = [await take_turn(client, history, streamed) for _ in range(2)]
    history.append(user("Yes, go on"))
    turns += [await take_turn(client, history, streamed) for _ in range(2)]

    calls, last = rig.simulator.calls, rig.sent[-1]
    assert [said for said, _ in turns] == ["Looking.", "Take a coat.", "", "And boots."]
    assert [read for _, read in turns] == [call.usage["cache_read_input_tokens"] for call in calls]
    assert_reads_the_cache(calls)
    assert [call["input"]["city"] for call in blocks_of(last, "tool_use")] == [
        "Oslo",
        "東京",
        "Bergen",
    ]
    assert len(blocks_of(last, "thinking")) == 3
    assert all(len(result["content"]) < len(ROWS) for result in blocks_of(last, "tool_result"))
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


async def test_structured_output(rig, client):
    rig.simulator.responder = lambda request: Reply('{"sky": "rain"}')
    completion = await client.chat.completions.parse(
        model=SONNET, messages=OPENING, response_format=CacheForecast
    )
    response = await client.responses.parse(model=SONNET, input=OPENING, text_format=CacheForecast)
    assert (
        completion.choices[0].message.parsed == response.output_parsed == CacheForecast(sky="rain")
    )
    assert [body["output_config"]["format"]["schema"]["required"] for body in rig.sent] == [
        ["sky"]
    ] * 2


@pytest.mark.parametrize("fault", [Fault(cut_after=3), Fault(end_after=3), Fault(error_after=3)])
@pytest.mark.parametrize("take_turn", [chat_turn, responses_turn])
async def test_a_failed_stream_raises(rig, client, take_turn, fault):
    rig.simulator.fail_next(fault)
    with pytest.raises(openai.APIError, match=r"upstream's stream|Simulated failure"):
        await take_turn(client, list(OPENING), streamed=True)
    assert len(rig.simulator.calls) == 1


async def test_errors_are_the_sdks_own(rig, client):
    rig.simulator.fail_next(Fault(status=429))
    with pytest.raises(openai.RateLimitError, match="Simulated failure"):
        await client.responses.create(model=SONNET, input="Hi")
    with pytest.raises(openai.BadRequestError) as refused:
        await client.chat.completions.create(model=SONNET, messages=OPENING, n=2)
    assert refused.value.param == "n"


async def test_the_models_are_listed(client):
    assert {"auto", SONNET} <= {model.id async for model in client.models.list()}


async def test_the_recipes_work(rig, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    with_openai, with_anthropic = {}, {}
    await asyncio.to_thread(exec, recipe("The `openai` SDK", "python", rig.url), with_openai)
    with with_openai["client"]:
        assert with_openai["completion"].choices[0].message.content
        assert with_openai["response"].output_text
    exec(recipe("The `anthropic` SDK", "python", rig.url), with_anthropic)
    with with_anthropic["client"] as client:
        assert "auto" in {model.id for model in await asyncio.to_thread(client.models.list)}
