import asyncio
import json
import os
import re
import socket
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from proxy.cli import main
from tests.support.agent import DESIGN, LOOKUP, Agent, results_in, rules, table
from tests.support.gateway import HAIKU, HEADERS, OPUS

# Any attempt to reach beyond loopback, such as a download of the tokenizer, fails in the child.
OFFLINE = """
import runpy, sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError("offline")

sys.addaudithook(refuse)
runpy.run_module("proxy", run_name="__main__")
"""


@asynccontextmanager
async def child(rig, *arguments, **environment):
    """A real `tokenthrift serve` in the place of the rig's own gateway, killed at the end."""
    await rig.stop()
    home = {"HOME": str(rig.folder), "TMPDIR": str(rig.folder), "PATH": os.environ["PATH"]}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", OFFLINE, "serve", *arguments),
        env=home | {"TOKENTHRIFT_UPSTREAM": rig.upstream} | environment,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        first_line = (await asyncio.wait_for(process.stdout.readline(), 60)).decode()
        assert first_line, await process.stderr.read()
        rig.server = SimpleNamespace(url=re.search(r"http://\S+", first_line)[0])
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def ended(process):
    process.terminate()
    output, log = await asyncio.wait_for(process.communicate(), 60)
    assert process.returncode == 0
    return output.decode(), log.decode()


def report(folder):
    return json.loads(CliRunner().invoke(main, ["report", "--data-dir", folder, "--json"]).stdout)


async def test_signed_thinking_survives_kill_9_and_a_new_preset_at_every_turn(rig):
    agent, folder = Agent(rig, stream=True), str(rig.data_dir)
    for turn, preset in enumerate(["lossless", "observe", "balanced", "aggressive", "observe"]):
        async with child(rig, "--port", "0", "--data-dir", folder, "--rules", preset):
            before = agent.prompt_tokens if turn else 0
            await agent.say(DESIGN, calls="list_orders")
            assert agent.read == before, preset
            before = agent.prompt_tokens
            await agent.give(table(start=turn))
            assert agent.read == before, preset
    assert not rig.refusals
    assert ["TOON" in form for form in results_in(agent.sent)] == [True, False, True, True, False]
    assert report(folder)["actual_usd"] == pytest.approx(rig.simulator.total_usd)


async def test_changes_of_effort_survive_kill_9_at_every_turn(rig):
    easy = {"name": "easy", "when": {"class": "lookup"}, "effort": "low"}
    rig.rules_file.write_text(rules("lossless", rules=[easy]))
    arguments = ("--port", "0", "--data-dir", str(rig.data_dir), "--rules", str(rig.rules_file))
    agent = Agent(rig, stream=True)
    for turn, said in enumerate([DESIGN, LOOKUP, DESIGN, LOOKUP, DESIGN]):
        async with child(rig, *arguments):
            before = agent.prompt_tokens if turn else 0
            await agent.say(said)
            assert agent.read == before
    inserted = [
        m["output_config"]["effort"] for m in agent.sent["messages"] if m["role"] == "system"
    ]
    assert (inserted, rig.refusals) == (["low", "medium", "low", "medium"], [])


async def test_it_starts_offline_on_loopback_and_says_what_it_spends(rig):
    async with child(rig, "--port", "0", "--upstream", rig.upstream + "/v1/") as process:
        assert rig.url.startswith("http://127.0.0.1:")
        answer = await Agent(rig).say(LOOKUP)
        output, log = await ended(process)
    assert answer.model == HAIKU
    assert f"ANTHROPIC_BASE_URL={rig.url}" in output and "balanced" in output
    assert "while you are idle" in output and "keepalive: {enabled: false}" in output
    [line] = log.splitlines()
    assert answer.headers["x-tokenthrift-id"] in line and f"{OPUS} -> {HAIKU}" in line
    assert HEADERS["x-api-key"] not in output + log


async def test_every_flag_is_also_an_environment_variable_and_the_flag_wins(rig):
    folder = rig.folder / "new" / "books"
    rig.rules_file.write_text(rules("lossless", cache={"keepalive": {"enabled": False}}))
    settings = {
        "TOKENTHRIFT_HOST": "127.0.0.1",
        "TOKENTHRIFT_PORT": "not a port",
        "TOKENTHRIFT_RULES": str(rig.rules_file),
        "TOKENTHRIFT_DATA_DIR": str(folder),
        "TOKENTHRIFT_CAPTURE": "1",
        "TOKENTHRIFT_LOG_FORMAT": "JSON",
    }
    async with child(rig, "--port", "0", **settings) as process:
        answer = await Agent(rig).say(LOOKUP)
        assert report(str(folder))["requests"] == 1
        output, log = await ended(process)
    assert answer.model == OPUS
    assert "Capture is on" in output and "idle" not in output
    assert json.loads(log)["call"]["id"] == answer.headers["x-tokenthrift-id"]
    assert any((folder / "captures").iterdir())


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Runs `serve` with arguments that must stop it, and returns what it says."""
    monkeypatch.setattr("proxy.server.logs.configure_logs", lambda log_format: None)

    def refusal(*arguments, **environment):
        usual = {"TOKENTHRIFT_UPSTREAM": "http://127.0.0.1:1", "TOKENTHRIFT_PORT": "0"}
        environment = usual | {"TOKENTHRIFT_DATA_DIR": str(tmp_path / "data")} | environment
        result = CliRunner().invoke(main, ["serve", *arguments], env=environment)
        assert result.exit_code in (1, 2) and isinstance(result.exception, SystemExit)
        return result.stderr

    return refusal


def test_bad_options_are_named(refusal):
    assert "--port" in refusal("--port", "70000")
    assert "TOKENTHRIFT_PORT" in refusal(TOKENTHRIFT_PORT="eighty")
    assert "balanced" in refusal("--rules", "balansed")
    for upstream in ("127.0.0.1:1", "ftp://127.0.0.1", "http://me:secret@127.0.0.1:1"):
        problem = refusal("--upstream", upstream)
        assert "--upstream" in problem and "secret" not in problem


def test_a_bad_rules_file_is_named_with_its_line_and_fix(refusal, tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("version: 1\nclases: {}\n")
    problem = refusal("--rules", str(path))
    assert f"{path}, line 2" in problem and "'classes'" in problem


def test_a_data_folder_that_cannot_be_used_is_named(refusal, tmp_path):
    (tmp_path / "file").write_text("")
    for folder in (tmp_path / "file", tmp_path / "file" / "inside"):
        problem = refusal("--data-dir", str(folder))
        assert str(folder) in problem and "listen" not in problem


def test_a_port_that_is_taken_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        problem = refusal("--port", str(port))
    assert f"127.0.0.1:{port}" in problem and "--port" in problem
