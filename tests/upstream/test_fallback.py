"""An ordered fallback, before the first byte only."""

import socket

import pytest

from proxy.simulator import Fault
from tests.support.gateway import HAIKU, OPUS
from tests.upstream.wires import BEARER, LONG, ask

CHAIN = "upstreams: {'claude-*': [bedrock, vertex, anthropic]}"
REGIONAL = "region: us, access_token: {env: TEST_VERTEX_TOKEN}"


def calls(rig):
    return len(rig.bedrock.seen), len(rig.vertex.seen), len(rig.simulator.calls)


def failures(record):
    (decision,) = (each for each in record.decisions if each.topic == "upstream")
    return {option.name: option.note for option in decision.options}


@pytest.fixture
def dead_url():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault(status=503), "status 503"),
        (Fault(status=429), "status 429"),
        (Fault(status=403), "status 403"),
        (Fault(error_after=0), "its stream opened with overloaded_error"),
        (Fault(end_after=0), "its stream ended before the first event"),
    ],
)
async def test_the_next_upstream_serves_and_is_booked_at_its_prices(rig, fault, reason):
    await rig.use(CHAIN, vertex=REGIONAL)
    rig.bedrock.simulator.fail_next(fault)
    answer = await rig.post(ask(OPUS, stream=True))
    assert [answer.events[at]["type"] for at in (0, -1)] == ["message_start", "message_stop"]
    assert answer.headers["x-tokenthrift-upstream"] == "vertex" and calls(rig) == (1, 1, 0)
    (record,) = rig.records
    assert record.model == f"vertex/{OPUS}" and failures(record) == {f"bedrock/{OPUS}": reason}
    assert record.actual_usd == pytest.approx(rig.vertex.simulator.total_usd * 1.1)
    assert record.baseline_usd == record.actual_usd
    assert (record.unreported_usd > 0) == (fault.end_after == 0)


@pytest.mark.parametrize("fault", [Fault(status=400), Fault(error_after=1), Fault(end_after=1)])
async def test_no_fallback_for_a_bad_request_or_after_the_first_event(rig, fault):
    await rig.use(CHAIN)
    rig.bedrock.simulator.fail_next(fault)
    assert b'"error"' in (await rig.post(ask(OPUS, stream=True))).raw
    assert calls(rig) == (1, 0, 0)


async def test_a_client_whose_key_is_refused_is_not_served_on_the_gateways(rig):
    await rig.use("upstreams: {'claude-*': [anthropic, bedrock]}")
    rig.simulator.fail_next(Fault(status=401))
    assert (await rig.post(ask(OPUS))).status == 401 and calls(rig) == (0, 0, 1)


async def test_when_all_fail_the_client_gets_the_first_error(rig):
    await rig.use(CHAIN)
    rig.bedrock.simulator.fail_next(Fault(status=429, headers={"retry-after": "3"}))
    rig.vertex.simulator.fail_next(Fault(status=500))
    rig.simulator.fail_next(Fault(status=401))
    answer = await rig.post(ask(OPUS))
    assert (answer.status, answer.headers["retry-after"], calls(rig)) == (429, "3", (1, 1, 1))
    assert failures(rig.records[0]) == {f"vertex/{OPUS}": "status 500", OPUS: "status 401"}


async def test_the_gateways_own_retry_does_not_repeat_the_list(rig):
    await rig.use(CHAIN, extends="balanced")
    for simulator in (rig.bedrock.simulator, rig.vertex.simulator, rig.simulator):
        simulator.fail_next(Fault(status=529, count=9))
    assert (await rig.post(ask(OPUS), {"x-tokenthrift-tier": "haiku"})).status == 529
    assert calls(rig) == (2, 1, 1)


async def test_a_client_cannot_choose_what_is_skipped_and_upstream_never_sees_it(rig):
    await rig.use("upstreams: {'claude-*': [bedrock, anthropic]}", extends="balanced")
    rig.bedrock.simulator.fail_next(Fault(status=503))
    rig.simulator.fail_next(Fault(status=400, model=HAIKU))
    headers = {"x-tokenthrift-tier": "haiku", "x-tokenthrift-skip": "bedrock"}
    assert (await rig.post(ask(OPUS), headers)).status == 200 and calls(rig) == (1, 0, 2)
    assert not any("x-tokenthrift-skip" in call.headers for call in rig.simulator.calls)


async def test_a_keepalive_never_writes_a_fallbacks_cache(rig):
    rules = CHAIN + "\ncache: {ttl: client, keepalive: {policy: fixed, max_count: 3}}"
    await rig.use(rules, bedrock=f"{BEARER}, cache: {{keepalive: true}}")
    system = [{"type": "text", "text": LONG, "cache_control": {"type": "ephemeral"}}]
    await rig.post(ask(OPUS, system=system))
    rig.bedrock.simulator.fail_next(Fault(status=503))
    await rig.idle(1000)
    assert calls(rig) == (2, 0, 0)


async def test_upstreams_that_cannot_be_reached_are_all_named(rig, dead_url, monkeypatch):
    rig.bedrock.url = dead_url
    await rig.use("upstreams: {'claude-*': [bedrock, vertex]}")
    monkeypatch.delenv("TEST_VERTEX_TOKEN")
    answer = await rig.post(ask(OPUS))
    message = answer.json["error"]["message"]
    assert answer.status == 502 and "bedrock: Cannot connect" in message
    assert "TEST_VERTEX_TOKEN" in message and list(failures(rig.records[0])) == [f"vertex/{OPUS}"]


async def test_a_tier_whose_provider_is_down_never_fails_the_request(rig, dead_url):
    rig.bedrock.url = dead_url
    await rig.use(f"tiers: {{haiku: bedrock/{HAIKU}}}", extends="balanced")
    for _ in range(2):
        answer = await rig.post(ask(OPUS), {"x-tokenthrift-tier": "haiku"})
        assert answer.status == 200 and answer.headers["x-tokenthrift-upstream"] == "anthropic"
    assert [record.outcome for record in rig.records] == ["retried", "ok", "ok"]


async def test_a_subscription_spends_real_money_only_on_a_fallback(rig):
    rules = f"tiers: {{haiku: vertex/{HAIKU}}}\nupstreams: {{'claude-*': [anthropic, bedrock]}}"
    await rig.use(rules, extends="balanced")
    headers = {"authorization": "Bearer sk-ant-oat-dummy", "x-tokenthrift-tier": "haiku"}
    rig.simulator.fail_next(Fault(headers={"anthropic-ratelimit-unified-status": "allowed"}))
    await rig.post(ask(OPUS), headers)
    rig.simulator.fail_next(Fault(status=429))
    await rig.post(ask(OPUS), headers)
    assert [record.subscription for record in rig.records] == [True, False]
    assert calls(rig) == (1, 0, 2)
