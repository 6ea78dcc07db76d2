import json

import pytest

from tests.support.recordings import (
    NOON,
    Transcript,
    call,
    replayed,
    result,
    run,
    said,
    text,
    usage,
    write_lines,
)

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "only-the-provider-can-check"}


def play(tmp_path, log):
    report, calls = replayed(tmp_path, log.save(tmp_path / "session.jsonl"))
    assert report["refused"] == []
    return report, calls


def test_an_answer_over_several_lines_is_one_call_with_all_its_parallel_results(tmp_path):
    log = Transcript()
    log.user("Look")
    log.assistant(THINKING, {"id": "m"})
    first = log.assistant(call("a"), {"id": "m"})
    second = log.assistant(call("b"), {"id": "m", "usage": usage(output=900)})
    log.user([result("b")], parentUuid=second)
    log.user([result("a")], parentUuid=first, after=30)
    log.add("progress")
    log.assistant(text("Seen"), {"usage": usage(output=100)})

    report, calls = play(tmp_path, log)

    assert [said(each) for each in calls] == [[["Look"]], [["Look"], ["a", "b"], ["a", "b"]]]
    assert [each["t"] for each in calls] == [0, 34]
    assert report["output_tokens"] == 1000


def test_a_rewind_pays_for_both_branches_and_forgets_the_first(tmp_path):
    log = Transcript()
    fork = log.exchange("One")
    log.exchange("Wrong")
    log.exchange("Right", parentUuid=fork)

    _, calls = play(tmp_path, log)

    assert [said(each)[-1] for each in calls] == [["One"], ["Wrong"], ["Right"]]
    assert said(calls[2]) == [["One"], ["Re: One"], ["Right"]]


def test_a_compaction_starts_a_new_history_under_the_same_prefix(tmp_path):
    log = Transcript()
    last = log.exchange("One")
    log.add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=last)
    log.user("Summary", isCompactSummary=True)
    log.exchange("Two")

    report, (before, summarising, after) = play(tmp_path, log)

    assert said(summarising)[:2] == [["One"], ["Re: One"]]
    assert said(summarising)[2][0].startswith("CRITICAL: Respond with TEXT ONLY")
    assert report["unlogged"]["compaction"]["calls"] == 1
    assert said(after) == [["Summary", "Two"]]
    assert after["body"]["system"] == before["body"]["system"]


def test_meta_lines_and_reminders_are_sent_and_errors_that_the_client_wrote_are_not(tmp_path):
    log = Transcript()
    log.user("Caveat", isMeta=True)
    log.user("One")
    log.assistant(text("API Error: 529"), {"model": "<synthetic>"}, isApiErrorMessage=True)
    log.add("attachment", attachment={"type": "date"}, rendered=[{"content": "Reminder"}])
    log.exchange("Again")
    log.lines.insert(0, {"type": "summary", "summary": "A title", "leafUuid": "elsewhere"})

    report, calls = play(tmp_path, log)

    assert [said(each) for each in calls] == [[["Caveat", "One", "Reminder", "Again"]]]
    assert report["skipped"] == []


def test_interruptions_still_make_valid_requests(tmp_path):
    log = Transcript()
    log.user("One")
    log.assistant(THINKING)
    log.user("Stop")
    log.assistant(call("never-ran"))
    log.exchange("Two")

    _, calls = play(tmp_path, log)

    assert said(calls[-1]) == [["One", "Stop"], ["never-ran"], ["never-ran", "Two"]]


def test_subagents_are_conversations_of_their_own_on_the_same_clock(tmp_path):
    main = Transcript()
    parent = main.exchange("Main")
    main.user("Inline", parentUuid=None, isSidechain=True)
    main.assistant(text("Found"), {"id": "inline"}, isSidechain=True)
    main.exchange("Later", parentUuid=parent, after=100)
    main.save(tmp_path / "projects/p/s1.jsonl")
    agent = Transcript(start=NOON + 50, agentId="a7", isSidechain=True)
    agent.exchange("Apart")
    agent.save(tmp_path / "projects/p/s1/subagents/agent-a7.jsonl")

    _, calls = replayed(tmp_path, tmp_path / "projects")

    assert [(each["conversation"], said(each)[0]) for each in calls] == [
        ("s1", ["Main"]),
        ("s1/inline", ["Inline"]),
        ("s1/a7", ["Apart"]),
        ("s1", ["Main"]),
    ]


def test_a_session_resumed_into_another_file_is_counted_once(tmp_path):
    log = Transcript("old")
    log.exchange("One")
    log.save(tmp_path / "p/z-old.jsonl")
    log.exchange("Two")
    write_lines(tmp_path / "p/a-new.jsonl", [{**line, "sessionId": "new"} for line in log.lines])

    _, calls = replayed(tmp_path, tmp_path / "p")

    assert [(each["conversation"], len(said(each))) for each in calls] == [("old", 1), ("new", 3)]


def test_a_broken_line_is_named_and_the_history_before_it_is_kept(tmp_path):
    log = Transcript()
    log.exchange("One")
    log.user("Lost")
    log.exchange("Two")
    lines = [json.dumps(line) for line in log.lines]
    lines[2] = lines[2][:40]
    (path := tmp_path / "session.jsonl").write_text("\n".join(lines))

    report, calls = replayed(tmp_path, path)

    assert [(each["file"], each["line"]) for each in report["skipped"]] == [(str(path), 3)]
    assert said(calls[-1]) == [["One"], ["Re: One"], ["Two"]]


def test_half_an_emoji_does_not_cost_the_line(tmp_path):
    log = Transcript()
    log.exchange("cut \ud83d, whole \U0001f600, spelled \\ud83d")

    _, [only] = play(tmp_path, log)

    assert said(only) == [["cut \ufffd, whole \U0001f600, spelled \\ud83d"]]


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_prefix_and_the_cache_lifetime_come_from_recorded_usage(tmp_path, ttl):
    log = Transcript()
    log.user("One")
    log.assistant(text("Yes"), {"usage": usage(41_000, ttl=ttl)})

    report, _ = play(tmp_path, log)

    assert report[f"cache_write_{ttl}_tokens"] == pytest.approx(41_000, rel=0.01)


def test_since_leaves_out_earlier_requests_but_not_their_history(tmp_path):
    log = Transcript()
    log.exchange("Old")
    log.exchange("New", after=3 * 86_400)

    _, [only] = replayed(tmp_path, log.save(tmp_path / "s.jsonl"), "--since", "2026-12-03")

    assert said(only) == [["Old"], ["Re: Old"], ["New"]]


def test_with_no_path_it_reads_claude_codes_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    missing = run()
    assert missing.exit_code == 2
    assert "projects" in missing.stderr

    log = Transcript()
    log.exchange("One")
    log.save(tmp_path / ".claude/projects/p/s1.jsonl")
    assert replayed(tmp_path)[0]["requests"] == 1
