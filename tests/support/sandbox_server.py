"""The process that sandboxed tests are forked from, so that they share its imports.

It runs as root of a user namespace. For each line of JSON that it reads, it runs pytest in new
network, process and mount namespaces, and answers with the exit status.
"""

import ctypes
import gc
import json
import os
import sys
import traceback

import hypothesis  # noqa: F401
import pytest

import tests.support.gateway  # noqa: F401
from routing_rules.classifier.weights import shipped_weights
from serializers import tokens
from tests.support.sandbox import SKIPPED, bring_up_loopback

_NEW_MOUNTS, _NEW_PROCESSES, _NEW_NETWORK = 0x20000, 0x20000000, 0x40000000
_NO_SETUID_DEVICES_OR_PROGRAMS = ctypes.c_ulong(0b1110)


class _SkipReason:
    text = None

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            self.text = report.longrepr[2].removeprefix("Skipped: ")


def _system_call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _in_child(work, *arguments):
    """The exit status of a forked process that does the work."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        status = work(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _isolate(arguments, environment, output):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY), 1)
    os.dup2(1, 2)
    os.environ.update(environment)
    _system_call("unshare", _NEW_MOUNTS | _NEW_PROCESSES | _NEW_NETWORK)
    # Only a child enters the process namespace. When it ends, so does all that it started.
    return _in_child(_run_pytest, arguments)


def _run_pytest(arguments):
    _system_call("mount", b"proc", b"/proc", b"proc", _NO_SETUID_DEVICES_OR_PROGRAMS, None)
    bring_up_loopback()
    skip = _SkipReason()
    status = pytest.main(arguments, plugins=[skip])
    if skip.text and status == 0:
        print(skip.text)
        return SKIPPED
    return status


if __name__ == "__main__":
    tokens.load()
    shipped_weights()
    gc.freeze()
    for line in sys.stdin:
        print(_in_child(_isolate, *json.loads(line)), flush=True)
