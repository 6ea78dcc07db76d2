"""A gateway on the simulator with no sockets between them, for tests that send many requests."""

import json
from contextlib import aclosing, asynccontextmanager

from proxy.gateway import Gateway
from proxy.http import Headers, Request
from proxy.simulator import Simulator
from proxy.storage.store import memory_store
from routing_rules.loader import load_rules
from tests.support.gateway import HEADERS, Answer, Clock


class InProcess:
    """As much of a `Rig` as an `Agent` needs. With no gateway, requests go straight upstream."""

    def __init__(self, simulator=Simulator, **options):
        self.clock = Clock()
        self.simulator = simulator(self.clock, **options)
        self.gateway, self.records = None, []

    async def post(self, body, headers=None, direct=False):
        headers = Headers(HEADERS | (headers or {}))
        request = Request("POST", "/v1/messages", headers, json.dumps(body).encode())
        response = await (self.gateway or self.simulator).send(request)
        return Answer(response.status, response.headers, await response.read())

    async def idle(self, seconds):
        end, gateway = self.clock.now + seconds, self.gateway
        while gateway and (due := gateway.next_keepalive_at()) is not None and due <= end:
            self.clock.now = max(self.clock.now, due)
            await gateway.send_due_keepalives()
        self.clock.now = end

    @property
    def keepalives(self):
        return [record for record in self.records if record.kind == "keepalive"]


@asynccontextmanager
async def in_process(rules="balanced", **options):
    rig, ruleset = InProcess(**options), load_rules(rules)
    async with aclosing(memory_store()) as store:
        rig.gateway = Gateway(
            rig.simulator, store, lambda: ruleset, rig.clock, rig.records.append, shadow_calls=True
        )
        async with aclosing(rig.gateway):
            yield rig


async def beside_direct(traffic, rules="balanced", **options):
    """Plays `traffic(rig)` twice. Returns the gateway's rig, and its bill over the direct one."""
    direct = InProcess(**options)
    await traffic(direct)
    async with in_process(rules, **options) as rig:
        await traffic(rig)
        await rig.idle(10**6)
    return rig, rig.simulator.total_usd / direct.simulator.total_usd
