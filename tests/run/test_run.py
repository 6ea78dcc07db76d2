"""`tokenthrift run` as a process of its own, around small Python programs."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from subprocess import PIPE

import psutil
import pytest
from aiohttp import web

from proxy.cli.launch.addresses import free_port, is_gateway
from proxy.simulator import Fault, Simulator, create_app
from tests.support.gateway import OPUS, listening, running, until

PRELUDE = f"""
import json, os, signal, sys, time, urllib.request

def ask(base="ANTHROPIC_BASE_URL", path="/v1/messages", key="sk-test-key", **more):
    question = {{"role": "user", "content": "Commit and push."}}
    more["system"] = "Answer in one line. " * 400
    body = {{"model": "{OPUS}", "max_tokens": 2000, "messages": [question], **more}}
    headers = {{"authorization": "Bearer " + key, "anthropic-version": "2023-06-01"}}
    request = urllib.request.Request(os.environ[base] + path, json.dumps(body).encode(), headers)
    return urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(request).read()

def pause():
    print("waiting", flush=True)
    sys.stdin.readline()
"""


@dataclass
class Ended:
    status: int
    output: str
    said: str

    @property
    def bill(self):
        figures = re.search(r"(\d+) requests? cost \$([\d.]+), against \$([\d.]+)", self.said)
        assert figures, self.said
        return tuple(map(float, figures.groups()))


class Run:
    def __init__(self, process):
        self.process = process

    async def paused(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), 120)
        assert line == b"waiting\n", await self.ended()
        return self

    async def ended(self):
        output, said = await asyncio.wait_for(self.process.communicate(b"\n"), 120)
        return Ended(self.process.returncode, output.decode(), said.decode())


class Shell:
    """Nothing of this machine's environment gets in, and the port is always the test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port("127.0.0.1")
        self.runs = []

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    async def start(self, script, *flags, command=None, **variables):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "proxy", "run", *flags, "--"),
            *(command or (sys.executable, "-c", PRELUDE + script)),
            env={
                **dict.fromkeys(("HOME", "TMPDIR"), str(self.folder)),
                "TOKENTHRIFT_PORT": str(self.port),
                "TOKENTHRIFT_DATA_DIR": str(self.folder / "data"),
                **variables,
            },
            cwd=self.folder,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
        self.runs.append(process)
        return Run(process)

    async def run(self, *arguments, **options):
        return await (await self.start(*arguments, **options)).ended()

    async def until_stopped(self):
        async with asyncio.timeout(30):
            while await is_gateway(self.url):  # noqa: ASYNC110
                await asyncio.sleep(0.05)


@pytest.fixture
async def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for process in shell.runs:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


@asynccontextmanager
async def provider():
    simulator = Simulator()
    async with listening(create_app(simulator)) as url:
        yield simulator, url


@pytest.fixture
async def rig(shell):
    """A gateway that is already running where `shell` looks."""
    async with running(shell.folder) as rig:
        shell.port = int(rig.url.rpartition(":")[2])
        yield rig


async def test_it_starts_a_gateway_shows_the_saving_and_stops_it(shell):
    (shell.folder / "proxy.py").write_text("raise SystemExit('a file of the project')")
    script = """
assert b"message_stop" in ask(stream=True)
ask("OPENAI_BASE_URL", "/chat/completions")
print(os.environ["CLAUDE_CODE_GATEWAY_HINT_HEADERS"], os.environ["ENABLE_TOOL_SEARCH"])
sys.exit(7)
"""
    async with provider() as (simulator, upstream):
        # A base URL left over from `serve` is not an upstream.
        left_over = f"http://localhost:{shell.port}/"
        ended = await shell.run(script, "--upstream", upstream, ANTHROPIC_BASE_URL=left_over)

    assert (ended.status, ended.output) == (7, "1 true\n")
    requests, actual, baseline = ended.bill
    assert (requests, actual) == (2, round(simulator.total_usd, 4))
    assert baseline > actual and "assume that the same work gets done" in ended.said
    assert "as the model that it asked for, and another model answered 2 requests" in ended.said
    assert len(ended.said.splitlines()) == 4
    assert (shell.folder / "data" / "run.log").read_text().count(f"{OPUS} -> ") == 2
    assert not await is_gateway(shell.url)


async def test_the_saving_is_this_runs_alone_with_its_keepalives(shell, rig):
    rig.clock.now += 60
    await rig.restart("version: 1\ncache: {ttl: client, keepalive: {policy: fixed, max_count: 1}}")
    shell.port = int(rig.url.rpartition(":")[2])
    script = 'ask(cache_control={"type": "ephemeral"}); pause()'
    run = await (await shell.start(script, "--upstream", rig.upstream)).paused()
    await rig.idle(600)
    own = list(rig.records)
    other = {"role": "user", "content": "Design the architecture of a queue. " * 900}
    await rig.post({"model": OPUS, "max_tokens": 100, "messages": [other]})
    ended = await run.ended()

    assert [record.kind for record in own] == ["request", "keepalive"]
    spent, baseline = (sum(getattr(r, f) for r in own) for f in ("actual_usd", "baseline_usd"))
    assert ended.bill == (1, round(spent, 4), round(baseline, 4))
    assert f"using the gateway at {rig.url}. It keeps its own settings" in ended.said
    assert await is_gateway(rig.url)


async def test_a_gateway_outlives_its_starter_while_another_run_needs_it(shell):
    async with provider() as (_, upstream):
        first = await (await shell.start("ask(); pause()", TOKENTHRIFT_UPSTREAM=upstream)).paused()
        script = "pause(); time.sleep(1); ask(); ask()"
        second = await (await shell.start(script, TOKENTHRIFT_UPSTREAM=upstream)).paused()
        assert (await first.ended()).bill[0] == 1
        ended = await second.ended()

    assert "using the gateway" in ended.said
    assert (ended.status, ended.bill[0]) == (0, 2)
    await shell.until_stopped()


async def test_a_gateway_that_dies_is_restarted_and_the_next_request_waits_for_it(shell):
    async with provider() as (simulator, upstream):
        run = await (await shell.start("ask(); pause(); ask()", "--upstream", upstream)).paused()
        children = psutil.Process(run.process.pid).children()
        daemon = next(child for child in children if "proxy.cli.launch.daemon" in child.cmdline())
        daemon.kill()
        await until(lambda: not daemon.is_running())
        ended = await run.ended()

    assert (ended.status, ended.bill[:2]) == (0, (2, round(simulator.total_usd, 4)))
    assert "the gateway died, and was restarted 1 time" in ended.said
    assert not await is_gateway(shell.url)


async def test_it_says_first_what_takes_claude_code_past_the_gateway(shell, rig):
    settings = shell.folder / ".claude" / "settings.json"
    settings.parent.mkdir()
    settings.write_text('{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}')
    script = "print('started', file=sys.stderr)"
    ended = await shell.run(script, "--upstream", rig.upstream, CLAUDE_CODE_USE_BEDROCK="1")

    before = ended.said.partition("started")[0]
    assert "CLAUDE_CODE_USE_BEDROCK sends Claude Code past the gateway" in before
    assert f"ANTHROPIC_BASE_URL in {settings} is http://127.0.0.1:1, which sends" in before


async def test_after_setup_claude_code_keeps_the_upstream_that_it_had(shell):
    claude = shell.folder / "claude"
    claude.write_text(f"#!{sys.executable}\n")
    claude.chmod(0o755)
    async with provider() as (_, url):
        setup = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "proxy", "setup", "claude", "--no-service", "--yes"),
            *("--port", str(shell.port)),
            env={"HOME": str(shell.folder), "ANTHROPIC_BASE_URL": url},
        )
        assert await setup.wait() == 0
        ended = await shell.run("", command=[str(claude)])

    assert f"gateway at {shell.url}, to {url}." in ended.said
    assert "leads to the same gateway" in ended.said


async def test_ctrl_c_is_the_commands_and_a_killed_run_leaves_no_gateway(shell):
    script = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("waiting", flush=True)
signal.sigwait([signal.SIGINT])
ask()
pause()
"""
    async with provider() as (simulator, upstream):
        run = await (await shell.start(script, "--upstream", upstream)).paused()
        os.killpg(run.process.pid, signal.SIGINT)
        await run.paused()
        assert [call.status for call in simulator.calls] == [200]

        os.killpg(run.process.pid, signal.SIGKILL)
        await shell.until_stopped()


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
async def test_a_signal_that_ends_the_command_is_in_the_status(shell, rig, send, number):
    script = "ask(); print('waiting', flush=True); time.sleep(100)"
    run = await (await shell.start(script, "--upstream", rig.upstream)).paused()
    send(run.process.pid, number)
    ended = await run.ended()

    assert (ended.status, ended.bill[0]) == (128 + number, 1)


async def test_a_custom_base_url_becomes_the_upstream_of_a_gateway_of_its_own(shell, rig):
    async with provider() as (company, url):
        ended = await shell.run("ask()", ANTHROPIC_BASE_URL=f"{url}/v1/")

    assert f"to {url} (your ANTHROPIC_BASE_URL)" in ended.said
    assert ended.bill[1] == round(company.total_usd, 4) > 0
    assert rig.records == []


async def test_a_base_url_that_is_a_gateway_is_used_as_it_is(shell, rig):
    shell.port = free_port("127.0.0.1")
    elsewhere = str(shell.folder / "elsewhere")
    ended = await shell.run("ask()", "--data-dir", elsewhere, ANTHROPIC_BASE_URL=rig.url)

    assert (ended.status, len(rig.records)) == (0, 1)
    assert "1 request, but the saving is unknown" in ended.said and "--data-dir" in ended.said


async def test_the_users_choices_stand(shell, rig):
    choices = {
        "ENABLE_TOOL_SEARCH": "false",
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "0",
        "OPENAI_API_BASE": "http://127.0.0.1:1/v1",
        "HTTP_PROXY": "http://127.0.0.1:1",
    }
    ended = await shell.run(
        "print(json.dumps(dict(os.environ)))",
        *("--upstream", rig.upstream),
        **choices,
        no_proxy="intranet",
        ANTHROPIC_BASE_URL="http://name:secret@127.0.0.1:1",
    )

    seen = json.loads(ended.output)
    assert choices.items() <= seen.items() and "OPENAI_BASE_URL" not in seen
    assert seen["NO_PROXY"] == seen["no_proxy"] == "intranet,127.0.0.1"
    assert "takes the place of ANTHROPIC_BASE_URL, http://127.0.0.1:1." in ended.said
    assert "no request came through" in ended.said


async def test_failures_reach_the_command_and_the_summary(shell, rig):
    rig.simulator.fail_next(Fault(cut_after=3))
    rig.simulator.fail_next(Fault(headers={"anthropic-ratelimit-unified-status": "allowed"}))
    script = """
assert b"event: error" in ask(stream=True)
ask(key="sk-ant-oat-test")
pause()
try:
    ask()
except urllib.error.HTTPError as error:
    print(error.code, json.load(error)["error"]["message"])
"""
    url = rig.url
    run = await (await shell.start(script, "--upstream", rig.upstream)).paused()
    await rig.stop()
    ended = await run.ended()

    assert ended.output.startswith(f"502 tokenthrift: the gateway at {url} does not answer")
    assert "1 incomplete call" in ended.said and ended.said.count("notional") == 1


async def test_what_stops_a_run_is_named_and_the_command_never_starts(shell):
    (shell.folder / "rules.yaml").write_text("version: 1\nobserv: true\n")
    (shell.folder / "notes.txt").write_text("")
    async with listening(web.Application()) as other:
        upstream = ("--upstream", other)
        taken = ("--upstream", shell.url, "--port", other.rpartition(":")[2])
        cases = [
            (("--upstream", shell.url), {}, 1, "is the gateway's own address"),
            ((*upstream, "--rules", "rules.yaml"), {}, 1, "rules.yaml, line 2"),
            (taken, {}, 1, "cannot listen on"),
            ((*upstream, "--data-dir", "notes.txt/data"), {}, 1, "another --data-dir"),
            ((), {"ANTHROPIC_BASE_URL": "127.0.0.1:1"}, 1, "ANTHROPIC_BASE_URL cannot be"),
            (upstream, {"command": ["no-such-agent"]}, 127, "no-such-agent: command not found"),
            (upstream, {"command": ["./notes.txt"]}, 126, "not a program"),
        ]
        for flags, options, status, problem in cases:
            ended = await shell.run("print('started')", *flags, **options)
            assert (ended.status, ended.output) == (status, ""), ended.said
            assert problem in ended.said and "Traceback" not in ended.said


async def test_the_gateways_secrets_are_kept_from_the_command(shell, rig):
    secrets = {"TOKENTHRIFT_PROVIDER_KEY": "sk-held-key", "TOKENTHRIFT_ADMIN_TOKEN": "a" * 32}
    ended = await shell.run("print(json.dumps(dict(os.environ)))", **secrets)
    assert not secrets.keys() & json.loads(ended.output).keys()
