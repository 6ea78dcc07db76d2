"""Choosing the gateway that Claude Code is to use, and how it is started."""

import asyncio
import os
import sys
import time
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import click

from proxy.cli.commands.options import DEFAULT_HOST, checked_upstream
from proxy.cli.launch.addresses import endpoint, free_port, is_gateway, shown, url_of
from proxy.cli.setup import SetupError
from proxy.statusline import BASE_URL
from proxy.upstream import DEFAULT_UPSTREAM
from proxy.upstream.certificates import PATH_VARIABLES
from routing_rules.loader import load_rules

NETWORK_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", *PATH_VARIABLES)

_START_SECONDS = 10
_POLL_SECONDS = 0.1


class Gateway(NamedTuple):
    url: str
    flags: dict[str, str]
    """Those of `serve`. A gateway that somebody else runs has none."""
    note: str = ""

    @property
    def arguments(self) -> list[str]:
        return ["serve", *chain.from_iterable(self.flags.items())]


def program() -> list[str]:
    """This program, as a service or Claude Code can start it with no PATH."""
    script = Path(sys.argv[0]).absolute()
    if script.stem == "tokenthrift":
        return [str(script)]
    return [sys.executable, "-P", "-m", "proxy"]


def choose_gateway(
    defaults: Mapping[str, str], earlier: Mapping[str, str], given: Mapping[str, str], base_url: str
) -> Gateway:
    """From the flags of `serve`, and the base URL that Claude Code has now, if any."""
    flags, note = {**defaults, **earlier, **given}, ""
    url = url_of(DEFAULT_HOST, int(flags["--port"]))
    own = [url_of(DEFAULT_HOST, int(each["--port"])) for each in (flags, earlier) if each]
    if base_url and endpoint(base_url) not in map(endpoint, [*own, DEFAULT_UPSTREAM]):
        if "--upstream" in given:
            note = f"The upstream that you gave takes the place of {shown(base_url)}."
        elif asyncio.run(is_gateway(upstream := _as_upstream(base_url))):
            if "--port" not in given:
                return Gateway(upstream, {}, f"{upstream} is a gateway already, so it is used.")
            note = f"The port that you gave takes the place of the gateway at {upstream}."
        else:
            flags["--upstream"] = upstream
            note = f"Your {BASE_URL}, {upstream}, becomes the gateway's upstream."
    _check_address(url, flags)
    if load_rules(flags["--rules"]).files:
        flags["--rules"] = str(Path(flags["--rules"]).expanduser().absolute())
    return Gateway(url, flags, note)


def network_variables(settings_env: Mapping[str, object]) -> dict[str, str]:
    """What Claude Code reaches the provider with, and a service would not inherit."""
    variables = os.environ | dict(settings_env)
    return {
        name: str(variables[name])
        for name in sorted(variables)
        if name.upper() in NETWORK_VARIABLES and variables[name]
    }


def comes_up(url: str) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while not asyncio.run(is_gateway(url)):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _as_upstream(base_url: str) -> str:
    try:
        return checked_upstream(base_url)
    except click.BadParameter as error:
        raise SetupError(
            f"your {BASE_URL}, {shown(base_url)}, cannot be the gateway's upstream."
            f" Fix: with --upstream, {error.message}"
        ) from None


def _check_address(url: str, flags: Mapping[str, str]) -> None:
    if endpoint(flags["--upstream"]) == endpoint(url):
        raise SetupError(
            f"the upstream, {flags['--upstream']}, is the gateway's own address."
            " Fix: use another --port, or give --upstream the provider's URL"
        )
    port = int(flags["--port"])
    if free_port(DEFAULT_HOST, port) != port and not asyncio.run(is_gateway(url)):
        raise SetupError(
            f"port {port} is not free, and no gateway answers there. Fix: use another --port"
        )
