import json
import stat

import pytest

from tests.support.recordings import conversation, replayed, run, usage, write_lines

PAUSES = (0, 20, 500, 520, 1300, 1320)


@pytest.fixture
def recorded(tmp_path):
    lines = [conversation("shop/a", PAUSES), conversation("desk/b", PAUSES)]
    return write_lines(tmp_path / "recorded.jsonl", lines)


def markers(emitted):
    body = emitted["body"]
    blocks = [*body["system"], *(block for each in body["messages"] for block in each["content"])]
    found = [(i - len(blocks), block.get("cache_control")) for i, block in enumerate(blocks)]
    return [(place, marker.get("ttl", "5m")) for place, marker in found if marker]


def test_the_figures_add_up_and_match_the_simulators_own_bill(tmp_path, recorded):
    report, calls = replayed(tmp_path, recorded, rules="balanced")

    assert report["requests"] == 12
    assert report["saved_usd"] > 0
    assert report["actual_usd"] == pytest.approx(report["simulator_usd"])
    assert sum(report["by_lever"].values()) == pytest.approx(report["saved_usd"])
    assert list(report["by_source"]) == ["shop", "desk"]
    by_source = [source["saved_usd"] for source in report["by_source"].values()]
    assert sum(by_source) == pytest.approx(report["saved_usd"])
    assert sum(report["model_share"].values()) == pytest.approx(1)
    assert len(calls) == report["requests"] + report["keepalives"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), [(-2, "1h"), (-1, "1h")]),
        (("--client-cache", "5m"), [(-2, "5m"), (-1, "5m")]),
        (("--client-cache", "none"), []),
    ],
)
def test_the_client_caches_as_recorded_unless_told_otherwise(tmp_path, arguments, expected):
    line = conversation(times=[0], usage=[usage(ttl="1h")])

    _, [only] = replayed(tmp_path, write_lines(tmp_path / "a", [line]), *arguments)

    assert markers(only) == expected


def test_the_client_asks_for_the_recorded_model_if_the_catalogue_has_it(tmp_path):
    models = ("claude-sonnet-4-6", "gpt-4o")
    path = write_lines(tmp_path / "a", [conversation(f"s/{m}", [0], model=m) for m in models])

    report, as_recorded = replayed(tmp_path, path)
    _, chosen = replayed(tmp_path, path, "--model", "claude-haiku-5-5")

    assert [each["body"]["model"] for each in as_recorded] == [models[0], "claude-opus-5-6"]
    assert any("gpt-4o" in note for note in report["notes"])
    assert {each["body"]["model"] for each in chosen} == {"claude-haiku-5-5"}


def test_missing_times_get_a_stated_gap(tmp_path):
    path = write_lines(tmp_path / "a", [{**conversation(), "times": None}])

    report, calls = replayed(tmp_path, path)

    assert [each["t"] for each in calls] == [0, 10, 20]
    assert any("10 s apart" in note for note in report["notes"])


def test_the_terminal_compares_three_presets(recorded):
    shown = run(recorded).stdout

    assert any(line.split() == ["lossless", "balanced", "aggressive"] for line in shown.split("\n"))
    assert all(word in shown for word in ("12 requests", "cache lifetime", "shop", "same work"))


def test_json_is_balanced_by_default_and_a_list_for_several_rules(tmp_path, recorded):
    (own := tmp_path / "own.yaml").write_text("version: 1\nextends: observe\n")

    several = json.loads(run(recorded, "--json", "--rules", "lossless", "--rules", own).stdout)

    assert json.loads(run(recorded, "--json").stdout)["rules"] == "balanced"
    assert [(each["rules"], each["saved_usd"] > 0) for each in several] == [
        ("lossless", True),
        (str(own), False),
    ]


def test_it_says_when_one_conversation_drives_the_result(tmp_path):
    alike = [conversation(f"s/{number}", range(8)) for number in range(4)]
    huge = conversation("s/huge", range(8), usage=[usage(400_000)] * 8)
    arguments = ("--rules", "lossless", "--client-cache", "none")

    assert "drives" not in run(write_lines(tmp_path / "a", alike), *arguments).stdout
    assert "s/huge" in run(write_lines(tmp_path / "a", [*alike, huge]), *arguments).stdout


def test_refused_requests_and_broken_lines_are_named_as_plain_text(tmp_path):
    hostile = conversation("[red]\x1b[2J/x", (0, 1))
    hostile["messages"][2]["content"] = [{"type": "tool_result", "tool_use_id": "nobody"}]
    path = write_lines(tmp_path / "a", [hostile, "oops"])

    report, _ = replayed(tmp_path, path)
    shown = run(path, "--rules", "observe").stdout

    assert [(each["conversation"], each["request"]) for each in report["refused"]] == [
        (hostile["id"], 2)
    ]
    assert "1 line skipped" in shown
    assert "[red]\\x1b[2J/x, request 2: 400" in shown


def test_emitted_prompts_are_private_and_never_overwrite_a_recording(tmp_path, recorded):
    before = recorded.read_bytes()

    assert run(recorded, "--emit", recorded).exit_code == 2
    assert run(recorded, "--emit", tmp_path / "out").exit_code == 0

    assert recorded.read_bytes() == before
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--model", "claude-opus-56"), "did you mean 'claude-opus-5-6'"),
        (("--since", "lately"), "cannot read 'lately'"),
        (("--rules", "missing.yaml"), "missing.yaml"),
        (("--rules", "observe", "--rules", "lossless", "--emit", "out"), "one --rules"),
        (("--emit", "no/such/folder/out"), "cannot write"),
    ],
)
def test_a_bad_option_names_its_cause(recorded, arguments, cause):
    done = run(recorded, *arguments)

    assert done.exit_code != 0
    assert cause in done.stderr


def test_a_file_of_another_kind_is_refused_by_name(tmp_path):
    (path := tmp_path / "notes.md").write_text("# Notes\n")

    done = run(path)

    assert done.exit_code == 1
    assert f"{path}:1: not a transcript" in done.stderr
