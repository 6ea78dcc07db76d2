import json

from proxy.simulator import Reply
from tests.support.simulated_api import Api, text, tool_use, user

SAFEGUARDS = [{"type": "dangerous_tool_use"}]
VERDICTS = {"t1": {"type": "evaluated", "outcome": "not_flagged"}}
RESULTS = [{"type": "dangerous_tool_use", "status": {"type": "available", "tool_uses": VERDICTS}}]


async def test_each_tool_call_gets_a_verdict_when_one_is_asked_for():
    api = Api()
    api.sim.script(Reply([text(3), tool_use("t1")]), Reply([tool_use("t1")]))
    assert (await api.ask(user(text(30)), safeguards=SAFEGUARDS))["safeguard_results"] == RESULTS
    assert "safeguard_results" not in await api.ask(user(text(30)))


async def test_a_stream_gives_the_verdicts_at_its_end():
    api = Api()
    api.sim.script(Reply([tool_use("t1")]))
    stream = await (await api.send(user(text(30)), safeguards=SAFEGUARDS, stream=True)).read()
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]
    assert "safeguard_results" not in events[0]["message"]
    assert events[-2]["delta"]["safeguard_results"] == RESULTS


async def test_a_safeguard_without_a_type_is_refused():
    assert "safeguards.0.type" in await Api().refusal(user(text(30)), safeguards=[{}])
