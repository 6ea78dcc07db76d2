from contextlib import AsyncExitStack

import pytest

from tests.support.gateway import running
from tests.support.team import start_team  # noqa: F401


@pytest.fixture
async def start(tmp_path_factory):
    """Starts a rig with the given rules, and stops it after the test."""
    async with AsyncExitStack() as stack:

        async def start(rules="balanced", **options):
            folder = tmp_path_factory.mktemp("rig")
            return await stack.enter_async_context(running(folder, rules, **options))

        yield start


@pytest.fixture
async def rig(start):
    return await start("balanced")


@pytest.fixture
async def lossless(start):
    return await start("lossless")
