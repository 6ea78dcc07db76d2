"""Requests that extend a conversation's prefix without becoming part of it, and compaction."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.simulator import Reply
from tests.gateway.test_keepalives import fixed
from tests.support.agent import (
    CHORE,
    CLAUDE_CODE,
    CODE,
    DEBUG,
    DESIGN,
    LOOKUP,
    Agent,
    markers_in,
    pin,
    rules,
)
from tests.support.gateway import HAIKU, OPUS, SONNET, play
from tests.support.simulated_api import HOUR, SHORT, tool_result, words

HINT = "x-claude-code-request-class"
SESSION = CLAUDE_CODE | {"x-claude-code-session-id": "s1"}
SUMMARISE = "CRITICAL: Respond with TEXT ONLY. Summarise the conversation."
BY_CLASS = rules(routing={"weigh_cache": False})


def coder(rig, marker=SHORT, headers=SESSION, **fields):
    return Agent(rig, size=21_000, marker=marker, headers=headers, **fields)


async def aside(agent, question=DESIGN, headers=None, marks_question=False, **options):
    """Asks on a copy of the history. Claude Code then marks the answer before the question."""
    fork = agent.fork()
    if agent.marker and not marks_question:
        fork.marker = None
        fork.fields["system"][-1]["cache_control"] = agent.marker
        fork.messages[-1]["content"][-1]["cache_control"] = agent.marker
    await fork.say(question, headers=headers, **options)
    return fork


SIGNS = {
    "its marker": {},
    "the hint": {"headers": {HINT: "auxiliary"}, "marks_question": True},
    "a hint that is new to us": {"headers": {HINT: "daydream"}, "marks_question": True},
    "a suggestion's words": {"question": f"[SUGGESTION MODE: {DESIGN}]", "marks_question": True},
    "a recap's words": {"question": f"The user stepped away. {DESIGN}", "marks_question": True},
}


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("headers", [SESSION, {}], ids=["session", "no-session"])
@pytest.mark.parametrize(("task", "model"), [(LOOKUP, HAIKU), (CODE, SONNET), (DEBUG, OPUS)])
async def test_a_fork_reads_its_conversations_cache(start, sign, headers, task, model):
    agent = coder(await start(BY_CLASS), headers=headers)
    await agent.say(task)
    first = agent.record
    fork = await aside(agent, **SIGNS[sign])
    assert (fork.record.role, fork.record.rule, fork.record.model) == ("fork", "fork", model)
    assert fork.read == first.usage.prompt

    await agent.say("Yes, go on")
    assert (agent.record.model, agent.record.task_class) == (model, first.task_class)
    assert {record.conversation for record in agent.rig.records} == {first.conversation}
    assert [record.miss for record in agent.rig.records] == [None] * 3


async def test_an_easy_fork_of_a_hard_task_is_not_routed_down(rig):
    agent = coder(rig)
    await agent.say(DESIGN)
    assert (await aside(agent, LOOKUP)).answer.model == OPUS


async def test_a_question_inside_a_tool_loop_is_a_fork(rig):
    agent = coder(rig)
    await agent.say(CODE, calls="Bash")
    await agent.give("ok", calls="Bash")
    fork = agent.fork(keep=3)
    fork.marker = None
    fork.messages[-1]["content"][-1]["cache_control"] = SHORT
    await fork.say(DESIGN)
    assert (fork.record.role, fork.answer.model, fork.written) == ("fork", SONNET, 0)
    assert (await agent.give("ok")).model == SONNET


async def test_a_fork_that_calls_tools_stays_a_fork(rig):
    agent = coder(rig)
    await agent.say(CODE)
    fork = await aside(agent, headers={HINT: "auxiliary"}, marks_question=True, calls="Bash")
    await fork.give("ok")
    assert (fork.record.role, fork.answer.model) == ("fork", SONNET)


async def test_a_fork_is_not_given_a_marker_on_its_question(rig):
    agent = coder(rig)
    await agent.say(CODE)
    assert "messages[2][0]" not in markers_in((await aside(agent)).sent)


async def test_a_fork_of_a_client_without_markers_reads_what_the_gateway_cached(rig):
    agent = coder(rig, marker=None)
    await agent.say(CODE)
    assert (await aside(agent, headers={HINT: "auxiliary"})).read == agent.prompt_tokens


async def test_a_fork_keeps_the_lifetime_that_its_conversation_was_given(start):
    agent = coder(await start(rules(cache={"ttl": "1h"})))
    await agent.say(CODE)
    assert set(markers_in((await aside(agent)).sent).values()) == {"1h"}


async def test_a_fork_changes_neither_what_is_kept_alive_nor_when(start):
    async def keepalives(has_fork):
        rig = await start(fixed())
        agent, began = coder(rig), rig.clock.now
        await agent.say(DESIGN)
        await rig.idle(200)
        if has_fork:
            await aside(agent)
        await rig.idle(7200)
        return [(c.time - began, c.usage["cache_read_input_tokens"]) for c in rig.keepalives]

    assert await keepalives(has_fork=True) == await keepalives(has_fork=False) != []


@pytest.mark.parametrize("is_recognised", [True, False])
async def test_a_fork_teaches_nothing_about_pauses(start, is_recognised):
    async def expected_cost_of_a_pause(has_forks):
        rig = await start(rules("lossless", cache={"ttl": "client"}))
        agent = coder(rig)
        for number in range(12):
            await agent.say(DESIGN)
            if has_forks:
                await aside(agent, f"Aside {number}", marks_question=not is_recognised)
            await rig.idle(900)
        await agent.say(DESIGN)
        return next(d for d in agent.record.decisions if d.topic == "keepalive").options[0].usd

    assert await expected_cost_of_a_pause(True) == pytest.approx(
        await expected_cost_of_a_pause(False)
    )


async def test_a_fork_that_shows_no_sign_is_undone_by_the_next_turn(start):
    agent = coder(await start(BY_CLASS))
    await agent.say(CODE)
    await aside(agent, DESIGN, marks_question=True)
    await agent.say("Yes, go on")
    assert (agent.answer.model, agent.record.task_class) == (SONNET, "code")
    assert agent.record.miss is None


async def test_a_kind_of_fork_that_shows_no_sign_is_learned_from_its_opening(start):
    agent = coder(await start(BY_CLASS))
    roles = []
    for number in range(4):
        await agent.say(CODE)
        roles.append((await aside(agent, f"{DESIGN} {number}", marks_question=True)).record.role)
    assert roles == ["main", "main", "fork", "fork"]

    # One that is answered was a turn after all, and so the next is taken for one too.
    await agent.say(DESIGN)
    await agent.say(CODE)
    assert (await agent.say(DESIGN)).model == OPUS


async def test_a_person_who_edits_a_prompt_again_and_again_is_not_forking(start):
    agent = coder(await start(BY_CLASS))
    await agent.say(LOOKUP)
    for number in range(4):
        edited = await aside(agent, f"{DESIGN} Take {number}.", marks_question=True)
        assert (edited.record.role, edited.answer.model) == ("main", OPUS)


async def test_a_client_that_marks_only_its_first_message_is_not_forking(start):
    agent = coder(await start(BY_CLASS), marker=None)
    agent.messages = [
        {"role": "user", "content": [{"type": "text", "text": LOOKUP, "cache_control": SHORT}]}
    ]
    await agent.send()
    assert (await agent.say(DESIGN)).model == OPUS


@pytest.mark.parametrize("marked", [0, 1])
async def test_a_turn_with_a_marker_on_any_of_its_own_text_is_no_fork(start, marked):
    agent = coder(await start(BY_CLASS))
    await agent.say(LOOKUP)
    agent.marker = None
    parts = [{"type": "text", "text": text} for text in (words(900), DESIGN, "Today is Monday.")]
    parts[marked]["cache_control"] = SHORT
    agent.messages.append({"role": "user", "content": parts})
    await agent.send()
    assert agent.record.role == "main"


async def test_a_client_that_says_it_is_a_turn_is_believed(start):
    agent = coder(await start(BY_CLASS))
    await agent.say(LOOKUP)
    assert (await aside(agent, DESIGN, headers={HINT: "main"})).answer.model == OPUS


async def test_a_supposed_fork_whose_tools_keep_failing_is_escalated(rig):
    agent = coder(rig)
    await agent.say(LOOKUP)
    fork = await aside(agent, calls="Bash")
    fork.marker = None
    for _ in range(3):
        await fork.give("No such file", failed=True, calls="Bash")
    assert (fork.record.escalation, fork.answer.model) == ("failing_tools", SONNET)


async def test_a_fork_is_still_recognised_after_a_compaction_was_cancelled(rig):
    agent = coder(rig)
    await agent.say(CODE)
    await aside(agent, SUMMARISE)
    assert (await aside(agent)).record.role == "fork"


async def test_observe_prices_a_forked_subagent_on_its_parents_cache(start):
    async def second_record(preset):
        agent = coder(await start(preset))
        await agent.say(CODE, calls="Bash")
        agent.headers["x-claude-code-agent-id"] = "a1"
        await agent.give("Forked.")
        return agent.record

    routed, observed = await second_record("balanced"), await second_record("observe")
    # It also charges the keep-alives that it would plan, which a finished subagent has none of.
    assert observed.would_save["balanced"] == pytest.approx(sum(routed.savings.values()), rel=0.1)


@pytest.mark.parametrize("difference", ["system", "model", "words"])
async def test_a_safety_check_that_quotes_the_conversation_is_never_routed(rig, difference):
    agent = coder(rig)
    await agent.say(LOOKUP)
    check, question = agent.fork(), "The user stepped away. Is that safe?"
    if difference == "system":
        check.fields["system"] = [{"type": "text", "text": "Judge the last action."}]
    elif difference == "model":
        check.fields["model"] = SONNET
    else:
        question = "You are a security monitor. Is that safe?"
    await check.say(question, headers={HINT: "auxiliary"})
    assert (check.record.role, check.answer.model) == ("safety_check", check.fields["model"])


async def test_a_forked_subagent_starts_on_its_parents_cache_and_goes_its_own_way(rig):
    agent = coder(rig)
    await agent.say(CODE, calls="Bash")
    child = agent.fork()
    child.headers["x-claude-code-agent-id"] = "a1"
    directive = [tool_result(child.open_calls[0], "Forked."), {"type": "text", "text": DESIGN}]
    child.messages.append({"role": "user", "content": directive})
    await child.send(calls="Bash")
    assert (child.answer.model, child.read) == (SONNET, agent.prompt_tokens)
    await child.give("ok")
    await agent.give("ok")
    assert [(r.role, r.model) for r in rig.records[2:]] == [("subagent", SONNET), ("main", SONNET)]
    assert len({record.conversation for record in rig.records}) == 2


async def test_a_fork_finds_its_conversation_after_a_restart(rig):
    agent = coder(rig)
    await agent.say(CODE)
    await rig.restart("balanced")
    assert (await aside(agent)).answer.model == SONNET


@pytest.mark.parametrize(
    ("tasks", "pause", "setting", "requested", "model"),
    [
        ([CODE], 0, "warm", OPUS, SONNET),
        ([DESIGN], 0, "warm", OPUS, OPUS),
        ([LOOKUP], 0, "warm", OPUS, SONNET),
        ([DESIGN, LOOKUP], 0, "warm", OPUS, OPUS),
        ([CODE, LOOKUP], 0, "warm", OPUS, SONNET),
        ([DESIGN, CODE], 0, "warm", OPUS, SONNET),
        ([DESIGN], 90_000, "warm", OPUS, SONNET),
        ([LOOKUP], 0, "warm", HAIKU, HAIKU),
        ([CODE], 0, "requested", OPUS, OPUS),
    ],
)
async def test_the_model_that_compacts(start, tasks, pause, setting, requested, model):
    rig = await start(rules(routing={"weigh_cache": False, "compaction": setting}))
    agent = coder(rig, model=requested)
    for task in tasks:
        await agent.say(task)
    rig.clock.now += pause
    await aside(agent, SUMMARISE)
    assert (rig.records[-1].role, rig.records[-1].model) == ("compaction", model)


@pytest.mark.parametrize("by", ["pin", "rule"])
async def test_a_cold_compaction_keeps_to_the_tier_that_the_user_chose(start, by):
    rule = {"name": "careful", "when": {"prompt": "ISO"}, "tier": "opus"}
    rig = await start(rules(rules=[rule] if by == "rule" else []))
    agent = coder(rig, headers=SESSION | (pin("opus") if by == "pin" else {}))
    await agent.say(CODE)
    rig.clock.now += 90_000
    assert (await aside(agent, SUMMARISE)).answer.model == OPUS


def terms_of(record, model):
    routing = next(decision for decision in record.decisions if decision.topic == "routing")
    return next(option.terms for option in routing.options if option.name == model)


async def test_a_switch_is_priced_with_the_forks_and_the_compaction_that_may_follow(start):
    async def terms(forks, compaction):
        agent = coder(await start(rules(routing={"compaction": compaction})))
        await agent.say(DESIGN)
        for _ in range(forks):
            await aside(agent)
        await agent.say(CODE)
        return {model: terms_of(agent.record, model) for model in (SONNET, OPUS)}

    usual, forking, strict = (
        await terms(0, "warm"),
        await terms(9, "warm"),
        await terms(0, "requested"),
    )
    assert forking[OPUS]["forks"] == pytest.approx(2 * forking[SONNET]["forks"], rel=0.05)
    assert forking[OPUS]["forks"] > 2 * usual[OPUS]["forks"]
    assert usual[SONNET]["compaction"] < usual[OPUS]["compaction"]
    assert strict[SONNET]["compaction"] > 2 * strict[OPUS]["compaction"]


turns = st.tuples(
    st.sampled_from([LOOKUP, CHORE, CODE, DESIGN]),
    st.lists(st.sampled_from([LOOKUP, DESIGN]), max_size=2),
    st.sampled_from([0, 100, 700, 5000]),
)


@settings(max_examples=15)
@given(st.lists(turns, min_size=1, max_size=5), st.sampled_from([SHORT, HOUR]))
def test_with_forks_anywhere_the_baseline_is_the_direct_bill(script, marker):
    async def session(rig, direct):
        key = {"x-api-key": f"key-{direct}"}
        agent, before = coder(rig, marker, SESSION | key, direct=direct), rig.simulator.total_usd
        for task, questions, pause in script:
            await agent.say(task, calls="Read")
            await agent.give(words(3000), reply=Reply(words(300), thinking_tokens=300))
            for question in questions:
                assert (await aside(agent, question)).call.model == agent.call.model
            await rig.idle(pause)
        await aside(agent, SUMMARISE)
        return rig.simulator.total_usd - before

    async def scenario(rig):
        direct = await session(rig, direct=True)
        assert await session(rig, direct=False) == pytest.approx(rig.total("actual_usd"))
        assert rig.total("baseline_usd") == pytest.approx(direct, rel=0.02)

    play(scenario)
