"""Telling a request that a web page made from one that an agent or a person made."""

import ipaddress
from collections.abc import Collection, Mapping
from functools import lru_cache

# Nobody outside the machine can give these names an address.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")
_WEB_ORIGINS = ("http:", "https:", "null")


def host_name(host: str) -> str:
    """A Host header without its port."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


def is_own_host(host: str, allowed: Collection[str]) -> bool:
    """Whether a Host header names this gateway. A DNS-rebinding page sends its own name."""
    name = host_name(host)
    return not name or name in allowed or _cannot_be_rebound(name)


def is_from_a_page(headers: Mapping[str, str]) -> bool:
    """Whether a web page made the request. Desktop apps' origins have other schemes."""
    if (origin := headers.get("origin")) is not None:
        return origin.lower().startswith(_WEB_ORIGINS)
    return headers.get("sec-fetch-site", "none") != "none"


def is_from_another_site(method: str, headers: Mapping[str, str]) -> bool:
    """Whether another site made the request, other than by a link to the built-in page."""
    if not is_from_a_page(headers) or headers.get("sec-fetch-site") == "same-origin":
        return False
    if (origin := headers.get("origin")) is not None:
        return origin.lower().partition("://")[2] != headers.get("host", "-").lower()
    return not (method == "GET" and headers.get("sec-fetch-dest") == "document")


@lru_cache(maxsize=64)
def _cannot_be_rebound(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name in _LOCAL_NAMES or name.endswith(".localhost")
    return True
