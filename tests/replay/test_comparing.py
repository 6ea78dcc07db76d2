import json

import pytest

from proxy.recordings.replay import changes
from tests.support.recordings import call, conversation, result, run, text, write_lines

PROMPT = "[red]ship\x1b[2J it\n" + "now " * 50
BEFORE = "rules: [{name: cheap, tier: haiku}]"
AFTER = """
rules:
  - {name: shipping, when: {prompt: ship}, tier: opus}
  - {name: idle, when: {prompt: unsaid}, tier: opus}
  - {name: cheap, tier: haiku}
"""


def shipping(name, answer="Done."):
    """A turn that no rule tells apart, and then one of two requests."""
    turns = [text("hello"), text("Hi."), text(PROMPT), call("a"), result("a"), text(answer)]
    roles = ("user", "assistant") * 3
    messages = [{"role": r, "content": [block]} for r, block in zip(roles, turns, strict=True)]
    return conversation(name, messages=messages, model="claude-opus-5-6")


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(BEFORE)
    (tmp_path / "b.yaml").write_text(AFTER)

    def compare(lines, *options):
        path = write_lines(tmp_path / "recorded.jsonl", lines)
        return run(path, "--rules", "a.yaml", "--rules", "b.yaml", *options).stdout

    return compare


def test_json_has_the_changed_turns_dearest_first_and_every_rules_hits(compare):
    lines = [shipping("s/short"), shipping("s/long", "word " * 2000)]
    before, after = json.loads(compare(lines, "--json"))
    turns = after["changed_turns"]["turns"]

    assert (before["rule_hits"], before["changed_turns"]) == ({"cheap": 6}, None)
    assert after["rule_hits"] == {"shipping": 4, "idle": 0, "cheap": 2}
    assert [(t["conversation"], t["request"]) for t in turns] == [("s/long", 2), ("s/short", 2)]
    assert (
        turns[0]["prompt"].startswith("[red]ship\x1b[2J it now") and len(turns[0]["prompt"]) == 80
    )
    sides = [(turns[0][side]["tier"], turns[0][side]["rule"]) for side in ("before", "after")]
    assert sides == [("haiku", "cheap"), ("opus", "shipping")]
    old, new = (each["actual_usd"] - each["keepalive_usd"] for each in (before, after))
    assert sum(turn["difference_usd"] for turn in turns) == pytest.approx(new - old)


def test_the_terminal_shows_prompts_as_text_and_counts_what_it_leaves_out(compare, monkeypatch):
    monkeypatch.setattr(changes, "MAX_TURNS", 21)
    shown = " ".join(compare([shipping(f"s/{n}") for n in range(22)]).split())

    assert "From a.yaml to b.yaml, the model or effort changes in 22 user turns" in shown
    assert r"request 2 > [red]ship\x1b[2J it now" in shown
    assert shown.count("haiku (cheap) -> opus (shipping)") == 20
    assert "and 2 more; --json lists 21 in all" in shown
    assert "idle - 0" in shown


def test_a_change_of_effort_is_listed_and_its_estimate_stays_apart(compare, tmp_path):
    (tmp_path / "a.yaml").write_text("rules: [{name: usual, tier: opus}]")
    (tmp_path / "b.yaml").write_text("rules: [{name: calm, tier: opus, effort: low}]")
    shown = " ".join(compare([shipping("s/one")]).split())

    assert "opus (usual) -> opus at low effort (calm)" in shown
    assert "Lower effort, an estimate a.yaml b.yaml" in shown and "did not reproduce" in shown
