import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from proxy.cli.doctor.bench import Bench

from proxy.cli.doctor.live import live_findings
from proxy.http import WholeResponse, error_response
from proxy.simulator import Assumptions, Fault, Reply, Simulator
from routing_rules.loader import load_rules
from tests.support.gateway import HAIKU, OPUS, SONNET, Clock

KEY = "sk-ant-api03-secret"
DEFAULT_SUM = 0.08


class Provider:
    """A simulator, with hooks for the departures that its assumptions do not cover."""

    def __init__(self, before=None, after=None, **options):
        self.clock = Clock()
        self.simulator = Simulator(self.clock, **options)
        self.before, self.after = before, after

    async def send(self, request):
        body = json.loads(request.body)
        if self.before and (answer := self.before(body)):
            return answer
        response = await self.simulator.send(replace(request, body=json.dumps(body).encode()))
        if not self.after:
            return response
        return WholeResponse(response.status, response.headers, self.after(await response.read()))

    async def sleep(self, seconds):
        self.clock.now += seconds

    async def examined(self, rules="balanced", max_usd=DEFAULT_SUM):
        """The findings that are not `ok`, by topic."""
        credential = ("x-api-key", KEY)
        self.bench = Bench(self, credential, load_rules(rules), max_usd, self.clock, self.sleep)
        self.findings = [found async for found in live_findings(self.bench, slow=True)]
        return {topic: finding for topic, finding in self.findings if finding.level != "ok"}


def assuming(**changes):
    return {"assumptions": Assumptions(**changes)}


def refusing(condition):
    refusal = (400, "invalid_request_error", "not here")
    return {"before": lambda body: error_response(*refusal) if condition(body) else None}


def thinks_at_length(request):
    return Reply("The answer is 96.", thinking_tokens=5000)


def has_system_text(body):
    return any(m["role"] == "system" and m["content"] for m in body["messages"])


def drop_hours(body):
    body["messages"] = json.loads(json.dumps(body["messages"]).replace('"1h"', '"5m"'))


def keepalives_go_elsewhere(body):
    if body["max_tokens"] == 0:
        body["system"] = "Another prefix."


def no_transformations(raw):
    return raw.replace(b"input_transformations", b"something_else")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tokens_per_o200k": 1.0},
        {"tokens_per_o200k": 2.0, "responder": thinks_at_length},
        {"after": no_transformations},
        assuming(hour_marker_on_short_entry="reads"),
        assuming(hour_marker_on_short_entry="extends"),
    ],
)
async def test_an_upstream_that_suits_the_gateway_passes_every_test(options):
    provider = Provider(**options)

    assert await provider.examined() == {}
    assert len(provider.findings) == 20
    assert provider.bench.spent_usd == pytest.approx(provider.simulator.total_usd)


BREAKS = {
    "minimum": (
        assuming(min_cacheable_5_6=1024),
        {f"minimum on {model}": "min_cacheable: 1024" for model in (SONNET, OPUS)},
    ),
    "string": (assuming(string_and_block_share_a_key=False), {"string and block": "markers: f"}),
    "lookback": (assuming(lookback_positions=19), {"lookback": "markers: false"}),
    "zero refused": (
        refusing(lambda body: body["max_tokens"] == 0),
        {"keep-alive reads": "keepalive: {enabled: false}", "keep-alive renews": None},
    ),
    "zero misses": (
        {"before": keepalives_go_elsewhere},
        dict.fromkeys(("keep-alive reads", "keep-alive renews"), "keepalive: {enabled: false}"),
    ),
    "renewal": (assuming(prewarm_renews=False), {"keep-alive renews": "keepalive: {enabled: f"}),
    "5m on 1h": (
        assuming(short_marker_on_hour_entry="misses"),
        {"5m marker on a 1h entry": "ttl: client"},
    ),
    "no hour": (
        refusing(lambda body: '"1h"' in json.dumps(body)),
        {"1h marker on a 5m entry": "ttl: client", "5m marker on a 1h entry": None},
    ),
    "hour ignored": ({"before": drop_hours}, {"5m marker on a 1h entry": None}),
    "marker": (assuming(marker_moves_keep_signatures=False), {"moving a marker": "markers: f"}),
    "drop_block": (assuming(drop_block_supported=False), {"drop_block": "formats: {enabled: f"}),
    "wording": (
        {"after": lambda raw: raw.replace(b"bound to a different", b"from another")},
        {"drop_block": "formats: {enabled: false}"},
    ),
    "unread": (
        assuming(sonnet_5_6_thinking_readers=frozenset()),
        {f"thinking on {OPUS}": "reads_thinking"},
    ),
    "unread in silence": (
        assuming(sonnet_5_6_thinking_readers=frozenset()) | {"after": no_transformations},
        {f"thinking on {OPUS}": "reads_thinking"},
    ),
    "read": (
        assuming(opus_5_6_thinking_readers=frozenset({SONNET})),
        {f"thinking on {SONNET}": OPUS},
    ),
    "feature": (
        refusing(lambda body: body["model"] == HAIKU and has_system_text(body)),
        {f"routing to {HAIKU}": "{system_messages: false}"},
    ),
}


@pytest.mark.parametrize(("options", "expected"), BREAKS.values(), ids=BREAKS)
async def test_a_broken_assumption_is_found_and_nothing_else_is_blamed(tmp_path, options, expected):
    """`expected` has a part of each topic's fix, or None where the test cannot be settled."""
    found = await Provider(**options).examined()

    assert found.keys() == expected.keys()
    for topic, fix in expected.items():
        assert found[topic].level == ("problem" if fix else "unknown")
        if fix:
            assert fix in found[topic].fix
            setting = re.search(r"set `(.+)` in your rules", found[topic].fix)[1]
            (tmp_path / "rules.yaml").write_text(f"version: 1\n{setting}\n")
            after = await Provider(**options).examined(str(tmp_path / "rules.yaml"))
            assert (topic in after) != setting.startswith("models:")


async def test_a_model_that_the_key_cannot_use():
    found = await Provider(**refusing(lambda body: body["model"] == OPUS)).examined()

    problems = {topic: f.fix for topic, f in found.items() if f.level == "problem"}
    assert list(problems) == [f"routing to {OPUS}"] and "`tiers:`" in problems[f"routing to {OPUS}"]


async def test_what_cannot_be_told_is_not_passed():
    provider = Provider(responder=lambda request: Reply("96"))
    provider.simulator = Simulator(lambda: 0.0, responder=provider.simulator.responder)
    provider.simulator.fail_next(Fault(status=529))
    found = await provider.examined()

    assert {finding.level for finding in found.values()} == {"unknown"}
    assert "529" in found[f"routing to {HAIKU}"].text
    assert "no keep-alive also lasted" in found["keep-alive renews"].text
    assert "without signed thinking" in found["drop_block"].text


@settings(max_examples=25)
@given(st.floats(0.0001, 0.1), st.floats(1, 2), st.sampled_from([512, 2048, 10**6]))
async def test_the_sum_is_never_exceeded(max_usd, ratio, minimum):
    options = assuming(min_cacheable_5_6=minimum)
    provider = Provider(tokens_per_o200k=ratio, responder=thinks_at_length, **options)
    await provider.examined(max_usd=max_usd)

    assert provider.bench.spent_usd == pytest.approx(provider.simulator.total_usd)
    assert provider.simulator.total_usd <= max_usd


def paid(rig):
    return [call for call in rig.simulator.calls if call.credential]


async def test_the_command_asks_first_and_reports_what_it_spent(rig, doctor):
    for typed in ("n\n", ""):
        declined = await doctor("--live", typed=typed, ANTHROPIC_API_KEY=KEY)
        assert f"at most ${DEFAULT_SUM} at {rig.upstream}" in declined.output
        assert (declined.status, paid(rig)) == (1, [])

    verdict = await doctor("--live", typed="y\n", ANTHROPIC_API_KEY=f"{KEY}\r\n")
    assert verdict.status == 0 and "not settled" not in verdict.output
    assert f"Spent ${rig.simulator.total_usd:.4f} in {len(paid(rig))} calls." in verdict.output
    assert {call.credential for call in paid(rig)} == {KEY} and KEY not in verdict.output
    assert verdict.on("keep-alive renews") == [] and rig.records == []


async def test_a_broken_assumption_fails_the_command(rig, doctor):
    rig.simulator.assumptions = Assumptions(drop_block_supported=False)
    verdict = await doctor("--live", "--yes", ANTHROPIC_AUTH_TOKEN=KEY)

    assert verdict.status == 1
    assert "Fix: set `formats: {enabled: false}`" in verdict.on("drop_block")[0]


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (Fault(status=401, message=f"bad key {KEY} \x1b[2J"), r"401 bad key [key] \x1b[2J"),
        (Fault(cut_after=1), "in one with no usage"),
    ],
)
async def test_a_failed_call_stops_the_tests_and_keeps_the_key_secret(rig, doctor, fault, text):
    rig.simulator.fail_next(fault)
    verdict = await doctor("--live", "--yes", ANTHROPIC_API_KEY=KEY)

    assert (verdict.status, len(paid(rig))) == (1, 1)
    assert text in verdict.output and KEY not in verdict.output


async def test_live_tests_need_a_usable_key_upstream_and_sum(rig, doctor):
    for flags, key, problem in [
        ((), "", "set ANTHROPIC_API_KEY"),
        ((), "sk-ant-oat01-secret", "subscription"),
        ((), "sk-thrift-secret", "a gateway issued"),
        ((), "sk-secret\nmore", "copy it again"),
        (("--upstream", rig.url), KEY, "own address"),
        (("--max-usd", "nan"), KEY, "above 0"),
    ]:
        verdict = await doctor("--live", "--yes", *flags, ANTHROPIC_API_KEY=key)
        assert verdict.status and problem in verdict.output and "secret" not in verdict.output
    assert paid(rig) == []
