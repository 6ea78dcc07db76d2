import json
import re
from importlib import resources
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from proxy.cli import main
from routing_rules.loader import PRESETS, load_rules

pytestmark = pytest.mark.usefixtures("write")
DOCS = Path(__file__).parents[2] / "docs"


def run(*arguments, **options):
    return CliRunner().invoke(main, ["rules", *arguments], catch_exceptions=False, **options)


def fits_schema(text):
    schema = json.loads(run("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema).is_valid(YAML(typ="safe").load(text))


def test_init_writes_a_file_that_changes_nothing_and_the_schema_that_it_names():
    Path("team").mkdir()
    assert run("init", "team/mine.yaml").exit_code == 0
    text = Path("team/mine.yaml").read_text()
    schema_name = re.match(r"# yaml-language-server: \$schema=(\S+)\n", text)[1]
    assert Path("team", schema_name).read_text() == run("schema").stdout
    assert fits_schema(text)
    assert load_rules("team/mine.yaml").revision == load_rules("balanced").revision


def test_every_example_in_the_init_file_works(write, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy")
    run("init")
    _, examples = Path("tokenthrift.yaml").read_text().split("\nversion: 1\n")
    text = re.sub(r"(?m)^# ", "", examples)
    result = run("check", write(text))
    assert (result.exit_code, result.stderr) == (0, "")
    assert "production-tools: tools mcp__prod__* or deploy_* -> at least sonnet" in result.stdout
    assert "nightly-jobs: model opus; workload nightly-* -> effort low" in result.stdout
    assert "overrides such as +opus off" in result.stdout
    assert "claude-opus-5-6: $3.6 in" in result.stdout
    assert fits_schema(text)


@pytest.mark.parametrize("page", ["rules.md"])
def test_every_example_in_the_docs_works(write, page):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        result = run("check", write(example))
        assert (result.exit_code, result.stderr) == (0, "")
        assert fits_schema(example)


def test_init_never_overwrites(write):
    write("mine", "tokenthrift.yaml")
    write("also mine", "tokenthrift.schema.json")
    refused = run("init")
    assert refused.exit_code == 1 and "already exists" in refused.stderr
    assert run("init", "other.yaml").exit_code == 0
    assert Path("tokenthrift.yaml").read_text() == "mine"
    assert Path("tokenthrift.schema.json").read_text() == "also mine"


@pytest.mark.parametrize(
    ("name", "cause"), [("absent/rules.yaml", "Cannot write"), ("lossless", "is taken")]
)
def test_init_explains_a_name_that_cannot_work(name, cause):
    result = run("init", name)
    assert result.exit_code == 1 and cause in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("name", PRESETS)
def test_presets_pass_the_check_and_fit_the_schema(name):
    assert run("check", name).stdout.startswith(f"{name} is valid")
    assert fits_schema(
        resources.files("routing_rules").joinpath(f"presets/{name}.yaml").read_text()
    )


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("cache: {keepalive: {max_usd: 1}}", True),
        ("cache:\nrules:\ntiers:", True),
        ("rules: [{when: {class: code, header: {x-a: [b, c]}}, min_tier: opus}]", True),
        ("models: {claude-opus-5: {prices: {input: 1}}}", True),
        ("rules: [{effort: low}, {when: {effort: [high, max]}, tier: opus, effort: high}]", True),
        ("routing: {overrides: false, lower_effort: false}", True),
        ("rules: [{effort: max}]", False),
        ("rules: [{tier: opus, min_tier: opus, effort: low}]", False),
        ("clases: {}", False),
        ("classes: {code: fable}", False),
        ("classes: {poetry: opus}", False),
        ("routing: {confidence: {haiku: 2}}", False),
        ("rules: [{when: {class: code}}]", False),
        ("rules: [{when: {class: []}, tier: opus}]", False),
        ("rules: [{tier: opus, min_tier: opus}]", False),
    ],
)
def test_the_schema_and_the_check_agree(write, text, valid):
    assert fits_schema(text) == valid
    assert run("check", write(text)).exit_code == (0 if valid else 1)


def test_check_defaults_to_what_serve_would_use(write):
    assert run("check").stdout.startswith("balanced is valid")
    result = run("check", env={"TOKENTHRIFT_RULES": write("observe: perhaps")})
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: rules.yaml, line 1: ")


def test_check_prints_text_as_text(write):
    result = run("check", write('aliases: {"[red]\\e[2J": opus}'), color=True)
    assert "[red]\\x1b[2J -> opus" in result.stdout


def two_rules(first, second):
    return f"rules:\n  - {{tier: opus, when: {first}}}\n  - {{tier: haiku, when: {second}}}"


@pytest.mark.parametrize(
    ("text", "line", "warning"),
    [
        (two_rules("{}", "{class: code}"), 3, "'rule-2' is never reached"),
        (two_rules("{class: [code, debug]}", "{class: code, prompt: a}"), 3, "never reached"),
        (two_rules("{model: 'claude-*'}", "{model: 'claude-opus-*'}"), 3, "never reached"),
        (two_rules("{header: {X-A: '*'}}", "{header: {x-a: b, x-c: d}}"), 3, "never reached"),
        (two_rules("{min_tokens: 5}", "{min_tokens: 9, max_tokens: 20}"), 3, "never reached"),
        (two_rules("{model: opus}", "{model: Opus, effort: low}"), 3, "never reached"),
        (two_rules("{team: 'a*', system: x}", "{team: ab, system: x}"), 3, "never reached"),
        (two_rules("{class: code}", "{prompt: 'deploy|'}"), 3, "matches every prompt"),
        ("rules:\n- {name: a, when: {class: code}, tier: opus}\n- {name: a, tier: opus}", 3, "two"),
        ("extends: lossless\nrules: [{tier: opus}]", 2, "routing is off"),
        ("formats:\n  tools:\n    '*': keep\n    list_*: toon", 4, "'list_*' is never reached"),
        ("version: 1\ntiers: {haiku: claude-opus-5}", 2, "stronger model"),
    ],
)
def test_check_warns(write, text, line, warning):
    result = run("check", write(text))
    assert result.exit_code == 0
    (printed,) = result.stderr.splitlines()
    assert printed.startswith(f"Warning: rules.yaml, line {line}: ") and warning in printed


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("{class: code}", "{}"),
        ("{class: code}", "{class: [code, debug]}"),
        ("{prompt: a}", "{prompt: [a, b]}"),
        ("{model: 'claude-opus-?'}", "{model: 'claude-opus-*'}"),
        ("{tools: a}", "{class: code}"),
        ("{model: '*opus*'}", "{model: opus}"),
        ("{effort: low}", "{effort: [low, high]}"),
        ("{system: a}", "{prompt: a}"),
        ("{team: '*'}", "{key: a}"),
        ("{header: {x-a: b}}", "{header: {x-c: b}}"),
        ("{max_tokens: 9}", "{min_tokens: 5}"),
    ],
)
def test_a_rule_that_can_be_reached_gets_no_warning(load, first, second):
    assert load(two_rules(first, second)).warnings == ()


def test_an_effort_rule_needs_no_routing(load):
    assert load("extends: lossless\nrules: [{effort: low}]").warnings == ()
