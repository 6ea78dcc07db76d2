"""A plugin that makes a test which runs out of time say where each thread and task stands.

pytest-timeout alone prints to a terminal that parallel workers do not have, and knows no tasks.
"""

import asyncio
import faulthandler
import os
import signal
import sys
import threading
import traceback

import pytest
from pytest_timeout import is_debugging

_GRACE = 1.1
_STDERR = pytest.StashKey[int]()
_SETTINGS = pytest.StashKey()


def pytest_configure(config):
    # Capturing will redirect the original, and what it holds is lost if the process is ended.
    config.stash[_STDERR] = stderr = os.dup(2)
    config.add_cleanup(lambda: os.close(stderr))


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    is_set = yield
    item.stash[_SETTINGS] = settings
    if is_debugging():
        return is_set
    # For a test that the failure does not end: a task swallowed it, or it is stuck in C.
    stderr = item.config.stash[_STDERR]
    faulthandler.dump_traceback_later(settings.timeout * _GRACE + 1, file=stderr, exit=True)
    if settings.method == "signal":
        fail = signal.getsignal(signal.SIGALRM)

        def report_and_fail(number, frame):
            __tracebackhide__ = True
            print(*_threads(), *_tasks(), sep="\n", file=sys.stderr)
            fail(number, frame)

        signal.signal(signal.SIGALRM, report_and_fail)
    return is_set


@pytest.hookimpl(wrapper=True)
def pytest_timeout_cancel_timer():
    faulthandler.cancel_dump_traceback_later()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_exception_interact(node):
    """A failure stops the timers, for a debugger's sake, but the teardown can still hang."""
    result = yield
    settings = node.stash.get(_SETTINGS, None)
    if settings and not settings.func_only:
        node.config.hook.pytest_timeout_set_timer(item=node, settings=settings)
    return result


def _threads():
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        yield f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"


def _tasks():
    try:
        tasks = asyncio.all_tasks()
    except RuntimeError:  # No loop is running.
        return
    for task in tasks:
        stack = traceback.StackSummary.extract(_awaiting(task.get_coro()))
        yield f"Task {task.get_name()}:\n{''.join(stack.format())}"


def _awaiting(coroutine):
    """Each frame down to the innermost await. `Task.print_stack` gives only the outermost."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
