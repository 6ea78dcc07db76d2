"""Providers and upstreams in a rules file."""

import re

import pytest

from routing_rules.compatibility import Needs, refusal
from routing_rules.loader import RulesError, load_rules
from routing_rules.summary import summarize
from tests.support.outside import ROOT

KEY = "api_key: {env: TEST_KEY}"
CHAIN = "credential_chain: true"
VERTEX = f"providers:\n  vertex_ai: {{project: p, {CHAIN}, region: us-east5}}\n"
BEDROCK = f"providers:\n  bedrock: {{region: eu-west-1, {KEY}}}\n"
LOCAL = "providers:\n  local: {type: openai, url: 'http://127.0.0.1:9/v1'}\n"


@pytest.fixture
def rules(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "dummy")

    def load(text):
        (tmp_path / "rules.yaml").write_text(text)
        return load_rules(str(tmp_path / "rules.yaml"))

    return load


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("providers:\n  bedrok: {}", 2, "did you mean `type: bedrock`?"),
        ("providers:\n  anthropic: {}", 2, "'anthropic' is `--upstream`"),
        (f"providers:\n  bedrock: {{{KEY}}}", 2, "needs `region`"),
        ("providers:\n  bedrock: {region: us-east-1}", 2, "needs `api_key`, or else"),
        ("providers:\n  bedrock:\n    region: evil.example/", 3, "`region` cannot be"),
        ("providers:\n  vertex_ai: {region: us, project: p}", 2, "`service_account` or else"),
        (f"providers:\n  bedrock: {{region: us, {KEY}, {CHAIN}}}", 2, "never used beside"),
        (f"providers:\n  bedrock: {{region: us, {KEY}, aws_profile: a}}", 2, f"needs `{CHAIN}`"),
        ("providers:\n  bedrock: {region: us, credential_chain: no}", 2, f"or set `{CHAIN}`"),
        (f"providers:\n  openai:\n    {CHAIN}", 3, "is for bedrock and vertex_ai"),
        ("providers:\n  openai:\n    region: us", 3, "is for bedrock and vertex_ai"),
        ("providers:\n  openai:\n    url: localhost:8000", 3, "not an HTTP address"),
        ("providers:\n  openai:\n    api_key: {}", 3, "one of `env` and `file`"),
        (BEDROCK + "upstreams:\n  '*': [bedrok]", 4, "did you mean 'bedrock'?"),
        (BEDROCK + "upstreams:\n  '*': []", 4, "is empty"),
        (BEDROCK + f"upstreams:\n  '*': [{'bedrock,' * 5}]", 4, "more than 4 upstreams"),
        ("tiers:\n  haiku: bedrock/claude-haiku-5-5", 2, "add 'bedrock' under `providers`"),
        (LOCAL + "tiers:\n  haiku: local/small", 4, "give it `prices` under `models`"),
    ],
)
def test_a_mistake_is_named_with_its_line(rules, text, line, said):
    with pytest.raises(RulesError, match=f"line {line}: .*{re.escape(said)}"):
        rules(text)


@pytest.mark.parametrize(
    "setting",
    [
        "api_key: sk-SECRET",
        "api_key: {sk-SECRET}",
        "api_key: {env: sk-SECRET}",
        "api_key: [sk-SECRET]",
        "url: 'https://me:sk-SECRET@host.example'",
        "url: 'https://host.example?key=sk-SECRET'",
    ],
)
def test_a_pasted_credential_is_refused_and_not_repeated(rules, setting):
    with pytest.raises(RulesError, match="line 3") as refused:
        rules(f"providers:\n  openai:\n    {setting}")
    assert "secret" not in str(refused.value).lower()


def test_a_missing_credential_and_an_unused_provider_are_warned_of(rules, monkeypatch):
    monkeypatch.delenv("TEST_KEY")
    unused, missing = rules(BEDROCK).warnings
    assert "no model is sent to 'bedrock'" in unused and "TEST_KEY" in missing


def test_a_credentials_file_is_found_from_the_file_that_names_it(rules, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/key").write_text("dummy")
    (tmp_path / "shared/base.yaml").write_text("providers: {openai: {api_key: {file: key}}}")
    assert not rules("extends: shared/base.yaml\nupstreams: {'gpt-*': openai}").warnings


def test_a_files_upstreams_come_before_its_parents(rules, tmp_path):
    (tmp_path / "base.yaml").write_text(BEDROCK + "upstreams: {'*': bedrock}")
    loaded = rules("extends: base.yaml\nupstreams: {'claude-opus-*': [anthropic, bedrock]}")
    served = [loaded.catalogue.get(f"claude-{name}-5-6").provider for name in ("opus", "sonnet")]
    assert served == ["anthropic", "bedrock"]
    assert "claude-opus-* -> anthropic, then bedrock" in summarize(loaded)


def test_a_tier_takes_its_prices_from_litellms_list_and_its_rank_from_the_tier(rules):
    loaded = rules(f"providers: {{openai: {{{KEY}}}}}\ntiers: {{haiku: openai/gpt-4o-mini}}")
    model, listed = loaded.catalogue.get("openai/gpt-4o-mini"), loaded.catalogue.get("gpt-4o-mini")
    assert (model.rank, model.provider, model.window) == (0, "openai", listed.window)
    assert model.prices.input == pytest.approx(listed.prices.input) and not loaded.warnings


def test_a_translated_model_is_not_offered_what_only_claude_can_do(rules):
    catalogue = rules(LOCAL + "models: {local/small: {like: claude-haiku-5-5}}").catalogue
    model, search = catalogue.get("local/small"), frozenset({"web_search_20250305"})
    assert refusal(model, Needs(thinking="adaptive")) is None
    assert refusal(model, Needs(tool_types=search)) and not model.cache_markers
    assert not model.reads_thinking_of("claude-haiku-4-5")


def test_a_models_own_prices_hold_for_long_prompts_too(rules):
    entry = "{like: claude-haiku-5-5, prices: {input: 0, output: 0, cache_read: 0}}"
    model = rules(f"{LOCAL}models: {{local/small: {entry}}}").catalogue.get("local/small")
    assert model.prices_at(150_000).input == 0


def test_a_missing_extra_is_named(rules, monkeypatch):
    monkeypatch.setattr("routing_rules.provider_checks._has_google_auth", lambda: False)
    with pytest.raises(RulesError, match=r"line 2: .*needs the google-auth package.*\[vertex\]"):
        rules(VERTEX)


@pytest.mark.parametrize(
    ("providers", "upstreams", "said"),
    [
        (VERTEX, "'claude-*': vertex_ai", "no model after 4.6"),
        (VERTEX, "claude-opus-5: [anthropic, vertex_ai]", "no model after 4.6"),
        (VERTEX, "'claude-*-4-6': vertex_ai", None),
        (VERTEX.replace("us-east5", "eu"), "'claude-*': vertex_ai", None),
        (BEDROCK.replace("}}", "}, profile: eu}"), "'claude-*': bedrock", "no 'eu' profile"),
        (BEDROCK.replace("}}", "}, profile: eu}"), "'claude-*-5-5': bedrock", None),
        (BEDROCK, "'claude-*': [bedrock, bedrock/claude-opus-5-5]", "shares its rate limit"),
        (BEDROCK, "claude-opus-5-6: [anthropic, bedrock/claude-opus-5-5]", None),
    ],
)
def test_an_upstream_that_cannot_help_is_warned_of(rules, providers, upstreams, said):
    warnings = rules(f"{providers}upstreams:\n  {upstreams}").warnings
    assert [said in warning for warning in warnings] == [True] if said else not warnings


def test_every_example_in_the_manual_loads_and_lacks_only_its_credentials(rules):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/providers.md").read_text(), re.S)
    assert len(examples) > 2
    for loaded in map(rules, examples):
        assert loaded.rules.providers
        assert [warning for warning in loaded.warnings if "provide it" not in warning] == []
