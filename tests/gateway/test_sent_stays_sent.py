"""A block keeps the form in which it first went upstream."""

import asyncio
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.simulator import Assumptions
from tests.support.agent import (
    BYPASS,
    DESIGN,
    LOOKUP,
    Agent,
    blocks_in,
    results_in,
    rules,
    table,
    unmarked,
)
from tests.support.gateway import play
from tests.support.simulated_api import SHORT

COUNT = "/v1/messages/count_tokens"
RULES = [
    *("observe", "lossless", "balanced", "aggressive"),
    rules(formats={"enabled": False}),
    rules(formats={"tools": {"*": "json"}}),
]
EVENTS = st.sampled_from(["step", "bypass", "fork", "rewind", "resend", "new key", "pause", *RULES])


async def step(agent, number, headers=None):
    if agent.open_calls:
        calls = "list_orders" if number % 3 else None
        await agent.give(table(rows=10, start=number), calls=calls, headers=headers)
    else:
        await agent.say((DESIGN, LOOKUP)[number % 2], calls="list_orders", headers=headers)


@settings(max_examples=10)
@given(st.lists(EVENTS, min_size=8, max_size=12), st.sampled_from([None, SHORT]))
def test_a_block_keeps_its_first_form_whatever_happens(events, marker):
    async def scenario(rig):
        agents, forms = [Agent(rig, marker=marker)], {}
        for number, event in enumerate(["step", "step", *events]):
            agent = agents[number % len(agents)]
            if event in RULES:
                await rig.restart(event)
            elif event == "fork":
                agents.append(agent.fork())
            elif event == "rewind":
                del agent.messages[max(len(agent.messages) - 4, 0) :]
            elif event == "resend" and agent.messages:
                await agent.fork(keep=-1).send()
            elif event == "new key":
                agent.headers["x-api-key"] = f"key-{number}"
            elif event == "pause":
                await rig.idle(7200)
            await step(agent, number, BYPASS if event == "bypass" else None)
            theirs = [b for _, b in blocks_in(agent.body) if b.get("type") == "tool_result"]
            for block, form in zip(theirs, results_in(agent.sent), strict=True):
                assert forms.setdefault((block["tool_use_id"], block["content"]), form) == form
        assert not rig.refusals
        assert any(form != original for (_, original), form in forms.items())

    play(scenario)


async def with_a_rewrite(rig, **options):
    agent = Agent(rig, **options)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table())
    assert results_in(agent.sent) != [table()]
    return agent


async def lose_the_data_folder(rig):
    await rig.stop()
    shutil.rmtree(rig.data_dir)
    await rig.restart("balanced")


async def test_old_results_keep_their_bytes_through_a_year_a_restart_and_a_reload(start):
    rig = await start(rules("lossless"))
    agent = await with_a_rewrite(rig)
    before = unmarked(agent.sent)
    await rig.idle(365 * 86_400)
    await agent.say(DESIGN)
    await rig.restart(rules("lossless"))
    await rig.edit_rules(rules("observe"))
    await agent.say(DESIGN)
    assert unmarked(agent.sent)[: len(before)] == before


async def test_an_encoder_whose_output_has_changed_is_not_trusted(start, monkeypatch, caplog):
    rig = await start("lossless")
    agent = await with_a_rewrite(rig)
    await rig.restart("lossless")
    monkeypatch.setattr("proxy.gateway.rewriter.reencode", lambda text, encoder: "something else")
    await agent.say(DESIGN)
    assert results_in(agent.sent) == results_in(agent.body)
    assert "no longer gives its recorded output" in caplog.text


async def test_a_result_keeps_its_form_when_the_client_wraps_it_in_a_list(lossless):
    agent = await with_a_rewrite(lossless)
    [form] = results_in(agent.sent)
    agent.messages[2]["content"][0]["content"] = [{"type": "text", "text": table()}]
    await agent.say(DESIGN)
    assert results_in(agent.sent) == [[{"type": "text", "text": form}]]


async def test_history_with_no_record_is_left_as_it_is_even_after_a_rewind(lossless):
    agent = Agent(lossless, direct=True)
    await agent.say(DESIGN, calls="list_orders")
    await agent.give(table())
    agent.direct = False
    await agent.say(DESIGN)
    rewound = agent.fork(keep=3)
    await rewound.send()
    assert results_in(agent.sent) == results_in(rewound.sent) == [table()]


async def test_the_first_of_two_racing_requests_decides(lossless):
    agent = Agent(lossless)
    await agent.say(DESIGN, calls="list_orders")
    await asyncio.gather(*[agent.fork().give(table(), headers=h) for h in ({}, BYPASS) * 3])
    assert len({results_in(body)[0] for body in lossless.sent[1:]}) == 1


async def test_counting_tokens_applies_records_and_makes_none(lossless):
    agent = await with_a_rewrite(lossless)
    [form] = results_in(agent.sent)
    await agent.say(DESIGN, calls="list_orders")
    result = {"type": "tool_result", "tool_use_id": agent.open_calls[0], "content": table(start=9)}
    agent.messages.append({"role": "user", "content": [result]})
    body = {name: value for name, value in agent.body.items() if name != "max_tokens"}
    assert (await lossless.post(body, path=COUNT)).status == 200
    assert results_in(lossless.sent[-1]) == [form, table(start=9)]
    await agent.send()
    assert results_in(agent.sent)[1] != table(start=9)
    assert len(lossless.records) == 4


async def test_a_conversation_that_lives_on_our_markers_keeps_its_cache_under_observe(lossless):
    agent = await with_a_rewrite(lossless)
    await lossless.restart("observe")
    for _ in range(2):
        before = agent.prompt_tokens
        await agent.say(DESIGN)
        assert agent.read == before


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"thinking": None}], ids=str)
async def test_a_lost_data_folder_costs_the_thinking_and_not_the_conversation(rig, options):
    agent = await with_a_rewrite(rig, **options)
    await lose_the_data_folder(rig)
    for headers in ({}, {}, BYPASS):
        answer = await agent.say(DESIGN, headers=headers)
        assert answer.headers["x-tokenthrift-recovery"] == "drop_block"
        assert agent.record.dropped_thinking
        assert agent.sent["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
        await rig.restart("balanced")
    [refusal] = rig.refusals
    assert "bound to a different conversation" in refusal
    assert "x-tokenthrift-recovery" not in (await Agent(rig).say(DESIGN)).headers


async def test_counting_tokens_works_after_a_recovery(rig):
    agent = await with_a_rewrite(rig)
    await lose_the_data_folder(rig)
    await agent.say(DESIGN)
    agent.messages.append({"role": "user", "content": DESIGN})
    body = {name: value for name, value in agent.body.items() if name != "max_tokens"}
    assert (await rig.post(body, path=COUNT)).status == 200


async def test_the_client_gets_the_first_error_where_the_recovery_is_refused(start):
    rig = await start(assumptions=Assumptions(drop_block_supported=False))
    agent = await with_a_rewrite(rig)
    await lose_the_data_folder(rig)
    answer = await agent.say(DESIGN, status=400)
    assert "bound to a different conversation" in answer.json["error"]["message"]
    assert not any(record.withdrawn for record in rig.records)


async def test_a_client_that_asks_for_the_error_gets_it(rig):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    agent = await with_a_rewrite(rig, thinking=thinking, headers=beta)
    await lose_the_data_folder(rig)
    await agent.say(DESIGN, status=400)
    assert all(body["thinking"] == thinking for body in rig.sent)
