import gzip
import json

import pytest

from proxy.recordings.replay.reading import read_recordings
from proxy.recordings.replay.runner import replay
from tests.support.recordings import (
    call,
    conversation,
    replayed,
    result,
    run,
    said,
    text,
    trace,
    usage,
    write_lines,
)


async def billed(tmp_path, *lines):
    library = read_recordings([write_lines(tmp_path / "data" / "a.jsonl", lines)])
    outcome = await replay(library.recordings, rules=None)
    assert (library.skipped, outcome.refused) == ([], [])
    return [each.usage for played in outcome.played for each in played.calls]


def test_messages_are_sent_exactly_as_recorded(tmp_path):
    line = conversation(times=(0, 5))
    line["messages"][1]["content"] = [call("a")]
    line["messages"][2]["content"] = [result("a")]
    exact = '{"z": 1.10, "a": 123456789012345678901234567890}'
    (path := tmp_path / "a.jsonl").write_text(json.dumps(line).replace('{"command": "a"}', exact))

    assert run(path, "--rules", "observe", "--emit", tmp_path / "out").exit_code == 0

    assert exact in (tmp_path / "out").read_text()


async def test_the_manifest_sizes_the_prefix_before_recorded_usage_does(tmp_path):
    write_lines(tmp_path / "manifest.jsonl", [{"id": "shop/a", "unrecorded_prefix_tokens": 9000}])
    whole = {"system": "Be brief.", "tools": [{"name": "t", "input_schema": {"type": "object"}}]}

    listed, unlisted, complete, unknown = await billed(
        tmp_path,
        conversation("shop/a", [0]),
        conversation("shop/b", [0]),
        conversation("shop/c", [0], **whole),
        conversation("shop/d", [0], usage=None),
    )

    assert listed.prompt == pytest.approx(9000, abs=20)
    assert unlisted.prompt == pytest.approx(30_000, abs=20)
    assert max(complete.prompt, unknown.prompt) < 100


async def test_output_is_the_visible_answer_unless_more_was_recorded(tmp_path):
    line = conversation(times=(0, 5), usage=[usage(output=1), usage(output=700)])
    line["messages"][1]["content"] = [text("word " * 200)]

    placeholder, recorded = await billed(tmp_path, line)

    assert placeholder.output == pytest.approx(300, abs=5)
    assert recorded.output == 700


async def test_each_undated_recording_starts_on_a_cold_cache(tmp_path):
    usages = await billed(tmp_path, conversation("shop/a", (0, 5)), conversation("shop/b", (0, 5)))

    assert [each.cache_read > 0 for each in usages] == [False, True, False, True]


async def test_a_trace_is_billed_at_its_recorded_sizes(tmp_path):
    sizes = [20_000 + 777 * number for number in range(40)]
    triggers = [{"trigger": "tool_result" if number % 4 else "user"} for number in range(40)]

    usages = await billed(tmp_path, trace("t/a", *zip(range(40), sizes, triggers, strict=True)))

    assert [each.prompt for each in usages] == pytest.approx(sizes, rel=0.005)
    assert [each.cache_read for each in usages[1:]] == [each.prompt for each in usages[:-1]]


async def test_a_trace_keeps_only_the_history_that_it_says_was_kept(tmp_path):
    def shared(previous, anywhere):
        return {"prefix_shared_with_previous": previous, "prefix_shared_with_any": anywhere}

    requests = [
        (0, 20_000),
        (1, 50_000, shared(19_968, 19_968)),
        (2, 60_000, shared(30_000, 30_000)),
        (3, 70_000, shared(30_000, 49_984)),
        (4, 80_000, {"after_compaction": True}),
        (5, 90_000, shared(0, 0)),
    ]

    usages = await billed(tmp_path, trace("t/a", *requests, system_tokens=1000, tool_tokens=9000))

    expected = [0, 20_000, 20_000, 50_000, 10_000, 0]
    assert [each.cache_read for each in usages] == pytest.approx(expected, abs=50)


def test_a_prompt_that_changed_at_its_start_and_grew_keeps_its_messages(tmp_path):
    line = trace("t/a", (0, 30_000), (9, 31_000, {"prefix_shared_with_previous": 640}))

    _, (first, second) = replayed(tmp_path, write_lines(tmp_path / "a", [line]))

    assert second["body"]["system"] != first["body"]["system"]
    assert said(second)[:1] == said(first)


def test_a_trace_is_never_routed_and_the_report_says_so(tmp_path):
    line = trace("t/a", (0, 20_000), (9, 21_000, {"trigger": "tool_result"}), (9000, 22_000))

    report, calls = replayed(tmp_path, write_lines(tmp_path / "a", [line]), rules="aggressive")

    assert {each["body"]["model"] for each in calls} == {"claude-opus-5-6"}
    assert said(calls[1])[1:] == [["toolu_0"], ["toolu_0"]]
    assert any("routing" in note and "timing" in note.lower() for note in report["notes"])


def test_a_folder_with_other_files_counts_each_session_once(tmp_path):
    folder = tmp_path / "corpus"
    write_lines(folder / "conversations/a.jsonl", [conversation("shop/a")])
    write_lines(folder / "timing/a.jsonl", [trace("shop/a", (0, 900)), trace("shop/b", (0, 900))])
    write_lines(folder / "manifest.jsonl", [{"id": "shop/a", "requests": 3}])
    (folder / "payload.json").write_text(json.dumps({"id": 1, "messages": []}, indent=2))
    (folder / "logo.png").write_bytes(bytes(range(256)))

    report, _ = replayed(tmp_path, folder, folder / "conversations/a.jsonl")

    assert (report["requests"], report["skipped"]) == (4, [])
    assert any("both" in note for note in report["notes"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_files_are_read_as_people_save_them(tmp_path, encoding, pack):
    lines = [json.dumps(conversation(name), ensure_ascii=False) for name in ("é/一", "é/二")]
    (path := tmp_path / "saved.TXT").write_bytes(pack("\r\n\r\n".join(lines).encode(encoding)))

    library = read_recordings([path])

    assert ([each.id for each in library.recordings], library.skipped) == (["é/一", "é/二"], [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (conversation("s/x", (5, 1)), "backwards"),
        (conversation("s/x", (0, 1), usage=[usage()]), "1 entries for 2 requests"),
        (conversation("s/x", messages=[]), "needs a user message"),
        (conversation("s/x", model=7), "$.model"),
        (conversation("s/good"), "read already"),
        ([], "Expected `object`"),
    ],
)
def test_a_bad_line_is_skipped_with_its_cause(tmp_path, line, cause):
    library = read_recordings([write_lines(tmp_path / "a", [conversation("s/good"), line])])

    [skipped] = library.skipped
    assert (len(library.recordings), skipped.line) == (1, 2)
    assert cause in skipped.cause


def test_a_cut_archive_gives_what_it_holds(tmp_path):
    lines = "".join(json.dumps(conversation(f"s/{number}")) + "\n" for number in range(400))
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(lines.encode())[:-500])

    library = read_recordings([path])

    assert 0 < len(library.recordings) < 400
    assert "cannot be read" in library.skipped[-1].cause
