"""The variables that point a client at the gateway."""

from collections.abc import Mapping

from proxy.cli.launch.addresses import endpoint
from proxy.server.access.settings import ADMIN_TOKEN, PROVIDER_KEY

BASE_URL = "ANTHROPIC_BASE_URL"
HINT_HEADERS = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
TOOL_SEARCH = "ENABLE_TOOL_SEARCH"

_OPENAI_BASE_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_OPENAIS_OWN_KEYS = ("sk-proj-", "sk-svcacct-", "sk-admin-")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


def client_environment(given: Mapping[str, str], url: str, gateways: list[str]) -> dict[str, str]:
    """The client's environment, with `url` in place of any of `gateways`."""
    # The gateway's own secrets are not the agent's to read.
    environment = {name: given[name] for name in given.keys() - {PROVIDER_KEY, ADMIN_TOKEN}}
    environment[BASE_URL] = url
    for name, value in ((HINT_HEADERS, "1"), (TOOL_SEARCH, "true")):
        environment[name] = given.get(name) or value
    openai_urls = {endpoint(given[name]) for name in _OPENAI_BASE_URLS if given.get(name)}
    # Anthropic would be sent that key, and could only refuse it.
    is_for_openai = not openai_urls and given.get("OPENAI_API_KEY", "").startswith(
        _OPENAIS_OWN_KEYS
    )
    if openai_urls <= set(map(endpoint, gateways)) and not is_for_openai:
        environment |= dict.fromkeys(_OPENAI_BASE_URLS, f"{url}/v1")
    if any(given.get(name) or given.get(name.upper()) for name in _PROXIES):
        # A proxy would look for the gateway on its own loopback.
        for name in ("no_proxy", "NO_PROXY"):
            direct = given.get(name) or given.get(name.swapcase(), "")
            environment[name] = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
    return environment
