import datetime
import json

import pytest

from proxy.cli.doctor.setup import (
    Variables,
    check_base_url,
    check_data_folder,
    check_prices,
    check_tool_search,
    check_upstream,
)
from proxy.cli.launch.addresses import free_port
from proxy.storage import sqlite
from routing_rules.catalogue import Catalogue
from tests.support.gateway import OPUS

WELL_SET = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1", "ENABLE_TOOL_SEARCH": "true"}


async def test_a_sound_set_up_passes_with_no_spend_and_no_key_sent(rig, doctor):
    verdict = await doctor(ANTHROPIC_BASE_URL=rig.url, ANTHROPIC_API_KEY="sk-secret", **WELL_SET)

    assert verdict.status == 0
    for topic in ("rules", "data folder", "tokenizer", "gateway", "upstream", "base URL"):
        assert [finding.split()[0] for finding in verdict.on(topic)] == ["ok"]
    assert verdict.on("hint headers") == ["ok hint headers: on"]
    assert verdict.on("tool search") == ["ok tool search: nothing here turns it off"]
    asked = {(call.target, call.credential) for call in rig.simulator.calls}
    assert asked == {("/healthz", None), ("/v1/models", None)}


async def test_every_fault_is_named_with_its_fix(rig, doctor):
    (rig.folder / "bad.yaml").write_text("version: 1\nobserv: true\n")
    closed = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    verdict = await doctor(
        *("--rules", "bad.yaml", "--data-dir", "bad.yaml/data"),
        *("--port", free_port("127.0.0.1"), "--upstream", closed),
    )

    assert verdict.status == 1 and "3 problems" in verdict.output
    expected = {
        "rules": "problem rules: bad.yaml, line 2",
        "data folder": "bad.yaml is not a folder",
        "gateway": "warning gateway: none answers",
        "upstream": f"problem upstream: {closed} cannot be reached",
        "base URL": "is not set",
        "hint headers": "CLAUDE_CODE_GATEWAY_HINT_HEADERS=1",
    }
    for topic, text in expected.items():
        (finding,) = verdict.on(topic)
        assert text in finding and "Fix: " in finding


async def test_the_ledger_shows_tool_search_off_whatever_this_shell_says(rig, doctor):
    tools = [{"name": "mcp__shop__orders", "input_schema": {"type": "object"}}]
    body = {"model": OPUS, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    await rig.post(body | {"tools": tools}, {"user-agent": "claude-cli/2.1.358"})
    await rig.post(body)
    verdict = await doctor(ANTHROPIC_BASE_URL=rig.url, **WELL_SET)

    assert verdict.status == 0
    assert "off in 1 of 2 requests" in verdict.on("tool search")[1]


@pytest.mark.parametrize(
    ("environment", "text"),
    [
        ({}, "nothing here"),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}, "a custom base URL can turn it off"),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "ENABLE_TOOL_SEARCH": "TRUE"}, "nothing"),
        ({"ENABLE_TOOL_SEARCH": "false"}, "=false turns it off"),
        ({"ENABLE_TOOL_SEARCH": "auto:5"}, "can leave it off"),
        (WELL_SET | {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}, "BETAS turns it off"),
    ],
)
def test_variables_that_turn_tool_search_off(tmp_path, environment, text):
    variables = Variables(environment, tmp_path, tmp_path)
    (finding,) = check_tool_search(variables, tmp_path, "", now=0)

    assert text in finding.text
    assert (finding.level == "ok") == text.startswith("nothing") == (not finding.fix)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_claude_codes_settings_win_over_the_environment(rig, encoding):
    settings = rig.folder / ".claude" / "settings.json"
    settings.parent.mkdir()
    elsewhere = rig.upstream.replace("//", "//name:secret@")
    settings.write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": elsewhere}}), encoding)
    (settings.parent / "settings.local.json").write_text("{")
    variables = Variables({"ANTHROPIC_BASE_URL": rig.url}, rig.folder, rig.folder)
    finding = await check_base_url(variables, rig.url, rig.upstream)

    assert finding.level == "warning" and f"in {settings} is {rig.upstream}," in finding.text
    assert ["settings.local.json" in finding.text for finding in variables.unreadable] == [True]


async def test_addresses_that_cannot_work(rig):
    async def base_url(**environment):
        variables = Variables(environment, rig.folder, rig.folder)
        return await check_base_url(variables, rig.url, rig.upstream)

    assert (await base_url(ANTHROPIC_BASE_URL=f"{rig.url}/v1/")).level == "problem"
    assert "past the gateway" in (await base_url(CLAUDE_CODE_USE_BEDROCK="1")).text
    assert "not a URL" in (await base_url(ANTHROPIC_BASE_URL="sk-pasted-here")).text
    own = rig.url.replace("127.0.0.1", "localhost")
    assert "own address" in (await check_upstream(own, rig.url)).text
    assert "itself a gateway" in (await check_upstream(rig.url, rig.upstream)).text


def test_old_prices_are_a_warning():
    catalogue = Catalogue()
    days = [catalogue.as_of + datetime.timedelta(age) for age in (90, 91)]

    assert [check_prices(catalogue, day).level for day in days] == ["ok", "warning"]


def test_the_data_folder_is_only_looked_at(tmp_path):
    assert check_data_folder(tmp_path / "new").level == "ok"
    assert list(tmp_path.iterdir()) == []

    ledger = tmp_path / sqlite.FILE_NAME
    ledger.write_bytes(b"not a database" * 100)
    finding = check_data_folder(tmp_path)
    assert finding.level == "problem" and str(ledger) in finding.text
    assert ledger.read_bytes() == b"not a database" * 100
