import asyncio
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from routing_rules.loader import load_rules
from tests.support.recordings import Transcript, conversation, trace, write_lines


def as_conversation(times):
    return [conversation(times=times)]


def as_trace(times):
    return [trace("t/a", *((t, 30_000 + 900 * number) for number, t in enumerate(times)))]


def as_transcript(times):
    log = Transcript()
    start = log.at
    for number, t in enumerate(times):
        log.at = start + t
        log.exchange(f"Question {number}")
    return log.lines


def upstream_calls(path, lines):
    calls = []
    recordings = read_recordings([write_lines(path, lines)]).recordings
    asyncio.run(replay(recordings, load_rules("balanced"), on_call=lambda *c: calls.append(c)))
    return calls


@pytest.mark.parametrize("record", [as_conversation, as_trace, as_transcript])
@settings(max_examples=8)
@given(pauses=st.lists(st.sampled_from([5, 200, 400, 1500, 9000]), min_size=2, max_size=7))
def test_cutting_a_recording_short_changes_nothing_before_the_cut(tmp_path_factory, record, pauses):
    path = tmp_path_factory.mktemp("cut") / "a.jsonl"
    times = [0, *accumulate(pauses)]
    kept = len(times) // 2

    whole = upstream_calls(path, record(times))
    short = upstream_calls(path, record(times[:kept]))

    before = [call for call in whole if call[0].t < times[kept]]
    assert sum(call.kind == "request" for call, _ in before) == kept
    assert [call for call in short if call[0].t < times[kept]] == before


def test_keep_alives_after_the_last_request_are_paid_for(tmp_path):
    path = write_lines(tmp_path / "a", [conversation("s/a", [0]), conversation("s/b", [0])])
    (rules := tmp_path / "rules.yaml").write_text(
        "version: 1\nextends: lossless\n"
        "cache: {ttl: client, keepalive: {policy: fixed, max_count: 3}}\n"
    )

    outcome = asyncio.run(replay(read_recordings([path]).recordings, load_rules(str(rules))))

    for played in outcome.played:
        assert [call.kind for call in played.calls] == ["request", *["keepalive"] * 3]
        assert sum(each.actual_usd for each in played.records) == pytest.approx(played.billed_usd)
        assert sum(each.baseline_usd for each in played.records) < played.billed_usd
