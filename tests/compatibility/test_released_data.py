"""A data folder that the release wrote, in mid-conversation, opens whole and goes on."""

import gzip
import json
from pathlib import Path

import pytest

from proxy.simulator import Reply
from tests.support.agent import BYPASS, Agent, results_in, table, unmarked
from tests.support.captures import on
from tests.support.gateway import running

FILES = Path(__file__).parent / "release-1"
FACTS = json.loads(gzip.decompress((FILES / "facts.json.gz").read_bytes()))


@pytest.fixture
async def rig(tmp_path):
    """The release's data folder, and a provider that has seen what the release sent."""
    async with running(tmp_path) as rig:
        await rig.stop()
        rig.data_dir = tmp_path / "released"
        rig.data_dir.mkdir()
        for path in set(FILES.iterdir()) - {FILES / "facts.json.gz"}:
            (rig.data_dir / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        rig.simulator.responder = lambda request: Reply("Done.")
        for rig.clock.now, betas, body in FACTS["calls"]:
            await rig.post(body.encode(), {"anthropic-beta": betas}, direct=True)
        rig.clock.now = FACTS["now"] + 5
        await rig.restart("aggressive")
        yield rig


def holds(now, then):
    """Whether JSON has all that it had, allowing for fields that have been added."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == pytest.approx(then)


async def test_its_report_is_the_same(rig):
    report = json.loads((await on(rig, "report", "--json")).stdout)
    assert report["requests"] == len(FACTS["calls"])
    assert [key for key, then in FACTS["report"].items() if not holds(report[key], then)] == []


@pytest.mark.parametrize(
    ("name", "shown"), [("trimmed", "was removed"), ("encoded", "[30]{id,"), ("routed", "haiku")]
)
async def test_a_conversation_goes_on_with_its_model_its_edits_and_its_cache(rig, name, shown):
    then = FACTS["agents"][name]
    agent = Agent(rig, **then["options"])
    agent.messages = list(then["messages"])
    await agent.give(table(start=100))
    assert shown in f"{agent.sent['model']} {results_in(agent.sent)}"
    assert agent.sent["model"] == then["sent"]["model"]
    earlier = unmarked(then["sent"])
    assert unmarked(agent.sent)[: len(earlier)] == earlier
    assert (agent.record.conversation, agent.record.miss) == (then["conversation"], None)
    assert agent.record.predicted_cache_read == agent.read >= then["tokens"] * 0.99
    assert rig.refusals == []


async def test_its_trim_holds_when_the_client_changes_the_first_message(rig):
    then = FACTS["agents"]["trimmed"]
    agent = Agent(rig, **then["options"])
    agent.messages = list(then["messages"])
    await agent.give("ok")
    before = results_in(agent.sent)
    agent.messages[0] = {"role": "user", "content": "A summary of the task."}
    await agent.say("yes", headers=BYPASS)
    assert results_in(agent.sent) == before != results_in(agent.body)
