"""Things that a fresh machine may lack. A test skips without them, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    if os.environ.get("TOKENTHRIFT_TESTS_NO_SKIP"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        missing(f"needs the evaluation data in ../shared/data/{name}")
    return path


def program(name):
    """A program from .ci/tools/bin, where .ci/run installs its own copies, or else from PATH."""
    tools = ROOT / ".ci" / "tools" / "bin"
    found = shutil.which(name, path=tools) or shutil.which(name)
    if not found:
        missing(f"needs the program `{name}`")
    return found
