import os
from importlib import resources

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from routing_rules.loader import RulesError, load_rules


def failure(source):
    with pytest.raises(RulesError) as raised:
        load_rules(source)
    return str(raised.value)


def rule_when(condition):
    return f"rules:\n  - tier: opus\n    when:\n      {condition}\n"


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("", 1, "empty"),
        ("# only a comment\n\n", 1, "empty"),
        ("---\n", 1, "empty"),
        ("just some words", 1, "not a rules file"),
        ("version: 2", 1, "use one of 1"),
        ("version: 1\nclases: {}", 2, "did you mean 'classes'?"),
        ("classes:\n  chore: sonet", 2, "did you mean 'sonnet'?"),
        ("classes:\n  summarise: opus", 2, "did you mean 'summarize'?"),
        ("cache:\nmarkers: false", 2, "belongs under `cache`"),
        ("cache:\n  markers:false", 2, "a space after each colon"),
        ("cache:\n  markers:", 2, "has no value"),
        ("cache:\n  markers: maybe", 2, "true or false"),
        ("cache:\n  ttl: [auto]", 2, "one value"),
        ("cache:\n  share_wait_seconds: nan", 2, "from 0 to 60"),
        ("routing:\n  confidence:\n    haiku: 60%", 3, "from 0 to 1"),
        ("cache: {}\nobserve: no\nCache: {}", 3, "twice, first on line 1"),
        ("cache:\n\tmarkers: false", 2, "tab"),
        ("aliases:\n  *-mini: haiku", 2, "quotes"),
        ("observe: no\n---\nobserve: yes", 2, "one document"),
        ("classes: {chore: opus\n\nobserve: no\n", 1, "close the bracket"),
        ("observe: no\nextends: 'lossless\n\n", 2, "close the quote"),
        ("```yaml\nobserve: no\n```", 1, "Markdown"),
        ("observe: no\nextends: \x1b[2J", 2, "control character"),
        ("observe: no\nextends: balansed", 2, "did you mean 'balanced'?"),
        ("observe: no\nextends: rules.yaml", 2, "circle"),
        ("tiers:\n  opus: claude-opus-5.6", 2, "did you mean 'claude-opus-5-6'?"),
        ("tiers:\n  opus: gpt-4o", 2, "add it under `models`"),
        ("routing:\n  auto_baseline: opsu", 2, "did you mean 'opus'?"),
        ("models:\n  mine:\n    like: claude-sonet-5-6", 3, "did you mean 'claude-sonnet-5-6'?"),
        ("models:\n  mine:\n    prices: {input: 1}", 3, "prices.output, prices.cache_read"),
        ("models:\n  claude-opus-56:\n    window: 5", 2, "did you mean 'claude-opus-5-6'?"),
        ("models:\n  claude-opus-5:\n    long_context: {input: 9}", 3, "long_context.above"),
        ("models:\n  a: {like: b}\n  b: {like: a}", 3, "circle"),
        ("models:\n  claude-opus-4-5:\n  claude-opus-4-5-20251101:", 3, "the same model"),
        ("models:\n  claude-opus-5-6: {rank: null}\ntiers: {opus: claude-opus-5-6}", 3, "no rank"),
        ("rules:\n  - tier: opus\n  - when: {class: code}", 3, "`min_tier` and `effort`"),
        ("rules:\n  - {tier: opus, min_tier: sonnet}", 2, "not both"),
        ("rules:\n  - tier: opus\n    class: code", 3, "belongs under `rules.when`"),
        ('rules:\n  - tier: opus\n    name: "a\\r\\nx-evil: 1"', 3, "one line"),
        (rule_when(""), 3, "has no value"),
        (rule_when("class: []"), 4, "is empty"),
        (rule_when("header: {}"), 4, "is empty"),
        (rule_when("header: {'x-*': a}"), 4, "not a header name"),
        (rule_when("header: {X-A: a, x-a: b}"), 4, "twice"),
        (rule_when("min_tokens: 100k"), 4, "whole number"),
        (rule_when("{min_tokens: 9, max_tokens: 3}"), 4, "swap"),
        (rule_when("tools: !secret"), 4, "starts with !"),
        (rule_when("prompt: '(?!no)go'"), 4, "no lookaround"),
        (rule_when(r"prompt: '(a)\1'"), 4, "no backreferences"),
        (rule_when("prompt: '*.sql'"), 4, "not a glob"),
        (rule_when("prompt: 'c++'"), 4, "plus sign"),
        (rule_when("prompt: 'a{2000}'"), 4, "at most 1000"),
        (rule_when("prompt:\n        - fine\n        - '(open'"), 6, "close each bracket"),
        (rule_when(r'prompt: "\d+"'), 4, "single quotes"),
        (rule_when(r'prompt: "\bword\b"'), 4, "single quotes"),
        (rule_when(r'prompt: "\ud800"'), 4, "single quotes"),
        ("rules: " + "[" * 5000, 1, "nested more than"),
        ("cache: &loop\n  <<: *loop", 1, "cannot merge"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_names_the_file_the_line_and_the_fix(write, text, line, advice):
    message = failure(write(text.encode()))
    assert message.startswith(f"rules.yaml, line {line}: ")
    assert advice in message
    assert "Fix: " in message
    assert message.isprintable()


def test_an_error_in_a_parent_names_the_parent(write):
    write("observe: no\n\n" + rule_when("prompt: '('"), "base.yaml")
    child = write("extends: base.yaml\nrules: [{tier: opus}, {tier: haiku}]")
    assert failure(child).startswith("base.yaml, line 6: ")


def test_a_circle_of_files_is_spelled_out(write):
    write("extends: ../a.yaml", "sub/b.yaml")
    assert "a.yaml -> b.yaml -> a.yaml" in failure(write("extends: sub/b.yaml", "a.yaml"))


def test_an_alias_bomb_is_refused(write):
    levels = ["  - {tier: opus, when: &w0 {min_tokens: 1}}"]
    for level in range(1, 12):
        aliases = ", ".join([f"*w{level - 1}"] * 9)
        levels.append(f"  - {{tier: opus, when: &w{level} {{<<: [{aliases}]}}}}")
    assert "more than 20,000 values" in failure(write("\n".join(["rules:", *levels])))


def test_limits_are_stated(write):
    assert "larger than 128 KB" in failure(write("#" * 200_000))
    aliases = "".join(f"  m{number}: opus\n" for number in range(501))
    assert "more than 500 entries" in failure(write(f"aliases:\n{aliases}"))
    many = "rules: [&r {tier: opus}" + ", *r" * 300 + "]"
    write(many, "base.yaml")
    assert "more than 500 rules" in failure(write(f"extends: base.yaml\n{many}"))
    for number in range(9):
        write(f"extends: {number + 1}.yaml", f"{number}.yaml")
    assert "more than 8 files" in failure("0.yaml")


def test_what_cannot_be_read_at_all(write):
    assert "not valid YAML" in failure(write("%YAML 9.9\n---\nversion: 1"))
    assert "no preset or file 'missing.yaml'" in failure("missing.yaml")
    assert "not a regular file" in failure(".")
    assert "not a regular file" in failure(os.devnull)
    assert "cannot be read" in failure("x" * 5000)
    assert "line 2: the text is not valid UTF-8" in failure(write(b"version: 1\n# caf\xe9"))


BALANCED = resources.files("routing_rules").joinpath("presets/balanced.yaml").read_text()
DAMAGE = st.sampled_from([*":-[]{},&*!|>'\"%@`#?\\\t\n\0 ~", "<<: ", "!!", "\n- ", "null", "---\n"])


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, len(BALANCED)), st.integers(0, 30), DAMAGE), max_size=3))
def test_a_damaged_file_loads_or_is_explained(write, edits):
    text = BALANCED
    for at, cut, inserted in edits:
        text = text[:at] + inserted + text[at + cut :]
    try:
        assert len(load_rules(write(text.encode())).rules.tiers) == 3
    except RulesError as error:
        assert str(error).startswith("rules.yaml")
        assert str(error).isprintable()
