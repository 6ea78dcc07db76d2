import codecs
import subprocess
import sys

import pytest

from routing_rules.loader import PRESETS, RulesError, load_rules

SAMPLE = """\
extends: lossless
routing:
  enabled: true
rules:
  - name: café
    when: {class: code, prompt: 'größe'}
    tier: opus
"""


def test_presets_differ_as_described():
    observe, lossless, balanced, aggressive = (load_rules(name).rules for name in PRESETS)
    assert [r.observe for r in (observe, lossless, balanced, aggressive)] == [True] + [False] * 3
    assert not observe.routing.enabled and not lossless.routing.enabled
    assert balanced.routing.enabled and aggressive.routing.enabled
    assert (lossless.cache, lossless.formats) == (balanced.cache, balanced.formats)
    assert aggressive.routing.confidence.haiku < balanced.routing.confidence.haiku
    assert len({load_rules(name).revision for name in PRESETS}) == len(PRESETS)


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_no_files_and_no_warnings(name):
    rule_set = load_rules(name.title())
    assert (rule_set.name, rule_set.files, rule_set.warnings) == (name, (), ())


def test_a_file_changes_only_what_it_names_and_leaves_the_preset_alone(load):
    balanced = load_rules("balanced")
    rules = load("cache: {keepalive: {max_usd: 0.5}}\nclasses: {chore: opus}").rules
    assert rules.cache.keepalive.max_usd == 0.5
    assert rules.cache.keepalive.max_count == balanced.rules.cache.keepalive.max_count
    assert rules.classes == balanced.rules.classes | {"chore": "opus"}
    assert load_rules("balanced").rules == balanced.rules


def test_a_file_comes_before_its_parent_wherever_order_matters(write, tmp_path):
    parent = """
        extends: aggressive
        rules: [{name: inherited, tier: opus}]
        aliases: {"gpt-*": opus}
        formats: {tools: {"*": keep}}
    """
    child = """
        extends: base.yaml
        rules: [{when: {class: chore}, tier: haiku}]
        aliases: {"gpt-*-mini": haiku}
        formats: {tools: {"list_*": toon}}
    """
    write(parent, "team/base.yaml")
    rule_set = load_rules(write(child, "team/mine.yaml"))
    rules = rule_set.rules
    assert [rule.name for rule in rules.rules] == ["rule-1", "inherited"]
    assert [rules.alias_for(n) for n in ("GPT-9-mini", "gpt-9", "o9")] == ["haiku", "opus", None]
    assert [rules.formats.format_for(n) for n in ("list_orders", "other")] == ["toon", "keep"]
    assert rules.routing == load_rules("aggressive").rules.routing
    assert rule_set.files == (tmp_path / "team/mine.yaml", tmp_path / "team/base.yaml")


def test_the_revision_follows_meaning_and_not_layout(load):
    balanced = load_rules("balanced").revision
    assert (
        load("# a note\nclasses: {debug: opus, code: sonnet}\nrules:\ncache:").revision == balanced
    )
    assert load("classes: {debug: sonnet}").revision != balanced
    assert load("models: {claude-opus-5-6: {prices: {input: 3}}}").revision != balanced
    one_order, other_order = "aliases: {a*: opus, '*': haiku}", "aliases: {'*': haiku, a*: opus}"
    assert load(one_order).revision != load(other_order).revision


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SAMPLE.encode(),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("utf-16-le"),
        SAMPLE.encode("utf-16-be"),
        codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
        SAMPLE.encode("utf-32"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("\n", " \t\n\t\n\t# note\n").encode(),
        SAMPLE.replace(" ", "\xa0").encode(),
        f"---\n{SAMPLE}...\n".encode(),
        SAMPLE.replace("true", "Yes").replace("code", "[CODE]").replace("opus", "Opus").encode(),
        SAMPLE.replace("routing", "Routing").replace("lossless", "LOSSLESS").encode(),
    ],
    ids=range(13),
)
def test_files_as_people_save_them(load, saved):
    assert load(saved).revision == load(SAMPLE).revision


def test_the_schema_decides_what_a_scalar_is(load):
    text = """
        routing: {auto_baseline: Sonnet}
        rules:
          name: 2026
          when: {prompt: 1.10, header: {x-fast: true}, min_tokens: 1e5}
          tier: opus
    """
    rules = load(text).rules
    (rule,) = rules.rules
    assert (rule.name, rule.when.prompt, rule.when.min_tokens) == ("2026", ("1.10",), 100_000)
    assert rule.when.header == {"x-fast": ("true",)}
    assert rules.routing.auto_baseline == "sonnet"


def test_anchors_and_merge_keys(load):
    text = """
        rules:
          - {when: &hard {class: debug, min_tokens: 9}, tier: opus}
          - {when: {<<: *hard, min_tokens: 1}, tier: sonnet}
    """
    when = load(text).rules.rules[1].when
    assert (when.task_class, when.min_tokens) == (("debug",), 1)


def test_a_failed_load_names_the_files_whose_edit_could_mend_it(write, tmp_path):
    with pytest.raises(RulesError) as raised:
        load_rules(write("extends: not-yet.yaml"))
    assert raised.value.files == (tmp_path / "rules.yaml", tmp_path / "not-yet.yaml")


def test_loading_and_pricing_import_neither_litellm_nor_the_gateway():
    script = (
        "import sys; from routing_rules.loader import load_rules;"
        "assert load_rules('balanced').catalogue.get('gpt-4o');"
        "print({'litellm', 'proxy'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "set()"
