"""Runs a test that drives a real agent where the agent can reach nothing but loopback.

    @sandboxed
    async def test_task(tmp_path):
        ...  # start the simulator and the gateway as usual
        agent = Agent("codex", tmp_path, GW_KEY=DUMMY_KEY)
        output = await agent.run("exec", "a task")

`sandboxed` runs the test again in a pytest of its own, inside new network and process namespaces.
Its fixtures and servers live in there too, and nothing that it starts outlives it.
"""

import asyncio
import atexit
import fcntl
import functools
import inspect
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.outside import ROOT, missing, program

DUMMY_KEY = "dummy-key"
SKIPPED = 77

_INSIDE = "TOKENTHRIFT_TESTS_IN_SANDBOX"
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_TEST_SECONDS = 900
_QUIET = {
    "DO_NOT_TRACK": "1",
    "NO_COLOR": "1",
    "TERM": "dumb",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "AIDER_ANALYTICS_DISABLE": "true",
    "AIDER_CHECK_UPDATE": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
}
# Claude Code and opencode run on Bun, whose garbage collector need not hurry in a run this short.
_FEWER_COLLECTIONS = {
    "BUN_JSC_numberOfGCMarkers": "1",
    "BUN_JSC_useConcurrentGC": "0",
    "BUN_JSC_smallHeapSize": str(2**28),
    "BUN_JSC_largeHeapSize": str(2**28),
}


def sandboxed(test):
    """Goes above any `parametrize`."""
    if os.environ.get(_INSIDE):
        return test

    def launch(request, tmp_path, **_parameters):
        seconds = request.config.getoption("timeout")
        limit = [] if seconds is None else [f"--timeout={seconds}"]
        _run_inside(f"{request.path}::{request.node.name}", tmp_path, *limit)

    # The inner pytest keeps the time, since only it can say where a test hangs.
    own_marks = [pytest.mark.sandboxed.mark, pytest.mark.timeout(0).mark]
    launch.pytestmark = [*own_marks, *getattr(test, "pytestmark", ())]
    launch.__doc__ = test.__doc__
    names = {"request", "tmp_path"}
    for mark in launch.pytestmark:
        if mark.name == "parametrize":
            given = mark.args[0]
            names.update(given.replace(" ", "").split(",") if isinstance(given, str) else given)
    launch.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in sorted(names)]
    )
    return launch


class Agent:
    """A real client with an empty environment, a scratch home and a git repository to work in."""

    def __init__(self, name, folder, **environment):
        if not os.environ.get(_INSIDE) or not _only_loopback():
            raise RuntimeError("real clients run only in a test marked @sandboxed")
        self.program = program(name)
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        helpers = [Path(found).parent for found in map(shutil.which, ("node", "git")) if found]
        self.environment = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([*map(str, helpers), "/usr/bin", "/bin"]),
            "LANG": "C.UTF-8",
            **_QUIET,
            **_FEWER_COLLECTIONS,
            **environment,
        }
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        git = [program("git"), "init", "--quiet"]
        subprocess.run(git, cwd=self.project, env=self.environment, check=True, capture_output=True)

    async def run(self, *arguments, status=0, seconds=180):
        """What it wrote to standard output. Fails the test on any other exit status."""
        process = await asyncio.create_subprocess_exec(
            self.program,
            *arguments,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        streams = await asyncio.wait_for(process.communicate(), seconds)
        output, errors = (stream.decode(errors="replace") for stream in streams)
        assert process.returncode == status, f"exit {process.returncode}\n{output}\n{errors}"
        return output


def _run_inside(test_id, folder, *options):
    if problem := _namespace_problem():
        missing(f"needs a loopback-only network namespace: {problem}")
    kept = ("PATH", "TOKENTHRIFT_TESTS_NO_SKIP")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    options += ("-q", "-n0", "-p", "no:cacheprovider", f"--basetemp={folder / 'sandbox'}")
    options += ("-Wignore::pytest.PytestAssertRewriteWarning",)  # The server imported hypothesis.
    (output := folder / "sandbox.log").touch()
    status = _ask_server([*options, test_id], {**environment, "HOME": str(folder)}, str(output))
    said = output.read_text(errors="replace")
    if status == SKIPPED:
        missing(said.splitlines()[-1])
    if status != 0:
        pytest.fail(said, pytrace=False)


def _ask_server(*request):
    server = _server()
    try:
        print(json.dumps(request), file=server.stdin, flush=True)
        assert select.select([server.stdout], [], [], _TEST_SECONDS)[0], "the sandbox timed out"
        status = server.stdout.readline()
        assert status, "the sandbox's server ended"
    except BaseException:
        server.kill()
        _server.cache_clear()
        raise
    return int(status)


@functools.cache
def _server():
    server = subprocess.Popen(
        [*_UNSHARE, sys.executable, "-m", "tests.support.sandbox_server"],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8", _INSIDE: "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)  # It ends with its input.
    return server


@functools.cache
def _namespace_problem():
    if not shutil.which("unshare"):
        return "there is no `unshare`"
    result = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return (result.stderr.strip() or "`unshare` failed") if result.returncode else None


def _only_loopback():
    """Kernels can put idle tunnel devices in every namespace, so this goes by what is up."""
    up = [name for _, name in socket.if_nameindex() if _flags(name) & _UP]
    return up == ["lo"]


_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_INTERFACE_REQUEST = struct.Struct("16sH22x")


def _flags(interface, command=_GET_FLAGS, flags=0):
    with socket.socket() as handle:
        request = _INTERFACE_REQUEST.pack(interface.encode(), flags)
        return _INTERFACE_REQUEST.unpack(fcntl.ioctl(handle, command, request))[1]


def bring_up_loopback():
    _flags("lo", _SET_FLAGS, _flags("lo") | _UP)
