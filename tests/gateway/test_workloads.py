from tests.gateway.test_threads import carry_on, threaded
from tests.support.agent import DESIGN, Agent
from tests.support.books import command

HEADER = "x-tokenthrift-workload"


async def test_a_call_names_its_workload_everywhere(rig):
    answers = [
        await Agent(rig, system=f"You are helping {name}. " + "Be exact. " * 4000).say(DESIGN)
        for name in ("Ann", "Bob Jones")
    ]
    (workload,) = {answer.headers[HEADER] for answer in answers}
    assert workload.startswith("w1-") and {record.workload for record in rig.records} == {workload}
    spent = await rig.metric("workload_spend_usd_total", workload=workload)
    assert spent == rig.total("actual_usd") > 0
    explained = await command("explain", rig.records[0].id, data_dir=rig.data_dir)
    assert workload in explained.stdout


async def test_a_header_names_it_even_if_the_request_cannot_be_read(rig):
    answer = await rig.post({"model": "claude-opus-5-6"}, {HEADER: "été <b>"})
    assert answer.headers[HEADER] == "%C3%A9t%C3%A9 %3Cb%3E"
    assert rig.record_of(answer).workload == "été <b>"


async def test_keepalives_count_with_their_conversation(start):
    rig = await start("{cache: {keepalive: {policy: fixed, max_count: 1}}}")
    agent = Agent(rig, size=30_000, marker={"type": "ephemeral"})
    answer = await agent.say(DESIGN, calls="list_orders")
    await rig.idle(400)
    kept = [record.workload for record in rig.records if record.kind == "keepalive"]
    assert kept == [answer.headers[HEADER]]


async def test_a_thread_keeps_the_workload_that_it_began_with(rig):
    agent = threaded(rig)
    first = await agent.say(DESIGN)
    await rig.restart("balanced")
    assert (await carry_on(agent, DESIGN)).headers[HEADER] == first.headers[HEADER]
    assert first.headers[HEADER].startswith("w1-")
