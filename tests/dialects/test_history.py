import asyncio
import base64
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.simulator import Reply, Simulator
from tests.dialects.harness import (
    CHAT,
    RESPONSES,
    SONNET,
    Chat,
    Fixed,
    Responses,
    answer,
    call_stream,
    drain,
    edge_over,
    events,
    frames,
    kinds,
    post,
    sent,
    text,
    tool_use,
    user,
)

AWKWARD = '{"z":123456789012345678901234567890,"y":1.10,"x":"é\\ud800","w":[-0,1E400],"\\udc00":0}'
PIXEL = "data:image/png;base64,iVBORw0KGgo="


def assistant(words):
    return {"role": "assistant", "content": words}


def developer(words):
    return {"role": "developer", "content": words}


def chat_call(call_id, arguments="{}"):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


@given(
    st.sampled_from([Chat, Responses]),
    st.sampled_from([SONNET, "claude-haiku-4-5"]),
    st.lists(st.lists(st.sampled_from([user, developer]), max_size=3), min_size=2, max_size=5),
    st.integers(0, 2),
)
def test_a_longer_history_gives_a_longer_prompt_with_the_same_start(dialect, model, turns, calls):
    async def converse():
        reply = Reply([text("On it."), *[tool_use(city="Oslo")] * calls], thinking="Hm.")
        simulator = Simulator(responder=lambda request: reply)
        edge, history = edge_over(simulator), [developer("Be brief."), user("Hi")]
        for number, speakers in enumerate(turns):
            history += [speak(f"Turn {number}") for speak in speakers]
            said = dialect.said(
                await answer(edge, dialect.path, dialect.body(history, model=model))
            )
            history += said + [dialect.result(id_, "Rain") for id_, _ in dialect.calls(said)]
            history += [] if calls else [user("Go on")]
        return [json.loads(call.body) for call in simulator.calls]

    bodies = asyncio.run(converse())
    for earlier, later in pairwise(bodies):
        assert later | {"messages": later["messages"][: len(earlier["messages"])]} == earlier


async def test_a_late_instruction_keeps_its_role_where_the_model_has_one(edge, simulator, dialect):
    history = [developer("A"), user("Hi"), assistant("Hello"), developer("B"), user("Bye")]
    await answer(edge, dialect.path, dialect.body(history))
    assert sent(simulator)["system"] == [text("A")]
    assert sent(simulator)["messages"][2:] == [
        user([text("Bye")]),
        {"role": "system", "content": [text("B")]},
    ]
    await answer(edge, dialect.path, dialect.body(history, model="claude-sonnet-4-6"))
    reminder = text("<system-reminder>\nB\n</system-reminder>")
    assert sent(simulator)["messages"][2:] == [user([text("Bye"), reminder])]


@pytest.mark.parametrize(
    "history",
    [
        [developer("Write a poem.")],
        [assistant("Welcome!"), user("Hi")],
        [user("Hi"), assistant("Well,")],
        [user(""), assistant(" "), user([text("\n"), text("Hi")])],
        [user("Hi"), chat_call("a"), user("Never mind")],
        [user("Hi"), Chat.result("lost", "Rain")],
        [user("Hi"), chat_call("a"), user("Hurry"), Chat.result("a", "")],
        [user("Hi"), chat_call("a", '{"city": "Os'), Chat.result("a", "Bad JSON")],
    ],
)
async def test_histories_that_claude_would_refuse_are_mended(edge, history):
    assert (await answer(edge, CHAT, {"messages": history}))["choices"][0]["message"]["content"]


async def test_foreign_call_ids_become_valid_and_unique(edge, simulator):
    rounds = [[chat_call(id_), Chat.result(id_, "Rain")] for id_ in ("f:0", "f:0", "f_0_2")]
    await answer(edge, CHAT, {"messages": [user("Hi"), *rounds[0], *rounds[1], *rounds[2]]})
    blocks = [message["content"][0] for message in sent(simulator)["messages"][1:]]
    ids = ["f_0", "f_0_2", "f_0_2_2"]
    assert [block["id"] for block in blocks[::2]] == ids
    assert [block["tool_use_id"] for block in blocks[1::2]] == ids


async def test_schemas_and_arguments_reach_upstream_exactly(dialect):
    said = (
        chat_call("a", AWKWARD)
        if dialect is Chat
        else {"type": "function_call", "call_id": "a", "name": "f", "arguments": AWKWARD}
    )
    body = dialect.body([user("Hi \udfff"), said, dialect.result("a", AWKWARD)], model=SONNET)
    inner = Fixed(*frames())
    raw = json.dumps(body).replace('{"type": "string"}', AWKWARD).encode()
    await drain(await post(edge_over(inner), dialect.path, raw))
    upstream = inner.requests[0].body.decode()
    assert f'"city":{AWKWARD}' in upstream
    assert f'"input":{AWKWARD}' in upstream
    assert '"Hi \\udfff"' in upstream
    assert json.loads(upstream)["messages"][2]["content"][0]["content"] == AWKWARD


async def test_arguments_reach_the_client_exactly(dialect):
    call = f'{{"type":"tool_use","id":"a","name":"weather","input":{AWKWARD}}}'
    message = f'{{"id":"m","model":"m","content":[{call}],"stop_reason":"tool_use"}}'
    edge = edge_over(Fixed(message.encode(), content_type="application/json"))
    said = dialect.said(await answer(edge, dialect.path, dialect.body([user("Hi")])))
    assert dialect.calls(said)[0][1]["arguments"] == AWKWARD

    edge = edge_over(Fixed(*frames(call_stream("weather", AWKWARD))))
    reply = await post(edge, dialect.path, dialect.body([user("Hi")], stream=True))
    assert json.dumps(AWKWARD) in json.dumps(events((await drain(reply))[0]))


async def test_images_and_files_in_chat(edge, simulator):
    notes = "data:text/markdown;base64," + base64.b64encode("\ufeff# Café".encode()).decode()
    parts = [
        {"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERg=="}},
        {"type": "file", "file": {"file_data": notes, "filename": "notes.md"}},
    ]
    await answer(edge, CHAT, {"messages": [user(parts)]})
    message = sent(simulator)["messages"][0]
    assert kinds(message) == ["image", "image", "document", "document"]
    assert [block["source"] for block in message["content"]] == [
        {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="},
        {"type": "url", "url": "https://example.com/a.png"},
        {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="},
        {"type": "text", "media_type": "text/plain", "data": "# Café"},
    ]


async def test_a_tool_can_return_an_image(edge, simulator):
    output = [{"type": "input_text", "text": "Here"}, {"type": "input_image", "image_url": PIXEL}]
    call = {"type": "function_call", "call_id": "a", "name": "view", "arguments": ""}
    await answer(edge, RESPONSES, {"input": [user("Look"), call, Responses.result("a", output)]})
    assert kinds(sent(simulator)["messages"][2]["content"][0]) == ["text", "image"]
