"""Claude through Bedrock and Vertex."""

import asyncio
import json

import pytest

from proxy.simulator import Fault, Reply
from tests.support.gateway import HAIKU, OPUS, SONNET
from tests.upstream.wires import BEARER, LONG, SIGV4, ask

clouds = pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
AWKWARD = '{"z":1.10, "a":123456789012345678901234567890,"s":"\\ud800"}'


def only(cloud):
    return f"upstreams: {{'claude-*': {cloud}}}"


async def converse(rig, turns, pause=0, **more):
    request = ask(OPUS, system=LONG, **more)
    for _ in range(turns):
        answer = await rig.post(request)
        assert answer.status == 200, answer.raw
        request["messages"] += [
            {"role": "assistant", "content": answer.json["content"]},
            {"role": "user", "content": "Go on."},
        ]
        await rig.idle(pause)


@clouds
async def test_a_thinking_conversation_is_cached_and_booked_as_billed(rig, cloud):
    await rig.use(only(cloud))
    await converse(rig, 4, thinking={"type": "adaptive"})
    assert all(record.usage.cache_read for record in rig.records[2:])
    assert rig.total("actual_usd") == pytest.approx(getattr(rig, cloud).simulator.total_usd)
    assert rig.total("baseline_usd") > rig.total("actual_usd")
    assert not rig.simulator.calls


@clouds
async def test_a_stream_keeps_its_events_and_its_one_hour_writes(rig, cloud):
    await rig.use(only(cloud) + "\ncache: {ttl: 1h}")
    system = [{"type": "text", "text": LONG, "cache_control": {"type": "ephemeral"}}]
    answer = await rig.post(ask(OPUS, system=system, stream=True, thinking={"type": "adaptive"}))
    assert answer.headers["content-type"] == "text/event-stream"
    assert answer.headers["x-tokenthrift-upstream"] == cloud
    assert answer.events[-1]["type"] == "message_stop"
    assert any(event.get("delta", {}).get("signature") for event in answer.events)
    (record,) = rig.records
    assert record.usage.cache_write_1h and not record.usage.cache_write_5m
    assert record.actual_usd == pytest.approx(getattr(rig, cloud).simulator.total_usd)


@clouds
async def test_what_is_not_understood_arrives_exactly(rig, cloud):
    await rig.use(only(cloud))
    body = json.dumps(ask(OPUS, novel="?")).replace('"?"', AWKWARD).encode()
    betas = "new-2027-01-01, oauth-2025-04-20,prompt-caching-scope-2026-01-05"
    answer = await rig.post(body, {"anthropic-beta": betas, "anthropic-version": "2026-10-21"})
    (seen,) = getattr(rig, cloud).seen
    assert answer.status == 200 and f'"novel":{AWKWARD}'.encode() in seen.body
    assert seen.json["anthropic_version"] == "2026-10-21"
    assert seen.json.get("anthropic_beta", [seen.headers.get("anthropic-beta")]) == [
        "new-2027-01-01"
    ]


async def test_betas_and_fields_that_a_provider_refuses_can_be_dropped(rig):
    await rig.use(only("bedrock"), bedrock=f"{BEARER}, drop_betas: odd, drop_fields: [strange]")
    assert (await rig.post(ask(OPUS, strange=1), {"anthropic-beta": "odd"})).status == 200


@clouds
async def test_tokens_are_counted_there(rig, cloud):
    await rig.use(only(cloud))
    request, path = ask(HAIKU), "/v1/messages/count_tokens"
    del request["max_tokens"]
    counted = await rig.post(request, path=path)
    assert not rig.simulator.calls
    assert counted.json == (await rig.post(request, path=path, direct=True)).json


async def test_what_bedrock_cannot_count_goes_to_the_next_upstream_or_is_estimated(rig):
    request, path = ask(OPUS, system=LONG), "/v1/messages/count_tokens"
    del request["max_tokens"]
    await rig.use("upstreams: {'claude-*': [bedrock, vertex]}")
    counted = await rig.post(request, path=path)
    await rig.use(only("bedrock"))
    estimated = await rig.post(request, path=path)
    assert len(rig.bedrock.refusals) == 2 and "x-tokenthrift-estimated" not in counted.headers
    assert estimated.headers["x-tokenthrift-estimated"] == "1"
    assert estimated.json["input_tokens"] == pytest.approx(counted.json["input_tokens"], rel=0.2)
    assert (await rig.post(request | {"model": HAIKU, "odd": 1}, path=path)).status == 400


async def test_claude_codes_opening_request_is_accepted_by_bedrock(rig):
    await rig.use(only("bedrock"), extends="balanced")
    betas = "claude-code-20250219,per-turn-control-2026-07-01,advanced-tool-use-2025-11-20"
    plain, with_effort = ask(OPUS, "Say hello."), ask(OPUS, "Say goodbye.")
    with_effort["messages"] += [
        {"role": "system", "content": [], "output_config": {"effort": "low"}}
    ]
    headers = {"anthropic-beta": betas, "x-tokenthrift-tier": "haiku"}
    answers = [await rig.post(request, headers) for request in (plain, with_effort)]
    assert [(answer.status, answer.model) for answer in answers] == [(200, HAIKU), (200, SONNET)]
    assert len(rig.bedrock.seen) == 2


async def test_haiku_on_bedrock_gets_the_last_effort_at_the_top_level(rig):
    await rig.use(only("bedrock"))
    request = ask(HAIKU, thinking={"type": "adaptive"}, output_config={"effort": "high"}, novel="?")
    headers, messages = {"anthropic-beta": "per-turn-control-2026-07-01"}, request["messages"]
    for level, content in (("low", []), ("medium", [{"type": "text", "text": "Be brief."}])):
        messages.append({"role": "system", "content": content, "output_config": {"effort": level}})
        answer = await rig.post(json.dumps(request).replace('"?"', AWKWARD).encode(), headers)
        seen = rig.bedrock.seen[-1]
        assert answer.status == 200, answer.raw
        assert seen.json["output_config"] == {"effort": level} and AWKWARD.encode() in seen.body
        messages.append({"role": "assistant", "content": answer.json["content"]})
        messages.append({"role": "user", "content": "Go on."})
    assert [m["role"] for m in seen.json["messages"]] == ["user", "assistant", "user", "system"]
    assert len(rig.bedrock.seen) == 2


@pytest.mark.parametrize(
    ("model", "version"),
    [
        ("claude-haiku-4-5-20251001", "bedrock-2023-05-31"),
        ("claude-sonnet-4-6", "bedrock-2023-05-31"),
        ("claude-opus-4-7", "2026-10-21"),
        ("claude-opus-5", "2026-10-21"),
    ],
)
async def test_bedrock_gets_an_api_version_that_the_model_takes(rig, model, version):
    await rig.use(only("bedrock"))
    assert (await rig.post(ask(model), {"anthropic-version": "2026-10-21"})).status == 200
    assert rig.bedrock.seen[0].json["anthropic_version"] == version


@clouds
async def test_errors_keep_their_status_wording_and_retry_header(rig, cloud):
    await rig.use(only(cloud))
    wire = getattr(rig, cloud)
    wire.simulator.fail_next(Fault(status=429, message="Slow", headers={"retry-after": "7"}))
    answer = await rig.post(ask(OPUS))
    assert (answer.status, answer.headers["retry-after"]) == (429, "7")
    assert answer.json["error"] == {"type": "rate_limit_error", "message": "Slow"}
    assert answer.headers["request-id"] and len(wire.seen) == 1


@clouds
@pytest.mark.parametrize("fault", ["cut_after", "end_after", "error_after"])
async def test_a_broken_stream_is_a_failure(rig, cloud, fault):
    await rig.use(only(cloud))
    getattr(rig, cloud).simulator.fail_next(Fault(pace=0.005, **{fault: 3}))
    answer = await rig.post(ask(OPUS, stream=True))
    assert [event["type"] for event in answer.events[::3]] == ["message_start", "error"]
    assert rig.records[0].outcome == "incomplete"


@clouds
async def test_a_client_that_leaves_cancels_the_call(rig, cloud):
    await rig.use(f"upstreams: {{'claude-*': [{cloud}, anthropic]}}")
    simulator = getattr(rig, cloud).simulator
    simulator.fail_next(Fault(stall_after=0))
    client = asyncio.create_task(rig.post(ask(OPUS, stream=True)))
    async with asyncio.timeout(10):
        while not simulator.calls:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        client.cancel()
        while not simulator.calls[0].client_left:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    assert not rig.simulator.calls


@clouds
async def test_the_openai_edge_needs_no_second_path(rig, cloud):
    await rig.use(only(cloud))
    getattr(rig, cloud).simulator.script(Reply("From the cloud."))
    answer = await rig.post(ask(OPUS), path="/v1/chat/completions")
    assert answer.json["choices"][0]["message"]["content"] == "From the cloud."


@pytest.mark.parametrize(
    ("model", "settings", "name", "factor"),
    [
        (OPUS, "", "global.anthropic.claude-opus-5-6", 1),
        (OPUS, "profile: us", "us.anthropic.claude-opus-5-6", 1.1),
        (OPUS, "profile: us, price_multiplier: 0.9", "us.anthropic.claude-opus-5-6", 0.9),
        ("claude-haiku-4-5-20251001", "", "global.anthropic.claude-haiku-4-5-20251001-v1%3A0", 1),
        (OPUS, f"model_ids: {{{OPUS}: 'arn:aws:x/{OPUS}'}}", f"arn%3Aaws%3Ax%2F{OPUS}", 1),
    ],
)
async def test_bedrock_names_signatures_and_prices(rig, model, settings, name, factor):
    await rig.use(only("bedrock"), bedrock=f"{SIGV4}, {settings}")
    assert (await rig.post(ask(model))).status == 200
    assert rig.bedrock.seen[0].path == f"/model/{name}/invoke"
    assert rig.total("actual_usd") == pytest.approx(rig.bedrock.simulator.total_usd * factor)
    assert rig.total("baseline_usd") == rig.total("actual_usd")


async def test_a_tier_can_name_a_cloud_model_with_prices_of_its_own(rig):
    tiers = f"""
tiers: {{haiku: bedrock/us.anthropic.{HAIKU}, sonnet: vertex/{SONNET}}}
models: {{vertex/{SONNET}: {{prices: {{input: 1, output: 5}}}}}}"""
    await rig.use(tiers, extends="balanced")
    for tier in ("haiku", "sonnet"):
        answer = await rig.post(ask(OPUS), {"x-tokenthrift-tier": tier})
        assert answer.json["model"] == OPUS
    on_bedrock, on_vertex = rig.records
    assert on_bedrock.actual_usd == pytest.approx(rig.bedrock.simulator.total_usd * 1.1)
    assert on_vertex.actual_usd == pytest.approx(rig.vertex.simulator.total_usd / 2)
    assert on_bedrock.savings["routing"] > 0 and not rig.simulator.calls


@pytest.mark.parametrize("rule", ["markers", "one_hour", "keepalive", "none"])
async def test_the_planner_keeps_to_a_providers_cache_rules(rig, rule):
    allowed = {name: name != rule for name in ("markers", "one_hour", "keepalive")}
    rules = only("bedrock") + "\ncache: {ttl: 1h, keepalive: {policy: fixed, max_count: 1}}"
    await rig.use(rules, bedrock=f"{BEARER}, cache: {json.dumps(allowed)}")
    await converse(rig, 2, pause=4000)
    sent = b"".join(seen.body for seen in rig.bedrock.seen)
    used = (b"cache_control" in sent, b'"1h"' in sent, b'"max_tokens":0' in sent)
    assert used == tuple(allowed["markers"] and value for value in allowed.values())


async def test_another_anthropic_server_gets_its_own_key(rig):
    await rig.restart(f"""
providers: {{mine: {{type: anthropic, url: '{rig.upstream}', api_key: {{env: TEST_LOCAL_KEY}}}}}}
upstreams: {{{OPUS}: mine/{SONNET}}}
extends: lossless""")
    assert (await rig.post(ask(OPUS, stream=True))).events[-1]["type"] == "message_stop"
    (call,) = rig.simulator.calls
    assert (call.credential, call.model) == ("dummy-local-key", SONNET)
    assert rig.total("actual_usd") == pytest.approx(call.usd)
