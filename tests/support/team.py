"""A gateway that holds the provider key, on either database, and its operator's commands."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.server.access.settings import Access
from routing_rules.providers import Secret
from tests.support.gateway import Rig, running
from tests.support.simulated_api import ADAPTIVE

PROVIDER_KEY = "sk-ant-provider-4c1d9e0b77"
ADMIN_TOKEN = "admin-token-58b2f0c3a9"
ADMIN = {"authorization": f"Bearer {ADMIN_TOKEN}"}
HELD = Access(provider_key=Secret(env="HELD_KEY"), admin_token=Secret(env="HELD_TOKEN"))
PASSING = Access()
HELLO = {
    "model": "claude-opus-5-6",
    "max_tokens": 1000,
    "thinking": ADAPTIVE,
    "messages": [{"role": "user", "content": "Hello"}],
}


class Team:
    def __init__(self, rig, stack, rules, **settings):
        self.rig, self._stack, self._rules, self._settings = rig, stack, rules, settings

    async def restart(self, rules=None):
        self._rules = rules or self._rules
        await self.rig.restart(self._rules, **self._settings)

    async def another_node(self):
        """It has nothing in common with the first but the database and upstream."""
        rig = self.rig
        node = Rig(rig.folder, rig.clock, rig.simulator, rig.upstream, rig.session)
        node.records = rig.records
        await node.restart(rig.server.rules().name, **self._settings)
        self._stack.push_async_callback(node.stop)
        return node

    async def cli(self, *arguments, status=0):
        place = ["--data-dir", str(self.rig.data_dir)]
        if database := self._settings["database"]:
            place += ["--database", database]
        result = await asyncio.to_thread(CliRunner().invoke, main, [*arguments, *place])
        assert result.exit_code == status, (result.output, result.exception)
        return result.stderr if status else result.stdout

    async def json(self, *arguments):
        return json.loads(await self.cli(*arguments, "--json"))

    async def key(self, name, *options):
        """The headers of a client that has a new key."""
        secret = (await self.cli("keys", "create", name, *options)).strip()
        await self.rig.server.protection.keyring.refresh()
        return {"x-api-key": secret}


@pytest.fixture
async def start_team(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HELD_KEY", PROVIDER_KEY)
    monkeypatch.setenv("HELD_TOKEN", ADMIN_TOKEN)
    async with AsyncExitStack() as stack:

        async def start(rules="lossless", database="", access=HELD, capture=False, **options):
            folder = tmp_path_factory.mktemp("team")
            rig = await stack.enter_async_context(running(folder, "observe", **options))
            team = Team(rig, stack, rules, database=database, access=access, capture=capture)
            await team.restart()
            return team

        yield start


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.getfixturevalue("database_url") if request.param == "postgresql" else ""
