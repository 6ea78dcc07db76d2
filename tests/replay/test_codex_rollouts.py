import pytest

from tests.support.outside import shared_data
from tests.support.recordings import Transcript, replayed, run, said, write_lines


def line(kind, second=0, **payload):
    return {"timestamp": f"2026-12-01T10:00:{second:02}Z", "type": kind, "payload": payload}


def message(role, words, second=0):
    return line("response_item", second, type="message", role=role, content=[{"text": words}])


def counts(size, total):
    usage = {"input_tokens": size, "output_tokens": 100}
    info = {"last_token_usage": usage, "total_token_usage": {"total_tokens": total}}
    return line("event_msg", type="token_count", info=info)


ROLLOUT = [
    line("session_meta", id="r1", cwd="/work/shop", base_instructions={"text": "You are Codex."}),
    line("turn_context", model="gpt-5.5"),
    message("user", "Fix the build"),
    line("response_item", type="reasoning"),
    line("response_item", type="function_call", call_id="c1", name="shell", arguments="{}"),
    line("response_item", 5, type="function_call_output", call_id="c1", output="failed"),
    line("response_item", type="custom_tool_call", call_id="c2", name="patch", input="diff"),
    line("response_item", 9, type="custom_tool_call_output", call_id="c2", output=[{"text": "ok"}]),
    counts(10_000, 1),
    counts(10_000, 1),
    line("response_item", type="web_search_call"),
    message("assistant", "Fixed", 12),
    counts(12_000, 2),
]


@pytest.mark.parametrize(
    ("named", "model"), [("sonnet", "sonnet-5-6"), ("claude-opus-5", "opus-5")]
)
def test_a_rollout_is_traffic_for_the_named_model(tmp_path, named, model):
    report, calls = replayed(tmp_path, write_lines(tmp_path / "r.jsonl", ROLLOUT), "--model", named)

    assert [(each["t"], each["body"]["model"]) for each in calls] == [
        (0, f"claude-{model}"),
        (9, f"claude-{model}"),
    ]
    assert [part[:2] for part in said(calls[1])[1:]] == [["c1", "c2"], ["c1", "c2"]]
    assert calls[0]["body"]["system"] == [{"type": "text", "text": "You are Codex."}]
    assert report["input_tokens"] == pytest.approx(22_000 * 1.5, rel=0.01)
    assert report["left_out"] == {"Codex items of the type web_search_call": 1}
    assert (list(report["by_source"]), report["recorded_usd"]) == (["codex"], None)


def test_without_a_model_rollouts_are_counted_as_left_out(tmp_path):
    write_lines(tmp_path / "logs/r.jsonl", ROLLOUT)
    alone = run(tmp_path / "logs")
    assert alone.exit_code == 1
    assert "need --model haiku, sonnet or opus: 2" in alone.stderr

    log = Transcript()
    log.exchange("One")
    log.save(tmp_path / "logs/s1.jsonl")
    report, _ = replayed(tmp_path, tmp_path / "logs")
    assert report["requests"] == 1
    assert 2 in report["left_out"].values()


def test_a_rollout_without_token_counts_is_cut_at_each_tool_result(tmp_path):
    lines = [each for each in ROLLOUT if each["type"] != "event_msg"]
    report, _ = replayed(tmp_path, write_lines(tmp_path / "r.jsonl", lines), "--model", "opus")
    assert (report["requests"], report["refused"]) == (3, [])


def test_like_sessions_count_apart_and_a_forks_copy_does_not(tmp_path):
    for name, origin in (("r1", None), ("r2", None), ("r3", "r1")):
        meta = line("session_meta", id=name, forked_from_id=origin)
        write_lines(tmp_path / f"logs/{name}.jsonl", [meta, *ROLLOUT[1:]])
    write_lines(tmp_path / "logs/old.jsonl", [{"record_type": "state"}])
    report, _ = replayed(tmp_path, tmp_path / "logs", "--model", "opus")
    assert report["requests"] == 4
    assert report["left_out"]["JSON Lines files with no recording of a known format"] == 1


def test_a_turn_that_was_rolled_back_is_not_sent_again(tmp_path):
    def turn(question):
        asked = [message("user", question), line("event_msg", type="user_message")]
        return [*asked, message("assistant", "Done")]

    back = line("event_msg", type="thread_rolled_back", num_turns=1)
    lines = [ROLLOUT[0], *turn("One"), *turn("Wrong"), back, *turn("Right")]
    _, calls = replayed(tmp_path, write_lines(tmp_path / "r.jsonl", lines), "--model", "opus")
    assert said(calls[-1]) == [["One"], ["Done"], ["Right"]]


def test_a_real_rollout_plays_whole(tmp_path):
    path = min(shared_data("transcripts/jdx-mise").iterdir(), key=lambda each: each.stat().st_size)
    report, _ = replayed(tmp_path, path, "--model", "sonnet")
    assert report["requests"] > 10
    assert report["skipped"] == report["refused"] == []
