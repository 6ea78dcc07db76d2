"""Advice to start afresh, as a header and from the endpoint."""

import pytest

from tests.support.agent import CLAUDE_CODE, CODE, Agent, rules
from tests.support.gateway import HEADERS, OPUS, running
from tests.support.simulated_api import words

ADVICE = "x-tokenthrift-advice"
SESSION = {"x-tokenthrift-session": "night run/7"}
SMALL_WINDOW = rules("lossless", models={OPUS: {"window": 20_000}})


async def advice(rig, name, headers=HEADERS):
    return await rig.get(f"/tokenthrift/advice/{name}", headers)


@pytest.mark.parametrize("stream", [False, True])
async def test_advises_once_the_window_is_three_quarters_full(tmp_path, stream):
    async with running(tmp_path, SMALL_WINDOW) as rig:
        agent = Agent(rig, stream=stream)
        await agent.say(CODE, calls="Read")
        await agent.give(words(9_000), calls="Read")
        assert ADVICE not in agent.answer.headers
        calm = (await advice(rig, agent.record.conversation)).json
        assert (calm["start_afresh"], calm["reasons"]) == (False, [])

        await agent.give(words(4_200))
        assert agent.answer.headers[ADVICE] == "start_afresh; window_full"
        full = (await advice(rig, agent.record.conversation)).json
        assert (full["start_afresh"], full["reasons"]) == (True, ["window_full"])
        assert full["fill"] == agent.prompt_tokens / 20_000


@pytest.mark.parametrize(
    ("headers", "model", "window"),
    [
        (CLAUDE_CODE, OPUS, 400_000),
        (CLAUDE_CODE | {"anthropic-beta": "context-1m-2025-08-07"}, OPUS, 1_000_000),
        (CLAUDE_CODE, "auto", 1_000_000),
        ({}, OPUS, 1_000_000),
    ],
)
async def test_the_window_is_the_one_that_the_client_budgets(tmp_path, headers, model, window):
    async with running(tmp_path, "lossless") as rig:
        agent = Agent(rig, size=309_000, headers=headers, model=model)
        await agent.say(CODE)
        assert (await advice(rig, agent.record.conversation)).json["window_tokens"] == window
        assert (ADVICE in agent.answer.headers) == (window == 400_000)


async def test_fill_counts_what_trimming_left_out(tmp_path):
    trimming = rules("aggressive", models={OPUS: {"window": 30_000}}, routing={"enabled": False})
    async with running(tmp_path, trimming) as rig:
        agent = Agent(rig, thinking=None)
        await agent.say(CODE, calls="Read")
        for _ in range(4):
            await agent.give(words(5_100), calls="Read")
        assert agent.prompt_tokens < 15_000
        assert agent.answer.headers[ADVICE] == "start_afresh; window_full"


async def test_advises_on_the_fifth_same_error_and_stops_when_the_tool_works(tmp_path):
    async with running(tmp_path) as rig:
        agent = Agent(rig, headers=SESSION)
        await agent.say(CODE, calls="Bash")
        for attempt in range(5):
            assert ADVICE not in agent.answer.headers
            if attempt:
                await agent.give("Saved.", calls="Bash")
            await agent.give(f"1 failed in 0.{attempt}7s", failed=True, calls="list_orders")
        assert agent.answer.headers[ADVICE] == "start_afresh; repeated_error"

        await rig.restart("balanced")
        stuck = (await advice(rig, "night%20run%2F7")).json
        assert (stuck["reasons"], stuck["same_error_streak"]) == (["repeated_error"], 5)

        await agent.give("Saved.", calls="Bash")
        await agent.give("3 passed")
        assert ADVICE not in agent.answer.headers
        assert not (await advice(rig, "night%20run%2F7")).json["start_afresh"]


async def test_different_errors_and_resent_requests_are_no_streak(tmp_path):
    async with running(tmp_path) as rig:
        agent = Agent(rig)
        await agent.say(CODE, calls="Bash")
        for attempt in range(6):
            await agent.give(f"no such order: {attempt}", failed=True, calls="Bash")
            assert ADVICE not in agent.answer.headers
        for _ in range(6):
            agent.messages.pop()
            assert ADVICE not in (await agent.send(calls="Bash")).headers


async def test_a_session_is_advised_by_its_latest_main_conversation(tmp_path):
    async with running(tmp_path, SMALL_WINDOW) as rig:
        await Agent(rig, size=17_100, headers=SESSION).say(CODE)
        await Agent(rig, headers=SESSION | {"x-claude-code-agent-id": "a"}).say(CODE)
        assert (await advice(rig, "night%20run%2F7")).json["start_afresh"]
        await Agent(rig, headers=SESSION).say("Go on from the notes.")
        assert not (await advice(rig, "night%20run%2F7")).json["start_afresh"]


async def test_another_credential_learns_nothing(tmp_path):
    async with running(tmp_path) as rig:
        agent = Agent(rig, headers={"x-tokenthrift-session": "mine"})
        await agent.say(CODE)
        unknown = await advice(rig, "nothing")
        assert unknown.status == 404
        for name in ("mine", agent.record.conversation):
            assert (await advice(rig, name)).status == 200
            for headers in ({"x-api-key": "sk-other"}, {}):
                refused = await advice(rig, name, headers)
                assert (refused.status, refused.raw) == (404, unknown.raw)
        assert len(rig.simulator.calls) == 1
