import pytest

from proxy.accounting.receipt import Receipt
from proxy.simulator import Fault, Reply
from routing_rules.catalogue import Catalogue
from tests.support.agent import DESIGN, LOOKUP, Agent, rules
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.support.in_process import in_process
from tests.support.simulated_api import SHORT

FABLE = "claude-fable-5-2"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_declined_attempt_is_booked_only_if_the_provider_bills_it(stream):
    async with in_process("observe") as rig:
        for reply in (
            Reply([], stop_reason="refusal"),
            Reply([], stop_reason="refusal", category="cyber"),
            Reply([], stop_reason="refusal", category="bio"),
            Reply("No.", stop_reason="refusal", category="cyber"),
            Reply(fallback=(SONNET, 0), category="cyber"),
            Reply(fallback=(SONNET, 0), category="frontier_llm"),
            Reply(fallback=(SONNET, 300), category="cyber"),
        ):
            await Agent(rig, model=FABLE, stream=stream).say(DESIGN, reply=reply)
    booked = [record.actual_usd for record in rig.records]
    assert booked == pytest.approx([call.usd for call in rig.simulator.calls])
    assert booked[0] == booked[1] == 0 < booked[4] < booked[2] < booked[3] < booked[5] < booked[6]
    assert rig.records[0].usage.prompt == sum(r.unreported_usd for r in rig.records) == 0


def step(model, output, kind="message"):
    return {"type": kind, "model": model, "input_tokens": 10**6, "output_tokens": output}


def hop(category):
    return {"type": "fallback", "trigger": {"type": "refusal", "category": category}}


SERVED = step(SONNET, 10**5, "fallback_message")


@pytest.mark.parametrize(
    ("steps", "content", "stop_reason", "usd"),
    [
        ([step(FABLE, 0), step(OPUS, 0), SERVED], [hop("cyber"), hop("bio")], "end_turn", 4 + 3),
        ([step(FABLE, 0), step(OPUS, 0), SERVED], [hop("bio"), hop(None)], "end_turn", 8 + 3),
        ([step(FABLE, 10**5), step(FABLE, 0), SERVED], [hop("cyber")], "end_turn", 12 + 8 + 3),
        ([step(FABLE, 0), step(SONNET, 10**5), SERVED], [hop("cyber")], "end_turn", 3 + 3),
        ([step(SONNET, 10**5), SERVED], [], "end_turn", 3 + 3),
        ([step(FABLE, 0), step(OPUS, 0, "fallback_message")], [hop("cyber")], "refusal", 0),
        ([step(FABLE, 0), step(OPUS, 0, "advisor_message")], [], "end_turn", 8 + 4),
    ],
)
def test_each_attempt_is_priced_on_its_own_model(steps, content, stop_reason, usd):
    receipt, catalogue = Receipt(), Catalogue()
    usage = {"iterations": steps}
    receipt.read_message({"usage": usage, "content": content, "stop_reason": stop_reason})
    assert receipt.usd(catalogue, catalogue.get(FABLE)) == pytest.approx(usd)


@pytest.mark.parametrize(
    ("reply", "fault", "saves"),
    [
        (Reply("Here."), Fault(), True),
        (Reply("I cannot", stop_reason="refusal"), Fault(), False),
        (Reply("{", stop_reason="schema_enforcement_failed"), Fault(), False),
        (Reply(fallback=(OPUS, 40)), Fault(), False),
        (Reply("Here."), Fault(cut_after=3), False),
    ],
)
async def test_a_routed_call_saves_only_if_it_answers(reply, fault, saves):
    async with in_process() as rig:
        rig.simulator.fail_next(fault)
        await Agent(rig, stream=True).say(LOOKUP, reply=reply)
    [record] = rig.records
    assert record.model == HAIKU and record.actual_usd > 0
    assert (record.baseline_usd > record.actual_usd) == saves
    assert sum(record.savings.values()) == pytest.approx(record.baseline_usd - record.actual_usd)


def threshold(tokens, **more):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": tokens}}
    return {"context_management": {"edits": [edit | more]}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "keepalives"),
    [
        (threshold(90_000), 2),
        (threshold(50_000), 0),
        (threshold(50_000, pause_after_compaction=True), 0),
        ({"compaction": {"type": "summarize"}}, 0),
    ],
)
async def test_a_prompt_that_the_server_has_compacted_is_not_kept_alive(
    tmp_path, fields, keepalives, stream
):
    cache = {"ttl": "client", "keepalive": {"policy": "fixed", "max_count": 2}}
    (path := tmp_path / "rules.yaml").write_text(rules("lossless", cache=cache))
    betas = {"anthropic-beta": "compact-2026-01-12,compact-2026-09-04"}
    async with in_process(str(path)) as rig:
        agent = Agent(rig, size=51_000, marker=SHORT, headers=betas, stream=stream)
        await agent.say(DESIGN)
        agent.fields |= fields
        await agent.say(DESIGN)
        await rig.idle(3000)
    assert len(rig.keepalives) == keepalives
