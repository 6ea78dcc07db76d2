"""Mistakes that load, and the look-alikes that must pass in silence."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from proxy.prompt import clients
from routing_rules import vocabulary
from routing_rules.matching import Facts, first_match

PRICES = "{prices: {input: 3, output: 15, cache_read: 0.3}}"
LOCAL = "providers: {local: {type: openai, url: 'http://127.0.0.1:1/v1'}}\n"


def rules(*whens):
    return "rules:\n" + "".join(f"  - {{tier: opus, when: {when}}}\n" for when in whens)


def priced(prices, model="claude-opus-5-6"):
    return f"models:\n  {model}:\n    prices: {{{prices}}}"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (rules("{class: code}", "{class: debug}", "{class: [code, debug]}"), 4, "1', 'rule-2' al"),
        (rules("{max_tokens: 9}", "{min_tokens: 10}", "{prompt: a}"), 4, "never reached"),
        (rules("{team: a}", "{team: b}", "{team: [a, b], key: c}"), 4, "never reached"),
        (rules("{prompt: deploy}", "{prompt: Deploy to prod}"), 3, "'rule-1' matches first"),
        (rules("{model: opus}", "{model: claude-opus-4-6}"), 3, "never reached"),
        (rules("{model: claude-opsu-5-6}"), 2, "mean 'claude-opus-5-6'?"),
        (rules("{model: 'claude-sonet-*'}"), 2, "mean 'claude-sonnet-*'?"),
        (rules("{model: claude-opus}"), 2, "mean '*claude-opus*'?"),
        (rules("{model: [haiku, opsu]}"), 2, "mean 'opus'?"),
        (rules("{model: 'claude-.*'}"), 2, "no known model"),
        (rules("{client: claude_code}"), 2, "mean 'claude-code'?"),
        (rules("{client: cursor}"), 2, "use one of claude-code"),
        (rules("{min_tokens: 2000000}"), 2, "above every model's window"),
        (rules("{header: {Content-Encoding: gzip}}"), 2, "strips it"),
        (rules("{key: a, header: {cookie: '*'}}"), 2, "stripped"),
        (rules("{header: {x-tokenthrift-model: '*'}}"), 2, "header of replies"),
        (rules("{header: {x-tokenthrift-team: a}}"), 2, "condition `team`"),
        (rules("{header: {user-agent: claude-cli}}"), 2, "condition `client`"),
        (rules("{header: {x-team: '^eval'}}"), 2, "read as a glob"),
        (rules("{tools: 'Bash|Edit'}"), 2, "never match a tool"),
        (rules("{tools: 'mcp__.*'}"), 2, "never match a tool"),
        (rules("{prompt: '$x'}"), 2, "after `$`"),
        (rules("{prompt: 'a^b'}"), 2, "before `^`"),
        (rules("{system: 'costs? (€|$)?5|($HOME|~)'}"), 2, "after `$`"),
        (rules(r"{prompt: 'drop\btable'}"), 2, "inside a word"),
        (rules(r"{prompt: '\bcafé\b'}"), 2, "only ASCII"),
        (rules(r"{prompt: '[^\s\S]'}"), 2, "no character"),
        (rules("{system: 'a|'}"), 2, "every system prompt"),
        ("trim:\n  when: {min_tokens: 9, max_tokens: 5}", 2, "swap them"),
        (
            f"models:\n  claude-opsu-5-6: {PRICES}",
            2,
            "new model. Fix: did you mean 'claude-opus-5-6",
        ),
        (f"models:\n  claude-opus-5.6: {PRICES}", 2, "mean 'claude-opus-5-6'?"),
        (f"models:\n  claude-opus-56: {PRICES}", 2, "mean 'claude-opus-5-6'?"),
        (f"models:\n  claude-opus-5-7: {PRICES}", 2, "mean 'claude-opus-5-6'?"),
        (f"models:\n  opus-5-6: {PRICES}", 2, "mean 'claude-opus-5-6'?"),
        (f"models:\n  Claude-Opus-5-6: {PRICES}", 2, "lower case"),
        ("models:\n  claude-sonet-5-6: {like: claude-sonnet-5-6}", 2, "'claude-sonnet-5-6'?"),
        ("aliases:\n  'gtp-*-mini': haiku", 2, "mean 'gpt-*-mini'?"),
        ("aliases:\n  claude-hiaku-4-5: haiku", 2, "mean 'claude-haiku-4-5'?"),
        (LOCAL + "upstreams:\n  'cluade-*': local", 3, "mean 'claude-*'?"),
        (LOCAL + "upstreams:\n  'claude-*': local/claude-opsu-5", 3, "'local/claude-opus-5'?"),
        (priced("input: 0.000004, output: 0.00002"), 3, "per token. Fix: give dollars per million"),
        (priced("cache_read: 2e-7"), 3, "would be 0.2"),
        (priced("output: 0.02"), 3, "per thousand tokens"),
        (priced("input: 0.003, output: 0.015, cache_read: 0", "mine"), 3, "per thousand tokens"),
        (priced("input: 20, output: 4"), 3, "`input` ($20) is above `output` ($4)"),
        (priced("cache_read: 5"), 3, "`cache_read` ($5) is above `input`"),
        (priced("cache_write_5m: 0.1"), 3, "above `cache_write_5m`"),
        (priced("cache_write_5m: 8, cache_write_1h: 5"), 3, "above `cache_write_1h`"),
        (priced("input: 3, output: 15", "claude-haiku-5-5"), 3, "the haiku tier"),
        ("models:\n  claude-haiku-5-5:\n    long_context: {input: 5e-7}", 3, "per token"),
    ],
)
def test_a_likely_mistake_gets_one_warning(load, text, line, words):
    (warning,) = load(text).warnings
    assert warning.startswith(f"rules.yaml, line {line}: ") and words in warning


@pytest.mark.parametrize(
    "text",
    [
        rules("{max_tokens: 9}", "{min_tokens: 11}", "{prompt: a}"),
        rules("{class: code, team: a}", "{class: debug}", "{class: [code, debug]}"),
        rules(r"{prompt: '\bdeploy\b'}", "{prompt: deploy}"),
        rules("{model: [auto, '*[1m]', claude-haiku-4-5-20251001, 'gpt-5*', '*fable*']}"),
        rules("{model: 'acme-*-v2'}") + "aliases: {'acme-big-*': opus}",
        rules("{client: '*-sdk', min_tokens: 1000000, tools: ['mcp__*', web-search]}"),
        rules(r"{prompt: ['\$5', '[$^]x', '(^|\s)a($|\s)', '^a$|^b$', '(?m)a$\n^b', 'a$\s*']}"),
        rules(r"{prompt: ['\s*^a', '\Q$x\E', '(?i)^a', '[[:alpha:]$]a', '\bnaïve\b', 'a ?\bb']}"),
        "models: {claude-opus-5-7: {like: claude-opus-5-6}}",
        f"models: {{claude-sonnet-4-5: {PRICES}, my-opus: {PRICES}, gpt-9: {PRICES}}}",
        "aliases: {claude-opus-4.6: opus, claude-opus-6: opus, 'gpt-9*': opus, opusplan: opus}",
        priced("input: 0, output: 0, cache_read: 0", "free"),
        priced("input: 0.02, output: 0.02, cache_read: 0.002", "small"),
        priced("input: 2, output: 10"),
        priced("input: 0.8, output: 4", "claude-haiku-4-5-20251001"),
    ],
)
def test_what_may_be_meant_gets_none(load, text):
    assert load(text).warnings == ()


WHENS = st.fixed_dictionaries(
    {},
    optional={
        "class": st.sampled_from(["code", "debug", ["code", "debug"]]),
        "team": st.sampled_from(["a", "b", "*", ["a", "b"]]),
        "min_tokens": st.integers(0, 2),
        "max_tokens": st.integers(2, 3),
    },
)


@given(st.lists(WHENS, min_size=2, max_size=5))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
def test_a_rule_is_called_unreachable_exactly_when_no_request_reaches_it(load, whens):
    loaded = load(rules(*whens))
    requests = itertools.product(("code", "debug", "chore"), range(5), ("", "a", "b", "c"))
    matched = (
        first_match(loaded.rules, Facts(c, "", {}, "", (), n, team=t)) for c, n, t in requests
    )
    unreached = {rule.name for rule in loaded.rules.rules} - {rule.name for rule in matched if rule}
    assert {warning.split("'")[1] for warning in loaded.warnings} == unreached


def test_the_rules_know_the_clients_that_the_gateway_does():
    assert set(vocabulary.CLIENTS) == set(clients.CLIENTS)
