import gc
import os
import signal
import sys

import pytest

# Without cached bytecode, every worker and every child process compiles its imports anew.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Imports make many objects and little garbage, and by default are walked again and again.
gc.set_threshold(50_000, 10, 10)

from hypothesis import HealthCheck, settings  # noqa: E402

pytest_plugins = ["tests.support.hangs"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers(config):
    cores = yield
    files = {argument.partition("::")[0] for argument in config.args}
    is_one_file = len(files) == 1 and files.pop().endswith(".py")
    if is_one_file or config.getoption("capture") == "no" or config.getoption("trace"):
        return 0
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return cores
    return cores + 1  # Some test is nearly always waiting for a timer or another process.


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left with one when the others are done."""
    items.sort(key=lambda item: not item.get_closest_marker("sandboxed"))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def children_can_be_interrupted():
    """A shell's background job ignores SIGINT. Children inherit that, but not a handler."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, frame: None)
