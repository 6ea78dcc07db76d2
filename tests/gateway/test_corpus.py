"""Recorded API agents, which set no markers, played over HTTP through `lossless`."""

import gzip
import json

import pytest

from proxy.simulator import Reply
from tests.support.gateway import OPUS
from tests.support.outside import shared_data

SOURCES = ("tau-bench-airline", "tau2-bench", "livemcpbench")


async def bill(rig, source, direct):
    before = rig.simulator.total_usd
    lines = gzip.decompress(shared_data(f"corpus/conversations/{source}.jsonl.gz").read_bytes())
    for conversation in map(json.loads, lines.splitlines()):
        await rig.idle(86_400)
        fields = {name: conversation[name] for name in ("system", "tools") if conversation[name]}
        messages = conversation["messages"]
        for answer in range(1, len(messages), 2):
            rig.simulator.script(Reply(messages[answer]["content"]))
            body = {"model": OPUS, "max_tokens": 8000, "messages": messages[:answer], **fields}
            assert (await rig.post(body, direct=direct)).status == 200
            await rig.idle(5)
    await rig.idle(86_400)
    return rig.simulator.total_usd - before


async def test_lossless_cuts_the_bill_by_72_percent_and_the_books_agree(lossless):
    direct = [await bill(lossless, source, direct=True) for source in SOURCES]
    ours = [await bill(lossless, source, direct=False) for source in SOURCES]
    assert sum(ours) <= 0.28 * sum(direct)
    assert all(through < alone for through, alone in zip(ours, direct, strict=True))
    assert lossless.total("actual_usd") == pytest.approx(sum(ours))
    assert lossless.total("baseline_usd") == pytest.approx(sum(direct), rel=0.03)
