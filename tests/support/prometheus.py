"""A real Prometheus on loopback, with the shipped configuration sped up."""

import asyncio
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

from ruamel.yaml import YAML

from tests.support.outside import ROOT, program
from tests.support.team import ADMIN_TOKEN

CONFIGURATION = ROOT / "grafana" / "prometheus"
INTERVAL = 0.5
_EVALUATION = "1s"  # The rules cost far more than a scrape.
_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 90
FEWER_COLLECTIONS = {"GOGC": "400"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Prometheus:
    def __init__(self, port, has_rules):
        self.port = port
        self.has_rules = has_rules

    def instant(self, query, at):
        return self._ask("query", query=query, time=at)

    def over_time(self, query, start, end, step):
        return self._ask("query_range", query=query, start=start, end=end, step=step)

    async def until(self, query):
        """Waits for the query to return something, and returns the first value."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                if found := await asyncio.to_thread(self.instant, query, time.time()):
                    return float(found[0]["value"][1])
            except ConnectionError:
                pass
            await asyncio.sleep(_POLL_SECONDS)
        raise AssertionError(f"Prometheus never returned anything for {query}")

    async def caught_up(self):
        """Waits for a good scrape that began after now, and for the rules to have read it.

        Returns the time of that scrape. A later one may time out, which leaves gauges empty.
        """
        scraped_at = await self.until(f"timestamp(up) > {time.time()} and up == 1")
        if self.has_rules:
            recorded = "max(timestamp(tokenthrift:counter:{})) >= {}".format
            read_at = await self.until(recorded("snapshot", time.time()))
            await self.until(recorded("growth", read_at))
        return scraped_at

    def _ask(self, endpoint, **parameters):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            form = {"content-type": "application/x-www-form-urlencoded"}
            connection.request("POST", f"/api/v1/{endpoint}", urlencode(parameters), form)
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        if response.status == 503:
            raise ConnectionError("Prometheus is still starting")
        assert response.status == 200, (parameters, body)
        return json.loads(body)["data"]["result"]


@contextmanager
def scraping(folder, gateway_port, has_rules=True):
    folder.mkdir()
    yaml = YAML(typ="safe")
    settings = yaml.load(CONFIGURATION / "prometheus.yml")
    interval = f"{INTERVAL * 1000:.0f}ms"
    settings["global"] |= {"scrape_interval": interval, "evaluation_interval": _EVALUATION}
    rule_files = settings["rule_files"] if has_rules else []
    settings["rule_files"] = [str(CONFIGURATION / name) for name in rule_files]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{gateway_port}"]}]
    (folder / "token").write_text(ADMIN_TOKEN)
    settings["scrape_configs"][0]["authorization"]["credentials_file"] = str(folder / "token")
    yaml.dump(settings, folder / "prometheus.yml")
    port = free_port()
    command = [
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'series'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--log.level=warn",
    ]
    with subprocess.Popen(command, env=os.environ | FEWER_COLLECTIONS) as process:
        try:
            yield Prometheus(port, has_rules)
        finally:
            process.kill()
