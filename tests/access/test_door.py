import base64

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.reporting.metrics.calls import Metrics
from proxy.server.access.settings import Access, AccessError
from proxy.server.protection import Protection
from routing_rules.loader import load_rules
from routing_rules.providers import Secret
from tests.support.agent import rules
from tests.support.team import ADMIN, ADMIN_TOKEN, HELLO, PASSING, PROVIDER_KEY

OPERATORS = ("/", "/metrics", "/page/live.js")
UNSET = {f"TOKENTHRIFT_{name}": None for name in ("PROVIDER_KEY", "ADMIN_TOKEN", "ACCESS")}


async def test_a_web_page_cannot_reach_the_default_gateway(start_team):
    rig = (await start_team(access=PASSING)).rig
    rebound = {"host": "attacker.example:8787"}
    pages = [
        rebound,
        {"host": "localhost.attacker.example"},
        {"host": "127.0.0.1.attacker.example"},
        {"origin": "https://attacker.example", "content-type": "text/plain"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
    ]
    for headers in pages:
        assert (await rig.post(HELLO, headers)).status == 403, headers
        for path in (*OPERATORS, "/v1/models"):
            assert (await rig.get(path, headers)).status == 403, (path, headers)
    assert not rig.simulator.calls
    assert await rig.metric("access_denials_total", reason="host") == 15


async def test_real_clients_and_the_page_itself_still_can(start_team):
    rig = (await start_team(access=Access(hosts=("gateway.test",)))).rig
    names = (
        "LOCALHOST:1",
        "[::1]:8787",
        "a.localhost",
        "host.docker.internal",
        "Gateway.test.:443",
    )
    clients = [{"host": name} for name in names] + [
        {"sec-fetch-mode": "cors"},
        {"origin": "vscode-webview://1", "sec-fetch-site": "cross-site"},
    ]
    for headers in clients:
        assert (await rig.post(HELLO, headers)).status == 200, headers
    for headers in (
        {"sec-fetch-site": "none"},
        {"sec-fetch-site": "same-origin"},
        {"origin": rig.url},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
    ):
        assert (await rig.get("/", headers)).status == 200, headers


async def test_the_page_and_the_metrics_take_the_admin_token_alone(start_team):
    team = await start_team()
    rig, key = team.rig, await team.key("ci")
    typed = base64.b64encode(f"anyone:{ADMIN_TOKEN}".encode()).decode()
    wrong = [f"Bearer {key['x-api-key']}", f"Bearer {ADMIN_TOKEN[:-1]}", "Basic é!", "Basic", ""]
    for path in (*OPERATORS, "/%6detrics"):
        for value in wrong:
            answer = await rig.get(path, key | {"authorization": value})
            assert answer.status == 401
            assert answer.headers["www-authenticate"].startswith("Basic")
        assert (await rig.get(path, ADMIN)).status == 200
        assert (await rig.get(path, {"authorization": f"Basic {typed}"})).status == 200
    assert (await rig.get("/healthz")).status == 200


async def test_with_keys_and_no_admin_token_the_page_is_closed(start_team):
    rig = (await start_team(access=Access(mode="keys"))).rig
    answer = await rig.get("/")
    assert answer.status == 403 and b"TOKENTHRIFT_ADMIN_TOKEN" in answer.raw


@pytest.mark.parametrize(
    ("host", "access", "is_allowed"),
    [
        ("::1", Access(), True),
        ("0.0.0.0", Access(), False),
        ("", Access(), False),
        ("::", Access(admin_token=Secret(env="T")), False),
        ("gateway.test", Access(provider_key=Secret(env="K")), False),
        ("0.0.0.0", Access("pass-through"), False),
        ("0.0.0.0", Access("pass-through", admin_token=Secret(env="T")), True),
        ("0.0.0.0", Access("keys", admin_token=Secret(env="T")), True),
        ("0.0.0.0", Access(None, Secret(env="K"), Secret(env="T")), True),
    ],
)
def test_beyond_loopback_needs_access_control(monkeypatch, host, access, is_allowed):
    monkeypatch.setenv("T", ADMIN_TOKEN)
    monkeypatch.setenv("K", PROVIDER_KEY)
    try:
        access.check(host)
    except AccessError as error:
        assert not is_allowed and "Fix: use --host 127.0.0.1; or set TOKENTHRIFT_" in str(error)
    else:
        assert is_allowed


def test_pass_through_never_lends_a_providers_credential_to_the_network(monkeypatch, tmp_path):
    monkeypatch.setenv("T", ADMIN_TOKEN)
    provider = {"type": "anthropic", "url": "http://127.0.0.1:1", "api_key": {"env": "T"}}
    (tmp_path / "rules.yaml").write_text(rules(providers={"other": provider}))
    ruleset = load_rules(str(tmp_path / "rules.yaml"))
    access = Access("pass-through", admin_token=Secret(env="T"))
    with pytest.raises(AccessError, match="--access keys"):
        Protection(access, "0.0.0.0", None, lambda: ruleset, float, Metrics((), ()))


@pytest.mark.parametrize(
    ("arguments", "environment", "expected"),
    [
        (["--host", "0.0.0.0"], {}, "will not listen on 0.0.0.0 without access control"),
        ([], {"ADMIN_TOKEN": "hunter2"}, "16 characters or more"),
        ([], {"PROVIDER_KEY": "hunter2\nhunter2"}, "does not hold one line"),
        (["--provider-key-file", "hunter2"], {}, "names a file that cannot be read"),
        (["--provider-key-file", "key"], {"PROVIDER_KEY": "hunter2"}, "Give only one"),
        (["--access", "pass-through"], {"PROVIDER_KEY": "hunter2"}, "use --access keys"),
    ],
)
def test_serve_refuses_a_bad_set_up_and_quotes_no_secret(
    monkeypatch, tmp_path, arguments, environment, expected
):
    monkeypatch.setattr(
        "proxy.cli.commands.serve._run", lambda _: pytest.fail("it would have started")
    )
    given = UNSET | {f"TOKENTHRIFT_{name}": value for name, value in environment.items()}
    common = ["serve", "--upstream", "http://127.0.0.1:1", "--data-dir", str(tmp_path)]
    result = CliRunner().invoke(main, [*common, *arguments], env=given)
    assert result.exit_code and expected in result.stderr and "hunter2" not in result.output
