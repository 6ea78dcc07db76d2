import csv
import io
import json
import logging
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from click.testing import CliRunner

from proxy.cli import main
from proxy.server.access.settings import Access
from routing_rules.providers import Secret
from tests.support.agent import CLAUDE_CODE, LOOKUP, Agent, rules
from tests.support.gateway import HAIKU, OPUS, until
from tests.support.ledger import NOON
from tests.support.simulated_api import SHORT
from tests.support.team import ADMIN, ADMIN_TOKEN, HELLO, PROVIDER_KEY

CHAT = {"model": OPUS, "messages": [{"role": "user", "content": "Hello"}]}
KEEP_ALIVE = rules("lossless", cache={"ttl": "client", "keepalive": {"policy": "fixed"}})


async def test_a_key_works_on_every_node_until_it_is_revoked(start_team, database):
    team = await start_team(database=database)
    nodes = [team.rig, await team.another_node()]
    key = {"x-api-key": (await team.cli("keys", "create", "ci")).strip()}
    for node in nodes:
        assert (await node.post(HELLO, key)).status == 200

    assert "Revoked ci" in await team.cli("keys", "revoke", "ci")
    for node in nodes:
        keyring = node.server.protection.keyring
        await until(lambda keyring=keyring: keyring.get(key["x-api-key"]).revoked_at)
        answer = await node.post(HELLO, key)
        assert (answer.status, answer.headers["x-should-retry"]) == (401, "false")
        assert "ci has been revoked" in answer.json["error"]["message"]
    assert len(team.rig.simulator.calls) == 2

    successor = await team.key("ci", "--team", "build")
    assert (await team.rig.post(HELLO, successor)).status == 200
    listed = await team.json("keys", "list")
    assert [(k["team"], bool(k["revoked"])) for k in listed] == [("", True), ("build", False)]


async def test_a_key_expires_on_every_node_and_frees_its_name(start_team, database, monkeypatch):
    team = await start_team(KEEP_ALIVE, database=database)
    rig, other = team.rig, await team.another_node()
    rig.clock.now = time.time()
    key, lasting = await team.key("ci", "--expires", "6m"), await team.key("lasting")
    assert (await other.post(HELLO, key)).status == 200
    await Agent(rig, size=3000, marker=SHORT, headers=key | CLAUDE_CODE).say(LOOKUP)
    assert "there is a key named ci" in await team.cli("keys", "create", "ci", status=1)

    await rig.idle(900)
    assert [record.kind for record in rig.records].count("keepalive") == 1
    listed = {each["name"]: each["expires"] for each in await team.json("keys", "list")}
    assert listed["lasting"] is None
    for node in (rig, other):
        answer = await node.post(HELLO, key)
        assert (answer.status, answer.headers["x-should-retry"]) == (401, "false")
        assert f"ci expired at {listed['ci']}" in answer.json["error"]["message"]
        assert (await node.post(HELLO, lasting)).status == 200

    monkeypatch.setattr("proxy.cli.commands.keys.time", SimpleNamespace(time=rig.clock))
    assert (await rig.post(HELLO, await team.key("ci"))).status == 200


@pytest.mark.parametrize(
    ("when", "shown"),
    [
        ("30D", "expires at 2027-01-09T12:00:00Z"),
        ("2026-12-10", "expires at 2026-12-11T00:00:00Z"),
        ("2027-02", "expires at 2027-03-01T00:00:00Z"),
        ("2026-12-10T15:00+02:00", "expires at 2026-12-10T13:00:00Z"),
        ("2026-12-09", "2026-12-10T00:00:00Z is not in the future"),
        ("0d", "is not in the future"),
        ("999999w", "cannot read '999999w'"),
        ("", "cannot read ''"),
    ],
)
def test_an_expiry_is_a_length_a_day_or_a_time(tmp_path, monkeypatch, when, shown):
    monkeypatch.setattr(time, "time", lambda: NOON)
    options = ["--expires", when, "--data-dir", str(tmp_path)]
    done = CliRunner().invoke(main, ["keys", "create", "ci", *options])
    assert shown in done.stderr
    assert bool(done.stdout) == shown.startswith("expires")


async def test_the_client_names_the_project_if_its_key_has_none(start_team):
    team = await start_team()
    key = await team.key("shared")
    for project in ("café", "", key["x-api-key"]):
        await team.rig.post(HELLO, key | {"x-tokenthrift-project": project})
    assert [record.project for record in team.rig.records] == ["café", "", ""]


async def test_nothing_but_an_issued_key_gets_in(start_team):
    rig = (await start_team()).rig
    for secret in ("", "sk-ant-own-key", "sk-thrift-" + "0" * 48, ADMIN_TOKEN, PROVIDER_KEY):
        answer = await rig.post(HELLO, {"x-api-key": secret})
        assert (answer.status, answer.json["error"]["type"]) == (401, "authentication_error")
    answer = await rig.post(CHAT, path="/v1/chat/completions")
    assert (answer.status, answer.json["error"]["code"]) == (401, "invalid_api_key")
    assert (await rig.get("/tokenthrift/advice/any")).status == 401
    assert not rig.simulator.calls


async def test_only_the_provider_key_goes_upstream_and_neither_is_kept(start_team, caplog):
    caplog.set_level(logging.DEBUG)
    team = await start_team(KEEP_ALIVE, capture=True)
    rig, key = team.rig, await team.key("ci")
    secret = key["x-api-key"]
    bearer = {"authorization": f"Bearer {secret}"}
    await Agent(rig, marker=SHORT, headers=key | bearer | {"api-key": secret}).say(LOOKUP)
    await rig.idle(400)
    assert (await rig.post(CHAT, bearer, "/v1/chat/completions")).status == 200
    assert (await rig.get("/v1/models", bearer)).json["object"] == "list"
    assert (await rig.post(HELLO, key, f"/v1/messages?key={secret}")).status == 403

    assert any(record.kind == "keepalive" for record in rig.records)
    for call in rig.simulator.calls:
        assert call.credential == PROVIDER_KEY
        assert secret not in f"{call.target} {list(call.headers.items())}"
    shown = [(await rig.get(path, ADMIN)).raw for path in ("/", "/metrics")]
    shown += [(await team.cli("keys", "list")).encode(), caplog.text.encode()]
    await rig.stop()
    shown += [path.read_bytes() for path in rig.data_dir.rglob("*") if path.is_file()]
    for credential in (secret, PROVIDER_KEY, ADMIN_TOKEN):
        assert not any(credential.encode() in text for text in shown)


async def test_an_error_that_quotes_the_provider_key_is_cleaned(start_team):
    async def refuse(request):
        return web.json_response({"error": f"bad key {request.headers['x-api-key']}"}, status=401)

    app = web.Application()
    app.router.add_route("*", "/{any:.*}", refuse)
    team = await start_team(upstream_app=app)
    key = await team.key("ci")
    for answer in (await team.rig.post(HELLO, key), await team.rig.get("/v1/models/x", key)):
        assert (answer.status, answer.json["error"]) == (401, "bad key [the provider key]")


async def test_the_provider_key_is_rotated_through_its_file(start_team, tmp_path):
    file = tmp_path / "key"
    file.write_text("sk-first\r\n", encoding="utf-16")
    team = await start_team(access=Access(provider_key=Secret(file=str(file))))
    rig, key = team.rig, await team.key("ci")
    await rig.post(HELLO, key)
    file.write_text("sk-second\n")
    await until(lambda: rig.server.protection._held_key._secret != "sk-first")
    await rig.post(HELLO, key)
    assert [call.credential for call in rig.simulator.calls] == ["sk-first", "sk-second"]
    assert len({record.tenant for record in rig.records}) == 1


async def test_headers_cannot_forge_who_pays(start_team):
    team = await start_team()
    rig = team.rig
    mine = await team.key("mine", "--team", "web", "--project", "café")
    other = await team.key("other", "--team", "data", "--project", "lake")
    forged = {f"x-tokenthrift-{name}": "other" for name in ("project", "team", "key", "tenant")}
    forged |= {
        "anthropic-workspace-id": "wrkspc_1",
        "anthropic-beta": "oauth-2025-04-20",
        "authorization": "Bearer sk-ant-oat01-x",
    }
    for headers in (mine, mine | forged, other):
        assert (await rig.post(HELLO, headers)).status == 200
    plain, forger, neighbour = rig.records
    assert (forger.key, forger.team, forger.project) == ("mine", "web", "café")
    assert forger.tenant == plain.tenant != neighbour.tenant
    assert not forger.subscription
    assert not set(forged) & {name.lower() for name in rig.simulator.calls[1].headers}

    by_team = (await team.json("report", "--by", "team"))["groups"]
    assert {group["key"]: group["requests"] for group in by_team} == {"web": 2, "data": 1}
    rows = csv.DictReader(io.StringIO(await team.cli("report", "--by", "key", "--csv")))
    assert {row["key"]: row["requests"] for row in rows} == {"mine": "2", "other": "1"}


async def test_a_key_has_its_own_rules_which_reload(start_team, tmp_path):
    file = tmp_path / "own.yaml"
    file.write_text(rules("balanced", aliases={"gpt-*": "haiku"}))
    team = await start_team("lossless")
    rig, own, usual = team.rig, await team.key("a", "--rules", str(file)), await team.key("b")
    assert (await Agent(rig, headers=own).say(LOOKUP)).model == HAIKU
    assert (await Agent(rig, headers=usual).say(LOOKUP)).model == OPUS
    aliased = await rig.post(CHAT | {"model": "gpt-6"}, own, "/v1/chat/completions")
    assert (aliased.status, aliased.model) == (200, HAIKU)

    file.write_text(rules("lossless"))
    key_rules = rig.server.protection._key_rules
    await until(lambda: not key_rules.in_force()[0].rules.routing.enabled)
    assert (await Agent(rig, headers=own).say(LOOKUP)).model == OPUS

    file.unlink()
    await team.restart()
    assert (await rig.post(HELLO, own)).status == 503
    assert (await rig.post(HELLO, usual)).status == 200


async def test_a_keys_own_rules_are_booked_at_the_gateways_prices(start_team, tmp_path):
    file = tmp_path / "own.yaml"
    file.write_text(rules("observe", models={OPUS: {"window": 300_000}}))
    team = await start_team(rules("observe"))
    rig = team.rig
    own = [await team.key("a", "--rules", "observe"), await team.key("b", "--rules", str(file))]
    keys = [await team.key("usual"), *own]

    async def costs():
        answers = [await rig.post(HELLO, key) for key in keys]
        await until(lambda: len(rig.records) == len(rig.simulator.calls))
        return [rig.record_of(answer).actual_usd for answer in answers]

    listed = (await costs())[0]
    abroad = {"type": "anthropic", "url": rig.upstream, "api_key": {"env": "HELD_TOKEN"}}
    providers = {"abroad": abroad | {"price_multiplier": 1.5}}
    await rig.edit_rules(rules("observe", providers=providers, upstreams={"claude-*": ["abroad"]}))
    assert await costs() == pytest.approx([1.5 * listed] * 3)

    await rig.edit_rules(rules("observe", models={OPUS: {"prices": {"output": 1}}}))
    negotiated = await costs()
    assert negotiated == [negotiated[0]] * 3 and negotiated[0] < listed


async def test_keepalives_stop_with_their_key(start_team):
    team = await start_team(KEEP_ALIVE)
    rig = team.rig
    for name, size in (("kept", 3000), ("revoked", 3300)):
        headers = await team.key(name) | CLAUDE_CODE
        await Agent(rig, size=size, marker=SHORT, headers=headers).say(LOOKUP)
    await rig.idle(300)
    await team.cli("keys", "revoke", "revoked")
    await rig.server.protection.keyring.refresh()
    await rig.idle(600)
    kept_for = [record.key for record in rig.records if record.kind == "keepalive"]
    assert kept_for.count("revoked") == 1 and kept_for.count("kept") >= 3


async def test_known_keys_work_while_the_database_is_down(
    start_team, database_url, postgres, monkeypatch
):
    monkeypatch.setattr("proxy.storage.retrying.GRACE_SECONDS", 0.0)
    team = await start_team(database=database_url)
    rig, live, revoked = team.rig, await team.key("live"), await team.key("revoked")
    keyring = rig.server.protection.keyring
    await team.cli("keys", "revoke", "revoked")
    await keyring.refresh()
    postgres.crash()
    await until(lambda: keyring.is_stale)
    unknown = {"x-api-key": "sk-thrift-unknown"}
    assert [(await rig.post(HELLO, k)).status for k in (live, revoked, unknown)] == [200, 401, 503]
    postgres.start()
    await until(lambda: not keyring.is_stale)
    assert (await rig.post(HELLO, unknown)).status == 401


async def test_the_keys_command_explains_bad_input(start_team):
    team = await start_team()
    secret = (await team.key("ci"))["x-api-key"]
    for arguments, status, expected in [
        (("create", "ci"), 1, "there is a key named ci"),
        (("create", "a\x1b[31m"), 2, "up to 64 letters"),
        (("create", "x", "--rules", "balansed"), 1, "balanced"),
        (("create", "x", "--allow", "messages"), 2, "such as files"),
        (("revoke", secret), 1, "no key has that name"),
    ]:
        said = await team.cli("keys", *arguments, status=status)
        assert expected in said and secret not in said
    assert [key["name"] for key in json.loads(await team.cli("keys", "list", "--json"))] == ["ci"]


@pytest.mark.parametrize("header", ["x-tokenthrift-key", "x-tokenthrift-team"])
async def test_without_issued_keys_nobody_has_a_key_or_a_team(start_team, header):
    rig = (await start_team(access=Access())).rig
    await rig.post(HELLO, {header: "finance"})
    assert (rig.records[0].key, rig.records[0].team) == ("", "")
    assert rig.simulator.calls[0].credential == "sk-test-key"
