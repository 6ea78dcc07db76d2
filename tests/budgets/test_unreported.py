"""Calls that upstream may have billed without saying so."""

import asyncio
import socket
from contextlib import suppress

import pytest

from proxy.accounting.unreported import Expected
from proxy.ledger.record import Usage
from proxy.limits import Timeouts
from proxy.simulator import Fault, Reply
from tests.budgets.test_budgets import budget
from tests.support.agent import CLAUDE_CODE, DESIGN, Agent, rules
from tests.support.gateway import HEADERS, until
from tests.support.simulated_api import SHORT
from tests.support.team import HELLO, PASSING


def asking(number, **fields):
    words = f"Question {number}. " + "What was said about the order? " * 500
    return HELLO | {"messages": [{"role": "user", "content": words}]} | fields


async def counted(rig):
    await rig.server.protection.enforcer.aclose()  # It waits for the writes.
    await rig.server.protection.enforcer.publish()
    return await rig.metric("budget_spent_usd")


@pytest.mark.parametrize(
    ("fault", "stream"),
    [
        (Fault(cut_after=0, count=20), False),
        (Fault(cut_after=0, count=20), True),
        (Fault(cut_after=2, count=20), True),
        (Fault(end_after=2, count=20), True),
        (Fault(error_after=2, count=20), True),
    ],
)
async def test_replies_that_are_billed_and_cut_reach_the_stop(start_team, fault, stream):
    team = await start_team(budget(stop_usd=0.2), access=PASSING)
    rig = team.rig
    rig.simulator.responder = lambda request: Reply(output_tokens=HELLO["max_tokens"])
    rig.simulator.fail_next(fault)
    statuses = [(await rig.post(asking(n, stream=stream))).status for n in range(10)]

    billed = rig.simulator.total_usd
    assert statuses[-1] == 402
    assert billed <= await counted(rig) < billed + len(rig.records) * 0.03
    report = await team.json("report")
    assert report["incomplete"] == len(rig.simulator.calls)
    assert report["actual_usd"] == pytest.approx(rig.total("actual_usd"))
    assert report["actual_usd"] < billed * 1.01
    assert "which is in no total" in " ".join(
        (await team.cli("explain", rig.records[0].id)).split()
    )


async def test_only_errors_that_may_hide_a_reply_count(start_team):
    rig = (await start_team(budget(stop_usd=100), access=PASSING)).rig
    for status in (400, 401, 429, 500, 503, 529):
        rig.simulator.fail_next(Fault(status=status))
        assert (await rig.post(HELLO)).status == status
    rig.simulator.fail_next(Fault(error_after=0))
    await rig.post(HELLO | {"stream": True})
    assert await counted(rig) == 0

    await rig.post(HELLO)
    await rig.post(HELLO | {"stream": True})
    assert await counted(rig) == pytest.approx(rig.total("actual_usd"))
    for status in (502, 504):
        rig.simulator.fail_next(Fault(status=status))
        await rig.post(HELLO)
        assert rig.records[-1].unreported_usd > 0


async def test_a_time_out_counts_and_a_refused_connection_does_not(start_team):
    team = await start_team(access=PASSING)
    rig, text = team.rig, budget(stop_usd=0.01)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        alive, rig.upstream = rig.upstream, f"http://127.0.0.1:{held.getsockname()[1]}"
        await rig.restart(text)
        assert [(await rig.post(HELLO)).status for _ in range(2)] == [502, 502]
    assert (await team.json("report"))["incomplete"] == 0

    rig.upstream = alive
    await rig.restart(text, timeouts=Timeouts(upstream=0.1))
    rig.simulator.fail_next(Fault(hang=True))
    assert [(await rig.post(HELLO)).status for _ in range(2)] == [502, 402]
    report = await team.json("report")
    assert (report["incomplete"], report["actual_usd"]) == (1, 0)


async def test_a_client_that_hangs_up_pays_for_what_could_have_been_written(start_team):
    rig = (await start_team(budget(stop_usd=100), access=PASSING)).rig
    price = rig.server.rules().catalogue.get(HELLO["model"]).prices.output
    roomy = HELLO | {"max_tokens": 100_000}

    rig.simulator.fail_next(Fault(stall_after=2))
    url = f"{rig.url}/v1/messages"
    async with rig.session.post(url, json=roomy | {"stream": True}, headers=HEADERS) as reply:
        await reply.content.readany()
        rig.clock.now += 10
        reply.close()
    await until(lambda: rig.records)
    assert 10_000 < rig.records[0].unreported_usd / price < 12_000

    rig.simulator.fail_next(Fault(hang=True))
    unstreamed = asyncio.create_task(rig.post(roomy))
    await until(lambda: len(rig.simulator.calls) == 2)
    unstreamed.cancel()
    await until(lambda: len(rig.records) == 2)
    assert rig.records[1].unreported_usd > 100_000 * price
    assert await counted(rig) == pytest.approx(
        rig.total("actual_usd") + rig.total("unreported_usd")
    )


@pytest.mark.parametrize(
    ("max_tokens", "is_streamed", "seconds", "content_bytes", "most"),
    [
        (1000, True, 0, 0, 1000),
        (64_000, True, 0, 0, 8192),
        (64_000, True, 1, 40_000, 28_192),
        (64_000, True, 600, 0, 64_000),
        (64_000, False, 0, 0, 64_000),
    ],
)
def test_the_output_of_a_call_that_ended_early(
    max_tokens, is_streamed, seconds, content_bytes, most
):
    expected = Expected(Usage(), max_tokens, is_streamed)
    assert expected.ended_after(seconds, content_bytes).max_tokens == most


async def test_a_model_without_a_price_is_no_way_round(start_team):
    rig = (await start_team(budget(stop_usd=100), access=PASSING)).rig
    rig.simulator.fail_next(Fault(status=504, count=2))
    for model in (HELLO["model"], "mystery"):
        await rig.post(asking(0, model=model))
    priced, unpriced = rig.records
    assert unpriced.unreported_usd >= priced.unreported_usd > 0


async def test_a_keepalive_that_is_cut_counts(start_team):
    cache = {"ttl": "client", "keepalive": {"policy": "fixed"}}
    text = rules("lossless", cache=cache, budgets={"plan": {"stop_usd": 100}})
    rig = (await start_team(text, access=PASSING)).rig
    await Agent(rig, size=21_000, marker=SHORT, headers=CLAUDE_CODE).say(DESIGN)
    rig.simulator.fail_next(Fault(cut_after=0))
    await rig.idle(300)
    assert len(rig.keepalives) == 1
    assert rig.total("actual_usd") < rig.simulator.total_usd <= await counted(rig)


async def test_a_call_on_a_killed_node_counts_until_that_node_says_otherwise(start_team, database):
    team = await start_team(budget(warn_usd=0.01), database, PASSING)
    rig, other = team.rig, await team.another_node()
    counter = rig.server.protection.enforcer._counter

    async def never():
        pass

    counter.tend = never  # Nothing renews its reservations, as after `kill -9`.
    rig.simulator.fail_next(Fault(hang=True))
    request = asyncio.create_task(rig.post(HELLO))
    await until(lambda: rig.simulator.calls)
    assert await counted(other) == 0

    rig.clock.now += 61
    assert "plan=warn" in (await other.post(HELLO)).headers["x-tokenthrift-budget"]
    lapsed = await counted(other)
    rig.clock.now += 3601
    await other.server.protection.enforcer._counter.tend()  # It sweeps.
    assert await counted(other) == lapsed > 0.02

    request.cancel()
    with suppress(asyncio.CancelledError):
        await request
    await until(lambda: len(rig.records) == 2)
    assert await counted(rig) == pytest.approx(
        rig.total("actual_usd") + rig.total("unreported_usd")
    )
