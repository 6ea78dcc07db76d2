import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from proxy.cli import main
from routing_rules.classifier.lines import MAX_LINE_CHARACTERS


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, ["classify", *arguments], input=stdin, catch_exceptions=False)


def answers(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_one_prompt_is_shown_for_a_person():
    assert run("commit and push").stdout.split()[:4] == ["class", "chore", "tier", "haiku"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_gets_one_answer_in_order(encoding):
    lines = [
        '{"prompt": "커밋해줘", "previous_prompt": null, "id": 7}',
        "",
        '{"prompt": "yes, go on", "previous_prompt": "Design a distributed queue"}',
        '{"prompt": "<system-reminder>deadlock</system-reminder>Fix the crash\u2028\\ud83d"}',
    ]
    result = run("--jsonl", stdin="\r\n".join(lines).encode(encoding))
    assert result.exit_code == 0
    assert [(each["class"], each["tier"]) for each in answers(result)] == [
        ("chore", "haiku"),
        ("architecture", "opus"),
        ("bugfix", "sonnet"),
    ]
    assert all(set(each) == {"class", "tier", "reason"} for each in answers(result))


@pytest.mark.parametrize(
    "line",
    ["{oops", "[]", "{}", '{"prompt": 3}', "[" * 100_000, "x" * (2 * MAX_LINE_CHARACTERS + 9)],
    ids=["syntax", "array", "no prompt", "number", "deep", "long"],
)
def test_a_broken_line_is_named_and_the_rest_are_answered(line):
    result = run("--jsonl", stdin=f'\n{line}\n{{"prompt": "git status"}}\n')
    broken, answered = answers(result)
    assert broken["error"].startswith("line 2: ")
    assert answered["tier"] == "haiku"
    assert result.exit_code == 1
    assert "line 2" in result.stderr


@pytest.mark.parametrize(
    ("rules", "tier"),
    [
        ("classes: {chore: sonnet}", "sonnet"),
        ("routing: {enabled: false}", "opus"),
        ("extends: observe", "opus"),
        ("rules: [{name: a, when: {prompt: [push]}, tier: requested}]", "opus"),
        ("rules: [{name: a, when: {class: [chore]}, min_tier: sonnet}]", "sonnet"),
        ("rules: [{name: a, when: {prompt: [deploy]}, tier: opus}]", "haiku"),
    ],
)
def test_the_rules_choose_the_tier(tmp_path, rules, tier):
    path = tmp_path / "rules.yaml"
    path.write_text(f"version: 1\n{rules}\n")
    (answer,) = answers(run("commit and push", "--jsonl", "--rules", str(path)))
    assert (answer["class"], answer["tier"]) == ("chore", tier)


def test_missing_rules_and_a_missing_prompt_are_explained():
    assert "absent.yaml" in run("push", "--rules", "absent.yaml").stderr
    assert "Give a PROMPT" in run().stderr


def test_classifying_needs_no_numerical_library():
    program = (
        "import sys; sys.modules.update(numpy=None, sklearn=None, scipy=None, litellm=None);"
        "from proxy.cli import main; main(['classify', '--jsonl'])"
    )
    line = b'{"prompt": "is the cache shared between workers?"}'
    done = subprocess.run([sys.executable, "-c", program], input=line, capture_output=True)
    assert "trained model" in json.loads(done.stdout)["reason"]


@pytest.mark.parametrize(
    ("setting", "task_class"),
    [
        ({"tools": []}, "question"),
        ({"tools": ["Bash"]}, "lookup"),
        ({"tools": [{"name": "Bash", "input_schema": {}}]}, "lookup"),
        ({"tools": [{"type": "function", "function": {"name": "shell"}}]}, "lookup"),
        ({"system": [{"type": "text", "text": "Translate into Czech."}]}, "translate"),
    ],
)
def test_a_line_may_describe_its_setting(setting, task_class):
    line = json.dumps({"prompt": "where is the retry limit defined?", **setting})
    assert answers(run("--jsonl", stdin=line))[0]["class"] == task_class


@pytest.mark.parametrize(
    ("line", "tier", "reason"),
    [
        ({"prompt": "use opus for this: rename the variable"}, "opus", "rule override"),
        ({"prompt": "design the sync architecture +haiku"}, "haiku", "rule override"),
        (
            {"prompt": "are you sure?", "previous_prompt": "run the tests"},
            "opus",
            "rule correction",
        ),
        ({"prompt": "ultrathink, then commit and push"}, "opus", "rule more-thought"),
        ({"prompt": "Use Opus for this.", "system": "Translate into Czech."}, "sonnet", "system"),
    ],
)
def test_what_the_person_says_of_routing_counts(line, tier, reason):
    (answer,) = answers(run("--jsonl", stdin=json.dumps(line)))
    assert (answer["tier"], reason in answer["reason"]) == (tier, True)
