import json

import pytest

from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from proxy.simulator import Reply
from routing_rules.loader import load_rules
from tests.support.gateway import OPUS, running
from tests.support.recordings import result, text

MARKER = {"cache_control": {"type": "ephemeral"}}
SYSTEM = [{**text("You maintain a billing service. " * 3000), **MARKER}]
ROWS = json.dumps([{"id": n, "state": "open", "total": n * 7} for n in range(40)], indent=2)
TURNS = [
    ("ann", 0, "Design a migration of the ledger to event sourcing, and weigh the trade-offs."),
    ("bob", 30, "Commit this and push."),
    ("ann", 420, "Now find the race condition that loses writes under load."),
    ("bob", 40, "That did not work, it still fails."),
    ("ann", 1000, "Fix the typo in the README."),
    ("bob", 9000, "List the open invoices."),
]


async def work(rig):
    """Two people's sessions, in which each prompt leads to one tool call."""
    histories = {}
    for number, (session, pause, prompt) in enumerate(TURNS):
        call = {"type": "tool_use", "id": f"t{number}", "name": "invoices", "input": {"n": number}}
        steps = [(pause, text(prompt), call), (5, result(call["id"], ROWS), text("All done."))]
        for wait, block, answer in steps:
            await rig.idle(wait)
            history = histories.setdefault(session, [])
            rig.simulator.script(Reply([answer], output_tokens=400))
            messages = [*history, {"role": "user", "content": [{**block, **MARKER}]}]
            body = {"model": OPUS, "max_tokens": 4000, "system": SYSTEM, "messages": messages}
            assert (await rig.post(body, {"x-tokenthrift-session": session})).status == 200
            history.append({"role": "user", "content": [block]})
            history.append({"role": "assistant", "content": [answer]})
    await rig.idle(2 * 86_400)


def decided(records):
    return [
        (each.at, each.kind, each.model, each.usage, each.decisions, each.savings)
        for each in sorted(records, key=lambda each: (each.at, each.kind, each.usage.prompt))
    ]


@pytest.mark.parametrize("preset", ["lossless", "balanced"])
async def test_replaying_a_capture_repeats_every_decision_made_live(tmp_path, preset):
    async with running(tmp_path) as rig:
        await rig.restart(preset, capture=True)
        await work(rig)
    sent = []

    outcome = await replay(
        read_recordings([rig.data_dir / "captures"]).recordings,
        load_rules(preset),
        on_call=lambda _, body: sent.append(json.loads(body)),
    )

    assert sent == rig.sent
    assert decided(outcome.records) == decided(rig.records)
    assert outcome.billed_usd == pytest.approx(rig.simulator.total_usd)
    assert any(each.kind == "keepalive" for each in rig.records)
    assert any(each.tokens_saved for each in rig.records)
    assert any(each.model != OPUS for each in rig.records) == (preset == "balanced")
