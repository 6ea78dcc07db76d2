"""`setup claude` in a scratch home. PATH holds only stand-ins for the service managers."""

import asyncio
import json
import os
import plistlib
import shlex
import socket
import stat

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.cli.launch.addresses import free_port
from tests.support.gateway import running

COMPANY = "http://127.0.0.1:1/llm"
OWN_LINE = {"type": "command", "command": "my-line.sh"}


class Home:
    def __init__(self, folder):
        self.folder = folder / "home"
        self.bin, self.calls = folder / "bin", folder / "calls"
        self.file = self.folder / ".claude" / "settings.json"
        self.port = free_port("127.0.0.1")
        self.url = f"http://127.0.0.1:{self.port}"
        self.folder.mkdir()
        self.bin.mkdir()

    def save(self, text):
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())

    @property
    def settings(self):
        return json.loads(self.file.read_bytes())

    @property
    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def stand_in(self, name, fails_on="nothing"):
        script = f'echo "$*" >> {self.calls}\ncase "$*" in *{fails_on}*) echo No >&2; exit 1;; esac'
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def setup(self, *flags, status=0, answer="y", **variables):
        own = {"HOME": str(self.folder), "PATH": str(self.bin), "TOKENTHRIFT_PORT": str(self.port)}
        environment = dict.fromkeys(os.environ) | own | variables
        result = CliRunner().invoke(main, ["setup", "claude", *flags], answer, environment)
        assert result.exit_code == status, (result.output, result.exception)
        assert result.exception is None or isinstance(result.exception, SystemExit)
        return result.output


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("proxy.cli.setup.gateway._START_SECONDS", 0)
    return Home(tmp_path)


def test_it_shows_the_change_asks_and_leaves_no_trace_once_undone(home):
    said = home.setup("--no-service", answer="n", status=1)
    assert f'+ env.ANTHROPIC_BASE_URL: "{home.url}"' in said and "+ statusLine" in said
    assert list(home.folder.iterdir()) == []

    home.setup("--no-service", "--yes", answer="")
    assert home.settings["env"] == {
        "ANTHROPIC_BASE_URL": home.url,
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        "ENABLE_TOOL_SEARCH": "true",
    }
    home.setup("--undo")
    assert list(home.folder.iterdir()) == []
    assert "nothing to undo" in home.setup("--undo")


def test_a_linked_file_keeps_its_link_its_mode_and_its_style(home):
    text = '\ufeff{\r\n\t"n": 1.10,\r\n\t"env": {\r\n\t\t"ANTHROPIC_API_KEY": "sk-1"\r\n\t}\r\n}'
    target, home.file = home.folder / "dotfile", home.folder / "work" / "settings.json"
    target.write_bytes(text.encode())
    target.chmod(0o640)
    home.file.parent.mkdir()
    home.file.symlink_to(target)
    folder = {"CLAUDE_CONFIG_DIR": str(home.file.parent)}

    said = home.setup("--no-service", **folder)
    edited = target.read_bytes().decode()
    assert edited.startswith(text.partition("\r\n\t}")[0] + ',\r\n\t\t"ANTHROPIC_BASE_URL": ')
    assert '\r\n\t"statusLine": {\r\n\t\t"type": "command",\r\n' in edited
    assert home.file.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640
    assert {path for path, data in home.files.items() if b"sk-1" in data} == {target, home.file}
    assert "sk-1" not in said

    home.setup("--undo", **folder)
    assert home.files == dict.fromkeys((target, home.file), text.encode())


@pytest.mark.parametrize("text", ["", " \n", "\ufeff", '{"env": {"A": "1"}, "env": {}}'])
def test_an_odd_file_works_and_comes_back(home, text):
    home.save(text)
    home.setup("--no-service")
    assert home.settings["env"]["ANTHROPIC_BASE_URL"] == home.url
    home.setup("--undo")
    assert home.files == {home.file: text.encode()}


def test_the_users_own_values_stand_and_so_do_later_edits(home):
    own = {"env": {"ENABLE_TOOL_SEARCH": "false"}, "statusLine": OWN_LINE}
    home.save(json.dumps(own))
    said = home.setup("--no-service", CLAUDE_CODE_USE_VERTEX="1")
    assert "Your own status line stays" in said and "USE_VERTEX sends Claude Code past" in said
    settings = home.settings
    assert (settings["statusLine"], settings["env"]["ENABLE_TOOL_SEARCH"]) == (OWN_LINE, "false")

    hints = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "0"}
    home.save(json.dumps({"model": "opus"} | settings | {"env": hints | settings["env"] | hints}))
    assert "HINT_HEADERS stays, because you have changed it" in home.setup("--undo")
    assert home.settings == own | {"model": "opus", "env": own["env"] | hints}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{\n  "a": 1,\n  // why\n}', "settings.json, line 3, column 3: this is not JSON"),
        ('{\n"env": []}', "line 2: `env` must be a JSON object"),
        ("[]", "line 1: the settings must be a JSON object"),
        (b'{\n"a": "\xe9"}', "line 2: not UTF-8"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ('{"env": {"ANTHROPIC_BASE_URL": "http://me:secret@127.0.0.1:1"}}', "cannot be the gate"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_alone(home, text, problem):
    home.save(text)
    before = home.files
    said = home.setup("--no-service", status=1)
    assert problem in said and "secret" not in said and home.files == before


def test_a_base_url_becomes_the_services_upstream_and_survives_a_second_set_up(home):
    home.stand_in("systemctl")
    network = {"NO_PROXY": "a b", "NODE_EXTRA_CA_CERTS": "/ca.pem"}
    home.save(json.dumps({"env": {"ANTHROPIC_BASE_URL": f"{COMPANY}/v1", **network}}))
    before, unit = home.files, home.folder / ".config/systemd/user/tokenthrift.service"

    said = home.setup("--data-dir", "/100% $x", HTTPS_PROXY="http://me:secret@127.0.0.1:1")
    assert "does not answer yet" in said and "HTTPS_PROXY holds a credential" in said
    once = home.files
    assert "needs no change" in home.setup(answer="") and home.files == once
    home.setup("--rules", "lossless")
    lines = unit.read_text().splitlines()
    flags = f'--port {home.port} --upstream {COMPANY} --rules lossless --data-dir "/100%% $$x"'
    assert next(line for line in lines if line.startswith("ExecStart=/")).endswith(f"serve {flags}")
    assert {"Restart=always", 'Environment="NO_PROXY=a b"'} <= set(lines)
    assert any("NODE_EXTRA_CA_CERTS=/ca.pem" in line for line in lines)
    assert not any(b"secret" in data for data in once.values())

    home.setup("--undo")
    assert home.files == before
    actions = [line for line in home.calls.read_text().splitlines() if unit.name in line]
    assert [line.removesuffix(unit.name).removeprefix("--user").strip() for line in actions] == [
        *("enable", "restart", "enable", "start", "enable", "restart", "disable --now")
    ]


def test_launchd_gets_an_agent_that_is_kept_alive(home):
    home.stand_in("launchctl", fails_on="list\\ tokenthrift")
    (home.folder.parent / "mine.yaml").write_text("version: 1\n")
    home.setup("--rules", "mine.yaml", ANTHROPIC_BASE_URL=COMPANY)
    file = home.folder / "Library/LaunchAgents/tokenthrift.plist"
    agent = plistlib.loads(file.read_bytes())
    assert agent["KeepAlive"] and agent["RunAtLoad"]
    flags = f"--upstream {COMPANY} --rules {home.folder.parent}/mine.yaml"
    assert flags in shlex.join(agent["ProgramArguments"])

    home.setup("--undo")
    assert home.files == {}
    assert home.calls.read_text().splitlines()[1:] == [f"load -w {file}", f"unload {file}"]


@pytest.mark.parametrize(
    ("fails_on", "problem"),
    [(None, "--no-service"), ("show-environment", "--no-service"), ("restart", "failed: No")],
)
def test_without_a_working_service_nothing_changes(home, fails_on, problem):
    if fails_on:
        home.stand_in("systemctl", fails_on)
    assert problem in home.setup("--upstream", COMPANY, status=1)
    assert home.files == {}


def test_what_would_leave_claude_code_without_a_gateway_is_refused(home, monkeypatch):
    monkeypatch.setattr("proxy.cli.launch.addresses._PROBE_SECONDS", 0.05)
    home.stand_in("systemctl")
    assert "own address" in home.setup("--upstream", home.url, status=1)
    assert "nowhere.yaml" in home.setup("--rules", "nowhere.yaml", status=1)
    assert "another terminal" in home.setup(status=1, TOKENTHRIFT_INSIDE_RUN="1")
    with socket.create_server(("127.0.0.1", home.port)):
        assert "is not free" in home.setup(status=1)
    assert home.files == {}

    unit = home.folder / "systemd/user/tokenthrift.service"
    unit.parent.mkdir(parents=True)
    unit.write_text("mine")
    assert "was not made for" in home.setup(status=1, XDG_CONFIG_HOME=str(home.folder))
    assert home.files == {unit: b"mine"}


async def test_a_base_url_that_is_a_gateway_needs_no_service(home, tmp_path):
    async with running(tmp_path) as rig:
        await asyncio.to_thread(home.setup, ANTHROPIC_BASE_URL=rig.url, TOKENTHRIFT_PORT=None)
        assert "needs no change" in await asyncio.to_thread(home.setup, TOKENTHRIFT_PORT=None)
    assert home.settings["env"]["ANTHROPIC_BASE_URL"] == rig.url
