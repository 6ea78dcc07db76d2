"""Replay of a transcript costs what the transcript says, whatever the client did to its cache."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from routing_rules.loader import load_rules
from tests.support.agent import CODE, DESIGN, LOOKUP
from tests.support.recordings import (
    MODEL,
    NOON,
    Transcript,
    call,
    replayed,
    result,
    run,
    said,
    text,
    write_lines,
)
from tests.support.simulated_api import words

THINKING = {"type": "thinking", "thinking": "", "signature": "only-the-provider-can-check"}


class Session(Transcript):
    """Its usage is a caching client's, whose prompts hold more than the log shows."""

    def __init__(self, *arguments, ttl="5m", model=MODEL, size=40_000, **common):
        super().__init__(*arguments, **common)
        self.ttl, self.model, self.size, self.cached = ttl, model, size, 0

    def turn(self, question=CODE, *, grows=1000, read=None, thinks=0, after=20, **more):
        """`grows` is what the request adds beyond the last answer."""
        self.user(question, after=after)
        self.size += grows
        read = self.cached if read is None else read
        counts = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": self.size - read,
            "cache_creation": {f"ephemeral_{self.ttl}_input_tokens": self.size - read},
            "output_tokens": 300 + thinks,
            **more.pop("usage", {}),
        }
        message = {"id": f"m{self._prefix}{len(self.lines)}", "model": self.model, "usage": counts}
        if thinks:
            self.assistant(THINKING, message | more)
        self.cached, self.size = self.size, self.size + 300 + thinks
        return self.assistant(text(words(300)), message | more)


def play(tmp_path, log, *arguments, rules="observe"):
    report, calls = replayed(tmp_path, log.save(tmp_path / "p/s1.jsonl"), *arguments, rules=rules)
    assert report["refused"] == report["skipped"] == []
    return report, calls


def assert_matches(report, within=0.01):
    logged = report["baseline_usd"] - sum(each["usd"] for each in report["unlogged"].values())
    assert logged == pytest.approx(report["recorded_usd"], rel=within)


steps = st.tuples(
    st.sampled_from([LOOKUP, CODE, DESIGN]),
    st.sampled_from([60, 900, 9000]),
    st.sampled_from([0, 2500]),
    st.sampled_from([20, 700, 5000]),
    st.sampled_from([None, None, 0.0, 0.3, 0.9]),
)


@settings(max_examples=20)
@given(
    st.lists(steps, min_size=2, max_size=6),
    st.sampled_from(["5m", "1h"]),
    st.sampled_from([MODEL, "claude-opus-4-6", "claude-sonnet-5"]),
)
def test_the_baseline_is_the_recorded_bill_under_every_preset(tmp_path_factory, script, ttl, model):
    log = Session(ttl=ttl, model=model)
    for question, grows, thinks, pause, share in script:
        read = None if share is None else round((log.cached or 20_000) * share)
        log.turn(question, grows=grows, thinks=thinks, after=pause, read=read)
    path = log.save(tmp_path_factory.mktemp("log") / "s1.jsonl")
    presets = [f"--rules={name}" for name in ("observe", "lossless", "balanced", "aggressive")]

    reports = json.loads(run(path, "--json", *presets).stdout)

    assert_matches(reports[0], within=0.02)
    for report in reports:
        assert report["baseline_usd"] == pytest.approx(reports[0]["baseline_usd"], rel=1e-9)
        assert report["actual_usd"] == pytest.approx(report["simulator_usd"])
        assert sum(report["by_lever"].values()) == pytest.approx(report["saved_usd"], abs=1e-9)


def test_the_recorded_cost_is_at_the_models_own_list_prices(tmp_path):
    log = Session(model="claude-opus-5", size=9000)
    log.turn()
    log.turn()
    by_hand = (11_300 * 6.25 + 10_000 * 0.5 + 600 * 25) / 1e6
    assert play(tmp_path, log)[0]["recorded_usd"] == pytest.approx(by_hand)


def test_text_that_the_provider_counted_as_fewer_tokens_is_billed_as_fewer(tmp_path):
    log = Session(size=2000)
    for _ in range(4):
        log.turn(words(30_000), grows=21_000)
    assert_matches(play(tmp_path, log)[0], within=0.02)


async def test_old_thinking_comes_back_and_a_model_that_cannot_read_it_is_not_billed(tmp_path):
    log = Session()
    log.turn(DESIGN, thinks=9000)
    log.turn(LOOKUP)
    recordings = read_recordings([log.save(tmp_path / "s1.jsonl")]).recordings

    async def second_request(rules):
        [played] = (await replay(recordings, rules)).played
        return [(c.model, c.usage.prompt) for c in played.calls if c.kind == "request"][1]

    assert await second_request(None) == (MODEL, pytest.approx(51_300, abs=50))
    routed = await second_request(load_rules("balanced"))
    assert routed == ("claude-haiku-5-5", pytest.approx(42_300, abs=50))


ADVISOR = {"type": "advisor_message", "model": "claude-fable-5-2", "input_tokens": 50_000}


@pytest.mark.parametrize(
    ("extra", "dearer"),
    [
        ({"speed": "fast"}, 0.211),
        ({"inference_geo": "us"}, 0.0211),
        ({"server_tool_use": {"web_search_requests": 3}}, 0.03),
        ({"iterations": [ADVISOR]}, 0.4),
    ],
)
def test_all_that_usage_bills_is_in_both_figures(tmp_path, extra, dearer):
    plain, log = Session(), Session()
    plain.turn()
    if "iterations" in extra:
        own = plain.lines[-1]["message"]["usage"] | {"type": "message"}
        extra = {"iterations": [own, *extra["iterations"]]}
    log.turn(usage=extra)
    report = play(tmp_path, log)[0]
    assert report["recorded_usd"] - play(tmp_path, plain)[0]["recorded_usd"] == pytest.approx(
        dearer
    )
    assert_matches(report)


def test_a_client_with_caching_off_is_replayed_without_markers(tmp_path):
    log = Session()
    for size in (41_000, 42_300):
        log.turn(read=0, usage={"input_tokens": size, "cache_creation_input_tokens": 0})
        del log.lines[-1]["message"]["usage"]["cache_creation"]
    assert_matches(play(tmp_path, log)[0])


def test_a_history_that_the_client_shortened_is_shortened_too(tmp_path):
    log = Session()
    log.turn()
    log.lines[-1]["message"]["content"] = [call("a")]
    log.turn([result("a", words(30_000))], grows=30_000)
    log.turn(grows=-29_000, read=20_000)
    log.turn()
    assert_matches(play(tmp_path, log)[0], within=0.02)


def test_the_clients_own_misses_are_priced_by_cause_and_only_an_expiry_can_be_saved(tmp_path):
    log = Session()
    log.turn(DESIGN)
    log.turn(DESIGN, after=500, read=0)
    log.turn(DESIGN, read=10_000, diagnostics={"cache_miss_reason": {"type": "system_changed"}})
    log.turn(DESIGN, read=30_000)
    log.model = "claude-opus-5-5"
    log.turn(DESIGN, read=0)
    (rules := tmp_path / "rules.yaml").write_text(
        "version: 1\nextends: lossless\n"
        "cache: {ttl: client, keepalive: {policy: fixed, max_count: 1}}\n"
    )

    report, _ = play(tmp_path, log, rules=rules)

    lost = {"expired": 41_000, "system_changed": 32_300, "unexplained": 13_600}
    assert report["recorded_misses"] == {
        cause: {"calls": 1, "tokens": tokens, "usd": pytest.approx(tokens * 4.8e-6)}
        for cause, tokens in (lost | {"model_changed": 44_900}).items()
    }
    spared = report["saved_usd"] + report["keepalive_usd"]
    assert spared == pytest.approx(41_000 * 4.8e-6, rel=0.01)
    assert "system changed" in run(tmp_path / "p").stdout


def test_misses_behind_a_gateway_are_not_put_down_to_the_client(tmp_path):
    log = Session()
    log.turn()
    log.turn(read=0)
    route = {"type": "api-request-route", "provider": "customEndpoint", "sessionId": "s1"}
    log.lines.insert(0, route)
    report, _ = play(tmp_path, log)
    assert (report["recorded_misses"], report["cache_read_tokens"]) == (
        {},
        pytest.approx(41_000, 0.01),
    )
    assert "through a gateway" in str(report["notes"])


def test_the_free_alternatives_are_priced(tmp_path):
    log = Session()
    log.turn(DESIGN)
    log.turn(DESIGN, after=900, read=0)
    report, _ = play(tmp_path, log)
    hour = (42_300 * 8 + 41_000 * 0.2 + 600 * 20) / 1e6
    assert {name: each["actual_usd"] for name, each in report["alternatives"].items()} == {
        "one_hour_ttl": pytest.approx(hour, rel=0.01),
        "always_sonnet": pytest.approx(report["baseline_usd"] / 2),
    }
    shown = run(tmp_path / "p").stdout
    assert all(row in shown for row in ("Recorded, at list prices", "1-hour TTL", "Always Sonnet"))


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [
        ("claude-sonnet-4-5-20250929", "claude-sonnet-5-6"),
        ("claude-3-5-haiku-20241022", "claude-haiku-5-5"),
        ("claude-opus-4-1-20250805", "claude-opus-5-6"),
        ("us.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
    ],
)
def test_a_retired_model_is_replayed_in_its_own_tier_which_saves_nothing(tmp_path, recorded, asked):
    log = Session(model=recorded)
    log.turn(DESIGN)
    report, calls = play(tmp_path, log, rules="balanced")
    assert {each["body"]["model"] for each in calls} == {asked}
    assert report["by_lever"]["routing"] == 0


@pytest.mark.parametrize(("answers_cached", "forks"), [(True, 3), (False, 0)])
def test_forks_are_assumed_where_the_cache_shows_them(tmp_path, answers_cached, forks):
    log = Session()
    log.turn()
    for _ in range(2):
        log.turn(read=log.size if answers_cached else None)

    report, calls = play(tmp_path, log, rules="balanced")

    assert report["unlogged"].get("fork", {"calls": 0})["calls"] == forks
    assert report["requests"] == 3 + forks
    assert len({each["body"]["model"] for each in calls}) == 1
    assert ("A fork is assumed" in str(report["notes"])) == answers_cached


def test_a_logged_recap_is_a_fork(tmp_path):
    log = Session()
    log.turn()
    log.add("system", subtype="away_summary", after=200)
    log.turn(read=log.size, after=200)
    report, calls = play(tmp_path, log)
    assert [said(each)[-1][0][:8] for each in calls] == [CODE[:8], "The user", CODE[:8]]
    assert report["recorded_misses"] == {}


def test_a_compaction_that_is_logged_as_a_subagent_is_played_once(tmp_path):
    log = Session()
    last = log.turn()
    summary = Session(start=log.at, agentId="acompact-1", isSidechain=True, size=log.size)
    summary.cached = log.cached
    summary.turn("Your task is to create a detailed summary")
    summary.lines[0]["parentUuid"] = last
    summary.save(tmp_path / "p/s1/subagents/agent-acompact-1.jsonl")
    log.add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=last, after=60)
    log.save(tmp_path / "p/s1.jsonl")

    report, calls = replayed(tmp_path, tmp_path / "p", rules="balanced")

    assert (report["requests"], report["unlogged"]) == (2, {})
    assert {each["body"]["model"] for each in calls} == {"claude-sonnet-5-6"}
    assert_matches(report)


def progress_of(agent):
    return [
        {"type": "progress", "sessionId": "s1", "uuid": f"p-{line['uuid']}", "data": data}
        for line in agent.lines
        for inner in [{key: line[key] for key in ("type", "uuid", "timestamp", "message")}]
        for data in [{"type": "agent_progress", "agentId": "a1", "message": inner}]
    ]


@pytest.mark.parametrize(
    "places",
    [
        ["progress"],
        ["s1/subagents/agent-a1.jsonl"],
        ["s1/subagents/workflows/w1/agent-a1.jsonl"],
        ["agent-a1.jsonl"],
        ["progress", "s1/subagents/agent-a1.jsonl"],
    ],
)
def test_a_subagent_counts_once_wherever_it_is_logged(tmp_path, places):
    log, agent = Session(), Session(start=NOON + 60, agentId="a1", isSidechain=True)
    log.turn()
    agent.turn()
    agent.turn()
    for place in places:
        if place == "progress":
            log.lines += progress_of(agent)
        else:
            agent.save(tmp_path / "shop" / place)
    log.save(tmp_path / "shop/s1.jsonl")

    report, calls = replayed(tmp_path, tmp_path / "shop", "--context")

    assert [(each["conversation"], len(said(each))) for each in calls] == [
        ("s1", 1),
        ("s1/a1", 1),
        ("s1/a1", 3),
    ]
    assert [each["project"] for each in report["context"]["projects"]] == ["shop"]
    assert_matches(report)


def test_a_subagent_whose_calls_are_nowhere_is_counted_as_left_out(tmp_path):
    log = Session()
    log.turn()
    log.user("Done", toolUseResult={"status": "completed", "agentId": "a9"})
    assert play(tmp_path, log)[0]["left_out"] == {"subagents whose calls are not in the logs": 1}
    assert "subagents whose calls are not in the logs: 1" in run(tmp_path / "p").stdout


def test_answers_that_share_one_id_are_told_apart(tmp_path):
    for name in "ab":
        log = Session(name)
        for number in range(3):
            log.turn(f"{name} {number}", id="relay")
            log.lines[-1]["requestId"] = "relay"
        log.save(tmp_path / f"p/{name}.jsonl")
    assert replayed(tmp_path, tmp_path / "p")[0]["requests"] == 6


def test_a_request_that_only_a_routed_model_would_take_counts_in_no_column(tmp_path):
    log = Session(model="claude-opus-4-5", size=190_000)
    log.turn(LOOKUP)
    log.turn(LOOKUP, grows=20_000)
    path = log.save(tmp_path / "s1.jsonl")
    plain, routed = json.loads(run(path, "--json", "--rules=observe", "--rules=balanced").stdout)
    assert plain["baseline_usd"] == pytest.approx(routed["baseline_usd"])
    assert [each["request"] for each in routed["refused"]] == [2]


def test_placeholder_output_counts_are_pointed_out(tmp_path):
    log = Session()
    log.turn(usage={"output_tokens": 1})
    report, _ = play(tmp_path, log)
    assert report["output_tokens"] == 300
    assert "placeholder" in str(report["notes"])


def test_the_logged_system_prompt_and_tools_are_sent(tmp_path):
    system, tools = [text("Be brief.")], [{"name": "Bash", "input_schema": {"type": "object"}}]
    log = Session()
    log.turn()
    shape = {"system": system, "tools": tools}
    lines = [{"type": "api-request-shape", "sessionId": "s1", "shapeHash": "h", "shape": shape}]

    report, [only] = replayed(tmp_path, write_lines(tmp_path / "s1.jsonl", lines + log.lines))

    assert [block["text"] for block in only["body"]["system"]] == ["Be brief."]
    assert only["body"]["tools"] == tools
    assert_matches(report)
