"""What the rules view may show of a file, and whose files it shows."""

import pytest

from proxy.reporting.page.rules import RulesInForce, refused_edits
from proxy.reporting.page.state import GatewayState, RulesStatus
from routing_rules.loader import RulesError, load_rules
from tests.page.harness import Page
from tests.support.team import ADMIN, HELLO, start_team  # noqa: F401

KEYS = ["sk-ant-api03-Zq9wXv", "ghp_Zq9wXv41Lm0aB7cD2eF5", "Bearer Zq9wXv"]
PASSWORDS = ["Zqwxv", "it's Zq9wXv", 'a "Zq9wXv', *KEYS]


def shown(tmp_path, text):
    (file := tmp_path / "rules.yaml").write_text(f"version: 1\n{text}\n")
    try:
        view = RulesInForce.of(load_rules(str(file)), {})
    except RulesError as error:
        (edit,) = refused_edits(GatewayState((RulesStatus("", None, error),)))
        return f"{edit.problem}. {edit.fix}"
    return repr((view.rules, view.settings))


def rule(when):
    return f"rules:\n  - tier: opus\n    when:\n      {when}"


@pytest.mark.parametrize(
    "text",
    [
        rule("header:\n        authorization: SECRET"),
        rule("header:\n        authorization: *SECRET"),
        rule("header:\n        authorization: !SECRET"),
        rule("header:\n        authorization SECRET:"),
        rule("header:\n        authorization=SECRET: x"),
        rule("prompt: (SECRET"),
        "providers:\n  openai:\n    api_key: SECRET",
        "providers:\n  openai:\n    SECRET: x",
        "providers:\n  openai:\n    price_multiplier: SECRET",
        "providers:\n  openai:\n    url: http://127.0.0.1/SECRET",
    ],
)
def test_no_text_is_shown_from_where_a_secret_belongs(tmp_path, text):
    for secret in PASSWORDS:
        assert "zq" not in shown(tmp_path, text.replace("SECRET", secret)).lower(), secret


@pytest.mark.parametrize(
    "text",
    ["KEY: 1", "holdout: KEY", "extends: KEY", "tiers:\n  opus: KEY/x", rule("key: KEY"), "KEY"],
)
def test_a_key_pasted_anywhere_is_hidden(tmp_path, text):
    for key in KEYS:
        assert "zq" not in shown(tmp_path, text.replace("KEY", key)).lower(), key


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("holdot: 1", "unknown key 'holdot'. did you mean 'holdout'?"),
        ("tiers: {opus: claude-opus-9-9}", "'claude-opus-9-9' is not in the model catalogue"),
        ("holdout: 20%", "`holdout` cannot be '20%'"),
        (rule("header: {x-tokenthrift-project: risk-assessment}"), "risk-assessment"),
        (rule("workload: w1-5d41402abc4b"), "w1-5d41402abc4b"),
        (rule("prompt: basic question"), "basic question"),
    ],
)
def test_ordinary_words_are_shown(tmp_path, text, expected):
    assert expected in shown(tmp_path, text)


async def test_a_keys_own_rules_are_shown_and_so_is_their_failure(start_team, tmp_path):  # noqa: F811
    team, own = await start_team(), tmp_path / "own.yaml"
    own.write_text(good := "version: 1\nrules: [{name: all-small, tier: haiku}]")
    key = await team.key("bot", "--rules", str(own))

    async def page():
        return Page((await team.rig.get("/?view=rules", ADMIN)).raw.decode()).text

    own.write_text("version: 1\nrulez: []")
    assert (await team.rig.post(HELLO, key)).status == 503
    assert f"A key's rules cannot be loaded {own}, line 2" in await page()

    own.write_text(good)
    assert "cannot be loaded" not in await page()
    team.rig.server.protection._key_rules._failed_at.clear()
    await team.rig.post(HELLO, key)
    assert "all-small always → haiku 1 $" in await page()
