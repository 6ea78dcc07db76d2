import asyncio

import pytest

from proxy.simulator import Fault
from tests.support.agent import CLAUDE_CODE, DESIGN, Agent, markers_in, rules
from tests.support.gateway import until
from tests.support.simulated_api import HOUR, SHORT, lines

NEVER = {"enabled": False}


async def test_raising_a_ttl_raises_every_earlier_marker_too(start):
    rig = await start(rules("lossless", cache={"ttl": "1h", "keepalive": NEVER}))
    agent = Agent(rig, size=30_000, marker=SHORT)
    await agent.say(DESIGN)
    assert markers_in(agent.sent) == {"system[0]": "1h", "messages[0][0]": "1h"}
    assert agent.record.savings["cache_lifetime"] < 0
    await rig.idle(1800)
    await agent.say(DESIGN)
    assert agent.read > 30_000
    assert agent.record.savings["cache_lifetime"] > 0


async def test_a_person_who_pauses_for_long_gets_the_hour(start):
    rig = await start(rules("lossless", cache={"keepalive": NEVER}))
    agent = Agent(rig, size=30_000, marker=SHORT, headers=CLAUDE_CODE)
    for _ in range(15):
        await agent.say(DESIGN)
        await rig.idle(1500)
    assert set(markers_in(agent.sent).values()) == {"1h"}
    assert rig.total("actual_usd") < rig.total("baseline_usd") / 2


async def test_batch_traffic_gets_neither_the_hour_nor_keepalives(lossless):
    for number in range(25):
        agent = Agent(lossless, marker=SHORT)
        await agent.say(f"{DESIGN} {number}", calls="Bash")
        await lossless.idle(2)
        await agent.give("ok")
    assert set(markers_in(agent.sent).values()) == {"5m"}
    await lossless.idle(7200)
    assert not [r for r in lossless.records[50:] if r.conversation == agent.record.conversation]


async def test_the_rules_can_leave_the_ttl_to_the_client(start):
    rig = await start(rules("lossless", cache={"ttl": "client", "keepalive": NEVER}))
    agent = Agent(rig, size=30_000, marker=SHORT, headers=CLAUDE_CODE)
    for _ in range(15):
        await agent.say(DESIGN)
        await rig.idle(1500)
    assert {ttl for body in rig.sent for ttl in markers_in(body).values()} == {"5m"}


async def test_the_default_rules_carry_a_persons_cache_through_a_pause(lossless):
    agent = Agent(lossless, size=60_000, marker=SHORT, headers=CLAUDE_CODE)
    for _ in range(6):
        await agent.say(DESIGN)
        await lossless.idle(480)
    assert agent.read > 60_000
    assert lossless.total("actual_usd") < lossless.total("baseline_usd")


@pytest.mark.parametrize("together", [1, 10])
async def test_an_hour_client_that_never_comes_back_loses_little(lossless, together):
    for number in range(40):
        system = [{"type": "text", "text": f"{lines(60_000)}{number}"}]
        agent = Agent(lossless, system=system, marker=HOUR, headers=CLAUDE_CODE)
        await agent.say(DESIGN)
        if number % together == together - 1:
            await lossless.idle(86_400)
    assert lossless.keepalives
    assert lossless.total("actual_usd") <= lossless.total("baseline_usd") * 1.005 + 0.02


async def test_an_hour_client_that_does_come_back_earns_its_keepalives(lossless):
    agent = Agent(lossless, size=60_000, marker=HOUR, headers=CLAUDE_CODE)
    for _ in range(8):
        await agent.say(DESIGN)
        await lossless.idle(5400)
    assert lossless.total("actual_usd") < lossless.total("baseline_usd") / 3


def in_parallel(rig, count, **options):
    agents = [Agent(rig, size=30_000, marker=SHORT, **options) for _ in range(count)]
    return asyncio.gather(*[agent.say(f"{DESIGN} {n}") for n, agent in enumerate(agents)])


def writers(rig):
    return sum(call.usage.get("cache_read_input_tokens") == 0 for call in rig.simulator.calls)


def waiting(seconds):
    return rules("lossless", cache={"ttl": "client", "share_wait_seconds": seconds})


@pytest.mark.parametrize("stream", [False, True])
async def test_one_of_several_parallel_requests_writes_their_shared_prefix(start, stream):
    rig = await start(waiting(30))
    rig.simulator.fail_next(Fault(delay=0.2))
    await in_parallel(rig, 5, stream=stream)
    assert writers(rig) == 1
    assert rig.total("actual_usd") == pytest.approx(rig.simulator.total_usd)


@pytest.mark.parametrize(
    "settings", [waiting(0), waiting(0.05), "observe"], ids=["off", "short", "observe"]
)
async def test_nobody_waits_long_for_a_writer_that_hangs(start, settings):
    rig = await start(settings)
    rig.simulator.fail_next(Fault(hang=True))
    stuck = in_parallel(rig, 1)
    await until(lambda: rig.simulator.calls)
    await asyncio.wait_for(in_parallel(rig, 2), 20)
    assert not stuck.done()
    stuck.cancel()
    await asyncio.gather(stuck, return_exceptions=True)


async def test_nobody_waits_for_a_writer_that_failed_or_belongs_to_another_tenant(start):
    rig = await start(waiting(60))
    rig.simulator.fail_next(Fault(hang=True))
    rig.simulator.fail_next(Fault(status=500, delay=0.1))
    stuck = in_parallel(rig, 1, headers={"x-api-key": "another"})
    await until(lambda: rig.simulator.calls)
    outcomes = await asyncio.wait_for(
        asyncio.gather(in_parallel(rig, 1), in_parallel(rig, 1), return_exceptions=True), 20
    )
    assert sorted(call.status for call in rig.simulator.calls[1:]) == [200, 500], outcomes
    stuck.cancel()
    await asyncio.gather(stuck, return_exceptions=True)
