"""Running the user's command: pointing it at the gateway, and passing signals on to it."""

import asyncio
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence

from proxy.cli.launch.addresses import endpoint
from proxy.server.access.settings import ADMIN_TOKEN, PROVIDER_KEY
from proxy.statusline import BASE_URL as BASE_URL

HINT_HEADERS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
TOOL_SEARCH = "ENABLE_TOOL_SEARCH"
CLAUDE_CODE_DEFAULTS = {HINT_HEADERS: "1", TOOL_SEARCH: "true"}
INSIDE_RUN = "TOKENTHRIFT_INSIDE_RUN"
"""Tells `setup` that the base URL ends with this run."""

_OPENAI_BASE_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_OPENAIS_OWN_KEYS = ("sk-proj-", "sk-svcacct-", "sk-admin-")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")

_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP")


def client_environment(given: Mapping[str, str], url: str, gateways: list[str]) -> dict[str, str]:
    """The client's environment, with `url` in place of any of `gateways`."""
    # The gateway's own secrets are not the agent's to read.
    environment = {name: given[name] for name in given.keys() - {PROVIDER_KEY, ADMIN_TOKEN}}
    environment |= {BASE_URL: url, INSIDE_RUN: "1"}
    for name, value in CLAUDE_CODE_DEFAULTS.items():
        environment[name] = given.get(name) or value
    openai_urls = {endpoint(given[name]) for name in _OPENAI_BASE_URLS if given.get(name)}
    # Anthropic would be sent that key, and could only refuse it.
    has_openai_key = given.get("OPENAI_API_KEY", "").startswith(_OPENAIS_OWN_KEYS)
    is_for_openai = has_openai_key and not openai_urls
    if openai_urls <= set(map(endpoint, gateways)) and not is_for_openai:
        environment |= dict.fromkeys(_OPENAI_BASE_URLS, f"{url}/v1")
    if any(given.get(name) or given.get(name.upper()) for name in _PROXIES):
        # A proxy would look for the gateway on its own loopback.
        for name in ("no_proxy", "NO_PROXY"):
            direct = given.get(name) or given.get(name.swapcase(), "")
            environment[name] = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
    return environment


async def run_child(program: str, command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Runs the command, and returns its exit status as a shell gives it."""
    # From here on, none of these signals ends this process.
    started: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int) -> None:
        if started:
            started[0].send_signal(number)
        else:
            early.append(number)

    # The terminal sends these to the child too. Were they ignored, the child would inherit that.
    _handle(_FROM_THE_TERMINAL, lambda number: None)
    _handle(_PASSED_ON, pass_on)
    # Descriptors that the shell opened, as for `<(...)`, are the child's.
    started.append(
        subprocess.Popen(command, executable=program, env=environment, close_fds=False)  # noqa: ASYNC220
    )
    for number in early:
        pass_on(number)
    status = await asyncio.to_thread(started[0].wait)
    return status if status >= 0 else 128 - status


def _handle(names: Sequence[str], handler: Callable[[int], None]) -> None:
    for name in names:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, lambda received, _frame: handler(received))
