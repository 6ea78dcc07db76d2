import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agent import DESIGN, Agent, blocks_in, markers_in, rules, unmarked
from tests.support.gateway import OPUS, play
from tests.support.simulated_api import (
    HOUR,
    SHORT,
    assistant,
    text,
    tool,
    tool_result,
    tool_use,
    user,
    words,
)


@pytest.fixture
async def rig(start):
    return await start(rules("lossless", cache={"ttl": "client", "keepalive": {"enabled": False}}))


def one_shot(system, *blocks):
    return {"model": OPUS, "max_tokens": 100, "system": system, "messages": [user(*blocks)]}


async def test_a_client_with_no_markers_gets_tools_system_and_the_moving_end(rig):
    agent = Agent(rig, tools=[tool("first"), tool("Bash")], system=words(3000))
    await agent.say(DESIGN, calls="Bash")
    for step in (2, 4, 6):
        before = agent.prompt_tokens
        await agent.give("ok", calls="Bash")
        assert list(markers_in(agent.sent)) == ["tools[1]", "system[0]", f"messages[{step}][0]"]
        assert agent.read == before
    assert agent.record.savings["cache_markers"] > 0


async def test_a_client_that_marks_only_its_system_prompt_gets_the_end_too(rig):
    agent = Agent(rig, system=[text(3000, HOUR)])
    await agent.say(DESIGN)
    before = agent.prompt_tokens
    await agent.say(DESIGN)
    assert markers_in(agent.sent) == {"system[0]": "1h", "messages[2][0]": "5m"}
    assert agent.read == before


async def test_a_prompt_below_the_minimum_is_left_alone(rig):
    agent = Agent(rig, size=150, tools=None)
    await agent.say(DESIGN)
    assert agent.call.body == json.dumps(agent.fork(keep=-1).body).encode()


@pytest.mark.parametrize("marker", [None, SHORT], ids=["our markers", "the client's"])
async def test_a_turn_longer_than_the_lookback_still_reads_the_last_entry(rig, marker):
    agent = Agent(rig, marker=marker)
    await agent.say(DESIGN, words(3000))
    before = agent.prompt_tokens
    await agent.say(*[f"Note {number}." for number in range(25)])
    assert agent.read == before


async def test_a_clients_hour_stays_an_hour(start):
    agent = Agent(await start(), marker=HOUR)
    for _ in range(3):
        await agent.say(DESIGN)
        assert list(markers_in(agent.sent).values()) == ["1h", "1h"]


async def test_a_side_request_with_bare_markers_after_an_hour_turn_is_in_order(start):
    agent = Agent(await start(), marker=HOUR)
    await agent.say(DESIGN)
    agent.marker = SHORT
    await agent.say(*[f"Note {number}." for number in range(25)])
    ttls = list(markers_in(agent.sent).values())
    assert ttls == sorted(ttls)
    assert not agent.rig.refusals


async def test_a_shared_prefix_is_marked_where_it_stops_being_shared(rig):
    for number in range(40):
        await rig.post(one_shot("Answer.", text(6000), text(1500, word=f"q{number}")))
    assert list(markers_in(rig.sent[-1])) == ["messages[0][0]"]
    usage = rig.simulator.calls[-1].usage
    assert usage["cache_read_input_tokens"] >= 6000
    assert usage["cache_creation_input_tokens"] == 0


async def test_traffic_that_never_repeats_stops_paying_for_writes(rig):
    for number in range(40):
        await rig.post(one_shot(f"Case {number}.{words(3000)}", text(300)))
    assert not any(markers_in(body) for body in rig.sent[-10:])
    assert rig.records[0].savings["cache_markers"] < 0


async def test_a_conversation_is_cached_even_after_traffic_that_never_repeats(rig):
    for number in range(30):
        await rig.post(one_shot(f"Case {number}.{words(3000)}", text(300)))
    agent = Agent(rig)
    for _ in range(3):
        await agent.say(DESIGN)
    assert agent.read > 3000


async def test_markers_can_be_turned_off(start):
    agent = Agent(await start(rules(cache={"markers": False})))
    await agent.say(DESIGN)
    assert not markers_in(agent.sent)


@st.composite
def marked_requests(draw):
    """A valid request with up to four markers anywhere, nested and top-level ones included."""
    inner = text(600)
    body = {
        "model": OPUS,
        "max_tokens": 100,
        "tools": [tool("first"), tool("look")],
        "system": [text(900), text(900, word="b")],
        "messages": [
            user(text(600)),
            assistant(text(30), tool_use("t1")),
            user(
                tool_result("t1", [inner]),
                *[text(30) for _ in range(draw(st.sampled_from([0, 1, 24])))],
            ),
        ],
    }
    places = [block for _, block in blocks_in(body)]
    places.insert(7, inner)
    places = [*places[:9], *places[9:][-1:], body]
    chosen = sorted(draw(st.sets(st.integers(0, len(places) - 1), max_size=4)))
    hours = draw(st.integers(0, len(chosen)))
    for order, index in enumerate(chosen):
        places[index]["cache_control"] = HOUR if order < hours else SHORT
    return body


@pytest.mark.parametrize("ttl", ["auto", "1h"])
@settings(max_examples=8)
@given(st.lists(marked_requests(), min_size=8, max_size=12))
def test_any_markers_of_the_clients_keep_their_places_within_the_limit_and_order(ttl, bodies):
    async def scenario(rig):
        for body in bodies:
            if (await rig.post(body, {"x-api-key": "other"}, direct=True)).status != 200:
                continue  # A top-level marker that disagrees with the last block's.
            calls = len(rig.simulator.calls)
            assert (await rig.post(body)).status == 200
            [sent] = rig.sent[calls:]
            theirs, ours = markers_in(body), markers_in(sent)
            assert len(ours) <= 4
            assert list(ours.values()) == sorted(ours.values())
            assert all(ours[place] in (was, "1h") for place, was in theirs.items())
            assert unmarked(sent) == unmarked(body)

    play(scenario, rules("lossless", cache={"ttl": ttl}))


@pytest.mark.parametrize("tail_marker", [None, SHORT])
@pytest.mark.parametrize("notes", [1, 2])
async def test_the_part_before_a_tail_that_is_dropped_is_read_next_time(start, tail_marker, notes):
    rig = await start("lossless")
    agent, kept = Agent(rig, marker=tail_marker, thinking=None), []
    for turn in range(6):
        before = agent.prompt_tokens if turn else 0
        status = [f"Note {n}: this is step {turn}." for n in range(notes)]
        await agent.say(f"Part {turn}. {words(900)}", *status)
        del agent.messages[-2]["content"][-notes:]
        kept.append(before - agent.read)
    assert all(0 < unread < 50 for unread in kept[2:])


async def test_a_document_is_cached_though_the_client_marks_each_question(start):
    rig = await start("lossless")
    for number in range(3):
        agent = Agent(rig, marker=SHORT, thinking=None)
        await agent.say(words(9000), f"What does section {number} say?")
    assert agent.read > 12_000 and agent.written < 50
