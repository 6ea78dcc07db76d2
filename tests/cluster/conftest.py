from contextlib import AsyncExitStack

import pytest

from tests.support.gateway import Rig, running
from tests.support.postgres import database_url, postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue("database_url") if request.param == "postgresql" else ""


@pytest.fixture
async def start(tmp_path_factory):
    """Starts gateways that share a simulator, a clock and a ledger. Each has its own memory."""
    async with AsyncExitStack() as stack:

        async def start(url, rules="balanced", count=2):
            first = await stack.enter_async_context(running(tmp_path_factory.mktemp("node")))
            nodes = [first]
            for _ in range(count - 1):
                folder = tmp_path_factory.mktemp("node") if url else first.folder
                nodes.append(
                    Rig(folder, first.clock, first.simulator, first.upstream, first.session)
                )
                nodes[-1].records = first.records
                stack.push_async_callback(nodes[-1].stop)
            for node in nodes:
                await node.restart(rules, database=url)
            return nodes

        yield start
