"""The simulator signs thinking over all that precedes it, and refuses it anywhere else."""

import asyncio
import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.simulator import Reply, Simulator
from tests.dialects.harness import (
    RESPONSES,
    Chat,
    Responses,
    answer,
    drain,
    edge_over,
    events,
    kinds,
    post,
    sent,
    text,
    thinking,
    tool_use,
    user,
)

INTERLEAVED = [
    thinking("First Oslo."),
    text("Looking."),
    thinking("And Bergen."),
    tool_use(city="Oslo", days=1.0),
    {"type": "redacted_thinking", "data": "hidden"},
    tool_use(city="Bergen"),
]


async def take_turn(edge, dialect, history):
    said = dialect.said(await answer(edge, dialect.path, dialect.body(history)))
    history += said
    history += [dialect.result(id_, "Rain") for id_, _ in dialect.calls(said)] or [user("More")]


async def test_thinking_goes_back_where_it_stood(edge, simulator, dialect):
    simulator.responder = lambda request: Reply(INTERLEAVED)
    history = [user("Weather?")]
    for _ in range(3):
        await take_turn(edge, dialect, history)
    answers = [message for message in sent(simulator)["messages"] if message["role"] == "assistant"]
    assert [kinds(message) for message in answers] == [kinds({"content": INTERLEAVED})] * 2


async def test_streamed_thinking_goes_back_too(edge, simulator):
    simulator.script(Reply(INTERLEAVED))
    reply = await post(edge, RESPONSES, Responses.body([user("Weather?")], stream=True))
    stream, _ = await drain(reply)
    said = [e["item"] for e in events(stream) if e["type"] == "response.output_item.done"]
    results = [Responses.result(call_id, "Rain") for call_id, _ in Responses.calls(said)]
    await answer(edge, RESPONSES, Responses.body([user("Weather?"), *said, *results]))
    assert kinds(sent(simulator)["messages"][1]) == kinds({"content": INTERLEAVED})


async def test_an_edit_costs_only_the_thinking_after_it_and_only_once(edge, simulator, dialect):
    simulator.responder = lambda request: Reply("Done.", thinking="Hm.")
    history = [user("Weather?")]
    for _ in range(2):
        await take_turn(edge, dialect, history)
    history[history.index(user("More"))] = user("Less")
    for _ in range(2):
        await take_turn(edge, dialect, history)
    assert [kinds(message) for message in sent(simulator)["messages"][1::2]] == [
        ["thinking", "text"],
        ["text"],
        ["thinking", "text"],
    ]


async def test_moving_a_cache_marker_is_not_an_edit(edge, simulator, dialect):
    simulator.script(Reply("Done.", thinking="Hm."))
    history = [user("Weather?") | {"cache_control": {"type": "ephemeral"}}]
    await take_turn(edge, dialect, history)
    assert "cache_control" in sent(simulator)["messages"][0]["content"][0]
    await take_turn(edge, dialect, [user([text("Weather?")]), *history[1:]])
    assert kinds(sent(simulator)["messages"][1]) == ["thinking", "text"]


async def test_another_providers_reasoning_is_left_out(edge, simulator):
    foreign = {"type": "reasoning", "summary": [], "encrypted_content": "gAAAAB"}
    history = [user("Hi"), foreign, {"role": "assistant", "content": "Hello"}, user("Bye")]
    await answer(edge, RESPONSES, {"input": history})
    assert kinds(sent(simulator)["messages"][1]) == ["text"]


def drop(history, index):
    if len(history) > 1:
        del history[index]


def repeat(history, index):
    history.insert(index, copy.deepcopy(history[index]))


def swap(history, index):
    history[index], history[index - 1] = history[index - 1], history[index]


def reword(history, index):
    history[index] = json.loads(json.dumps(history[index]).replace("Looking.", "Looking!"))


def reserialise(history, index):
    for _, call in Chat.calls(history[index:]) + Responses.calls(history[index:]):
        arguments = json.loads(call["arguments"], parse_float=lambda n: int(float(n)))
        call["arguments"] = json.dumps(dict(reversed(arguments.items())), indent=1)


def instruct(history, index):
    history.insert(index, {"role": "developer", "content": "Be brief."})


def damage(history, index):
    history[index] = json.loads(json.dumps(history[index]).replace("aW5n", "aW5h"))


def forget(history, index):
    history[index].pop("encrypted_content", None)
    history[index].get("reasoning_details", [])[:1] = []


def rewind(history, index):
    del history[index + 1 :]


HABITS = [drop, repeat, swap, reword, reserialise, instruct, damage, forget, rewind]


@given(
    st.sampled_from([Chat, Responses]),
    st.lists(
        st.tuples(st.booleans(), st.none() | st.sampled_from(HABITS), st.integers(0, 40)),
        min_size=3,
        max_size=7,
    ),
)
def test_no_change_that_a_client_makes_to_its_history_is_refused(dialect, turns):
    async def converse():
        simulator, history = Simulator(), [user("Weather?")]
        edge = edge_over(simulator)
        for calls_tools, habit, index in turns:
            simulator.script(Reply(INTERLEAVED if calls_tools else INTERLEAVED[:2]))
            await take_turn(edge, dialect, history)
            if habit:
                habit(history, index % len(history))
        return [call.status for call in simulator.calls]

    assert asyncio.run(converse()) == [200] * len(turns)
