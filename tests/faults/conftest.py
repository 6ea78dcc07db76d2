from contextlib import AsyncExitStack

import pytest

from proxy.limits import Timeouts
from tests.support.gateway import running


@pytest.fixture
async def start(tmp_path_factory):
    """Starts a rig, and stops it after the test. Other keywords are time-outs."""
    async with AsyncExitStack() as stack:

        async def start(rules="balanced", upstream_app=None, **timeouts):
            folder = tmp_path_factory.mktemp("rig")
            rig = await stack.enter_async_context(running(folder, rules, upstream_app))
            if timeouts:
                await rig.restart(rules, timeouts=Timeouts(**timeouts))
            return rig

        yield start
