import pytest

from tests.rules.test_rules_command import fits_schema, run

RULES = """\
aliases: {'gpt-*-mini': haiku}
rules:
  - {name: typed, when: {prompt: ledger}, tier: opus}
  - {name: bot, when: {system: triage, tools: search}, tier: sonnet}
  - {name: caller, when: {client: codex, key: k, team: t, project: p, workload: w}, tier: opus}
  - {name: tagged, when: {header: {x-env: prod}}, tier: requested}
  - {name: keen, when: {model: opus, effort: high}, min_tier: sonnet}
examples:
"""


@pytest.mark.parametrize(
    "example",
    [
        "prompt: run the tests, tier: haiku, rule: 'class:chore'",
        "prompt: go on, previous_prompt: run the tests, tier: haiku",
        "prompt: the ledger, tier: opus, rule: typed",
        "prompt: the ledger, tier: requested",
        "prompt: the ledger, model: claude-sonnet-4-6, tier: sonnet",
        "prompt: the ledger, model: gpt-5-mini, tier: haiku",
        "prompt: the ledger, model: claude-fable-5, tier: opus",
        "prompt: the ledger, model: auto, tier: opus",
        "prompt: the ledger, model: unheard-of, tier: requested, rule: unknown-model",
        "prompt: hi, system: You triage., tools: search, tier: sonnet, rule: bot",
        "prompt: run it, client: codex, key: k, team: t, project: p, workload: w, tier: opus",
        "prompt: run the tests, headers: {X-Env: prod}, model: claude-fable-5, tier: requested",
        "prompt: +haiku the ledger, tier: haiku, rule: override",
        "prompt: run the tests +opus, model: sonnet, tier: opus",
        "prompt: ultrathink and run the tests, tier: opus, rule: more-thought",
        "prompt: run the tests, effort: max, tier: opus, rule: more-thought",
        "prompt: run the tests, effort: high, tier: sonnet, rule: keen",
        "prompt: run the tests, model: claude-opus-4-6, tier: sonnet, rule: keen",
    ],
)
def test_an_example_passes(write, example):
    text = f"{RULES}  - {{{example}}}"
    result = run("check", write(text))
    assert (result.exit_code, result.stderr) == (0, "")
    assert "Examples 1 of 1 pass" in result.stdout
    assert fits_schema(text)


def test_each_failure_has_its_line_what_it_got_and_why(write):
    examples = """\
  - {prompt: "run the tests\\e[2J", tier: opus}
  - {prompt: the ledger, tier: opus}
  - {prompt: the ledger, tier: opus, rule: bot}
"""
    result = run("check", write(RULES + examples))
    tier, rule = result.stderr.splitlines()
    assert result.exit_code == 1 and "Examples 1 of 3 pass" in result.stdout
    assert tier.startswith(r"Failed: rules.yaml, line 9: 'run the tests\x1b[2J' should get opus")
    assert "gets haiku by 'class:chore' (class chore: " in tier
    assert "line 11: 'the ledger' should get opus by 'bot', but gets opus by 'typed'" in rule


def test_with_routing_off_the_requested_model_stays(write):
    result = run("check", write("extends: lossless\nexamples: {prompt: run it, tier: haiku}"))
    assert result.exit_code == 1 and "gets opus by 'routing-off'" in result.stderr


def test_a_failing_example_loads_changes_no_revision_and_is_not_inherited(write, load):
    failing = RULES + "  - {prompt: the ledger, tier: haiku}"
    assert load(failing).revision == load(RULES).revision
    write(failing, "parent.yaml")
    assert run("check", write("extends: parent.yaml")).exit_code == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("examples:\n  - prompt: hi", "needs `tier`"),
        ("examples:\n  - tier: opus", "needs `prompt`"),
        ("examples:\n  - {prompt: hi, tier: opus, header: {a: b}}", "did you mean 'headers'"),
        ("rules:\n  - {when: {headers: {a: b}}, tier: opus}", "did you mean 'header'"),
    ],
)
def test_a_malformed_example_is_explained(write, text, words):
    result = run("check", write(text))
    assert result.exit_code == 1 and "line 2" in result.stderr and words in result.stderr
    assert not fits_schema(text)
