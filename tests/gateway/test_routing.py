import json

import pytest

from tests.support.agent import (
    BYPASS,
    CHORE,
    CLAUDE_CODE,
    CODE,
    DEBUG,
    DESIGN,
    LOOKUP,
    Agent,
    pin,
    rules,
    table,
    unmarked,
)
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.support.simulated_api import SHORT, text, words

BY_CLASS = rules(routing={"weigh_cache": False})
OLD_HAIKU = "claude-haiku-4-5"


@pytest.fixture
async def rig(start):
    return await start(BY_CLASS)


async def test_each_class_goes_to_its_tier_and_the_reply_says_so(start):
    rig = await start("balanced")
    for prompt, task_class, model in [
        (LOOKUP, "lookup", HAIKU),
        ("Format this file with black.", "format", HAIKU),
        ("Summarize this changelog in three bullet points.", "summarize", HAIKU),
        (CHORE, "chore", HAIKU),
        (CODE, "code", SONNET),
        ("Fix the off-by-one bug in the pagination helper.", "bugfix", SONNET),
        (DESIGN, "architecture", OPUS),
        (DEBUG, "debug", OPUS),
    ]:
        agent = Agent(rig, system=None)
        answer = await agent.say(prompt)
        assert (agent.call.model, answer.model, answer.json["model"]) == (model, model, OPUS)
        assert answer.headers["x-tokenthrift-class"] == task_class
        assert answer.headers["x-tokenthrift-rule"] == agent.record.rule == f"class:{task_class}"
        assert answer.headers["x-tokenthrift-conversation"] == agent.record.conversation


async def test_replies_can_name_the_real_model(start):
    rig = await start(rules(routing={"reply_model": "actual"}))
    assert (await Agent(rig).say(LOOKUP)).json["model"] == HAIKU


async def test_the_first_matching_rule_wins(start):
    conditions = {
        "by-header": {"header": {"x-team": "eval*"}},
        "by-prompt": {"prompt": r"\bledger\b"},
        "by-model": {"model": "*opus-5-5"},
        "by-tools": {"tools": "mcp__prod__*"},
        "by-size": {"min_tokens": 20_000},
        "by-class": {"class": "chore"},
    }
    ordered = [{"name": name, "when": when, "tier": "sonnet"} for name, when in conditions.items()]
    rig = await start(rules(rules=ordered))
    tools = [{"name": "mcp__prod__query", "input_schema": {"type": "object"}}]
    for name, agent, prompt in [
        ("by-header", Agent(rig, headers={"X-Team": "Evals"}), "Where is the ledger?"),
        ("by-prompt", Agent(rig, tools=tools), "Where is the ledger?"),
        ("by-model", Agent(rig, model="claude-opus-5-5"), LOOKUP),
        ("by-tools", Agent(rig, tools=tools), LOOKUP),
        ("by-size", Agent(rig, size=24_000), LOOKUP),
        ("by-class", Agent(rig), CHORE),
    ]:
        answer = await agent.say(prompt)
        assert (answer.headers["x-tokenthrift-rule"], answer.model) == (name, SONNET)
    assert (await Agent(rig).say(LOOKUP)).model == HAIKU


async def test_a_rule_can_set_a_floor_or_keep_the_requested_model(start):
    ordered = [
        {"name": "naïve 名", "when": {"class": "chore"}, "tier": "requested"},
        {"name": "floor", "min_tier": "sonnet"},
    ]
    rig = await start(rules(rules=ordered))
    models = [(await Agent(rig, system=None).say(p)).model for p in (CHORE, LOOKUP, DESIGN)]
    assert models == [OPUS, SONNET, OPUS]


async def test_the_class_comes_from_what_was_typed(rig):
    agent = Agent(rig)
    reminder = f"<system-reminder>\n{DESIGN} {DEBUG}\n</system-reminder>"
    assert (await agent.say(reminder, LOOKUP, calls="Read")).model == HAIKU
    answer = await agent.give(f"{DEBUG} That did not work.")
    assert (answer.model, answer.headers["x-tokenthrift-class"]) == (HAIKU, "lookup")


async def test_a_system_message_after_the_prompt_does_not_hide_it(rig):
    agent = Agent(rig)
    agent.messages = [{"role": "user", "content": LOOKUP}, {"role": "system", "content": DESIGN}]
    assert (await agent.send()).model == HAIKU


@pytest.mark.parametrize(("prompt", "model"), [(DESIGN, OPUS), (CODE, SONNET), (CHORE, HAIKU)])
async def test_a_bare_go_ahead_keeps_the_class_before_it(rig, prompt, model):
    agent = Agent(rig)
    task_class = (await agent.say(prompt)).headers["x-tokenthrift-class"]
    for reply in ("yes, go on", "ok continue"):
        answer = await agent.say(reply)
        assert (answer.model, answer.headers["x-tokenthrift-class"]) == (model, task_class)


@pytest.mark.parametrize("headers", [{}, pin("haiku")], ids=["plain", "pinned"])
async def test_the_model_never_moves_down_inside_a_tool_loop(rig, headers):
    agent = Agent(rig)
    await agent.say(DESIGN, calls="Bash")
    assert (await agent.give("ok", calls="Bash", headers=headers)).model == OPUS
    result = {"type": "tool_result", "tool_use_id": agent.open_calls[0], "content": "ok"}
    agent.messages.append({"role": "user", "content": [result, {"type": "text", "text": LOOKUP}]})
    assert (await agent.send(headers=headers)).model == OPUS
    assert (await agent.say(LOOKUP, headers=headers)).model == HAIKU


async def test_a_loop_that_began_elsewhere_stays_on_the_requested_model(rig):
    agent = Agent(rig, direct=True)
    await agent.say(LOOKUP, calls="Bash")
    agent.direct = False
    assert (await agent.give("ok")).model == OPUS


async def test_a_routed_loop_keeps_its_model_across_a_restart(rig):
    agent = Agent(rig)
    await agent.say(LOOKUP, calls="Bash")
    await rig.restart(BY_CLASS)
    assert (await agent.give("ok")).model == HAIKU


async def test_a_switch_never_strips_thinking(rig):
    agent = Agent(rig)
    for prompt, model in [(DESIGN, OPUS), (LOOKUP, HAIKU), (CODE, SONNET), (DEBUG, OPUS)]:
        assert (await agent.say(prompt)).model == model
        assert unmarked(agent.sent) == unmarked(agent.fork(keep=-1).body)
    assert not rig.refusals


async def test_only_auto_is_routed_above_the_model_asked_for(start):
    rig = await start(rules(rules=[{"when": {"class": "debug"}, "tier": "opus"}]))
    for model in (HAIKU, SONNET, OLD_HAIKU):
        for prompt, headers in [(DESIGN, {}), (DEBUG, {}), (CODE, pin("opus"))]:
            agent = Agent(rig, model=model, thinking=None)
            assert (await agent.say(prompt, headers=headers)).model == model
    for prompt, model in [(DESIGN, OPUS), (LOOKUP, HAIKU)]:
        agent = Agent(rig, model="auto", system=None)
        assert (await agent.say(prompt)).model == model
    assert agent.record.savings["routing"] > 0


@pytest.mark.parametrize("preset", ["observe", "lossless"])
async def test_auto_works_where_nothing_is_routed(start, preset):
    agent = Agent(await start(preset), model="auto")
    assert (await agent.say(LOOKUP)).model == OPUS
    assert (await agent.say(LOOKUP, headers=BYPASS)).model == OPUS
    counted = await agent.rig.post(agent.fork(keep=1).body, path="/v1/messages/count_tokens")
    assert "not_found" not in counted.raw.decode()


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "adaptive"}},
        {"output_config": {"effort": "medium"}},
        {"max_tokens": 128_000},
        {"headers": {"anthropic-beta": "context-1m-2025-08-07"}},
        {"size": 249_000},
    ],
    ids=["adaptive thinking", "effort", "max_tokens", "long-context beta", "window"],
)
async def test_a_model_that_would_refuse_is_passed_over(start, fields):
    rig = await start(rules(tiers={"haiku": OLD_HAIKU}, routing={"weigh_cache": False}))
    assert (await Agent(rig, thinking=None).say(LOOKUP)).model == OLD_HAIKU
    agent = Agent(rig, **{"thinking": None} | fields)
    assert (await agent.say(LOOKUP)).model == SONNET
    assert (await agent.say("ok continue")).model == SONNET
    assert not rig.refusals


async def test_an_unknown_beta_survives_routing(start):
    rig = await start(extra_betas=["invented-2027-01-01"])
    agent = Agent(rig, headers={"anthropic-beta": "invented-2027-01-01"})
    assert (await agent.say(LOOKUP)).model == HAIKU
    assert agent.call.headers["anthropic-beta"] == "invented-2027-01-01"


async def test_the_window_check_follows_the_reported_size(start):
    settings = rules(tiers={"haiku": OLD_HAIKU}, routing={"weigh_cache": False})
    rig = await start(settings, tokens_per_o200k=2.1)
    agent = Agent(rig, size=150_000, thinking=None)
    await agent.say(DESIGN)
    assert agent.prompt_tokens > 200_000
    assert (await agent.say(LOOKUP)).model == SONNET
    assert not rig.refusals


async def test_safety_checks_and_compactions_of_unknown_conversations_stay(start):
    rig = await start(rules(rules=[{"tier": "haiku"}]))
    hint = "x-claude-code-request-class"
    for agent, prompt in [
        (Agent(rig, system="You are a security monitor for an agent."), LOOKUP),
        (Agent(rig, headers={hint: "auxiliary"}), LOOKUP),
        (Agent(rig, headers={hint: "compaction"}), LOOKUP),
        (Agent(rig, system="You are a context summarization agent."), LOOKUP),
        (Agent(rig), "CRITICAL: Respond with TEXT ONLY. Summarize the conversation."),
    ]:
        assert (await agent.fork().say(prompt)).model == OPUS
        assert (await agent.say(prompt, headers=pin("haiku"))).model == OPUS


async def test_the_clients_hints_settle_the_class(rig):
    subagent = CLAUDE_CODE | {"x-claude-code-request-class": "subagent"}
    for kind, prompt, model in [("Explore", DEBUG, HAIKU), ("Plan", LOOKUP, OPUS)]:
        agent = Agent(rig, headers=subagent | {"x-claude-code-agent-type": kind})
        assert ((await agent.say(prompt)).model, agent.record.role) == (model, "subagent")
    schema = {"type": "object", "properties": {"title": {"type": "string"}}}
    title = Agent(
        rig, tools=None, output_config={"format": {"type": "json_schema", "schema": schema}}
    )
    assert ((await title.say(DESIGN)).model, title.record.role) == (HAIKU, "side_call")


@pytest.mark.parametrize("preset", ["balanced", "lossless"])
async def test_a_header_pins_the_tier(start, preset):
    rig = await start(preset)
    for tier, model in [("haiku", HAIKU), ("Sonnet", SONNET), ("opus", OPUS), ("requested", OPUS)]:
        for prompt in (LOOKUP, DESIGN):
            answer = await Agent(rig).say(prompt, headers=pin(tier))
            assert (answer.model, answer.headers["x-tokenthrift-rule"]) == (model, "pin")


async def test_a_header_bypasses_every_change(rig):
    agent = Agent(rig, headers=BYPASS)
    await agent.say(LOOKUP, calls="list_orders")
    await agent.give(table())
    assert agent.call.body == json.dumps(agent.fork(keep=-1).body).encode()
    await rig.idle(7200)
    assert [(record.rule, record.savings) for record in rig.records] == [("bypass", {})] * 2


async def test_conversations_that_share_a_session_keep_their_own_models(rig):
    session = {"x-claude-code-session-id": "one"}
    reminder = f"<system-reminder>{words(900)}</system-reminder>"
    agents = {prompt: Agent(rig, headers=session) for prompt in (DESIGN, LOOKUP, CODE)}
    for prompt, agent in agents.items():
        await agent.say(reminder, prompt, calls="Bash")
    for _ in range(2):
        models = [(await agent.give("ok", calls="Bash")).model for agent in agents.values()]
        assert models == [OPUS, HAIKU, SONNET]
    assert len({record.conversation for record in rig.records}) == 3


async def test_the_same_prompt_under_two_keys_shares_nothing(rig):
    first, second = (Agent(rig, headers={"x-api-key": key}) for key in ("one", "two"))
    await first.say(DESIGN)
    await second.say(DESIGN)
    assert first.record.tenant != second.record.tenant
    assert first.record.conversation != second.record.conversation
    assert second.record.predicted_cache_read == second.read == 0


async def test_a_changing_attribution_block_does_not_split_a_conversation(rig):
    agent = Agent(rig, marker=SHORT)
    for value in ("aaa", "bbb"):
        attribution = {"type": "text", "text": f"x-anthropic-billing-header: cch={value};"}
        agent.fields["system"] = [attribution, text(3000)]
        await agent.say(DESIGN)
        assert agent.sent["system"][0] == attribution
    assert len({record.conversation for record in rig.records}) == 1
    assert agent.record.predicted_cache_read == agent.read > 3000
