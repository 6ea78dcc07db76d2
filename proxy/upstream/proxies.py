"""Which proxy serves a URL, from the variables that curl and Claude Code read."""

import re
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from proxy.http import NetworkSettingError

SOCKS = ("socks4", "socks4a", "socks5", "socks5h")

_SOCKS_PORT = 1080
# Claude Code sends HTTPS through `HTTP_PROXY` if there is no other.
_KINDS = {"https": ("https", "all", "http"), "http": ("http", "all")}
# A proxy would reach its own machine by these names, and its own cloud credentials.
_NEVER_PROXIED = ("localhost", "127.0.0.1", "::1", "169.254.0.0/16", "metadata.google.internal")
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)")


def proxy_for(url: URL) -> URL | None:
    """The proxy for this URL, or None to connect directly."""
    is_direct = any(_covers(entry, url) for entry in direct_hosts())
    # The second also knows the exceptions in macOS's and Windows's own settings.
    return None if is_direct or proxy_bypass(url.host or "") else proxy_of(url.scheme)


def proxy_of(scheme: str) -> URL | None:
    """The proxy for a scheme, whatever `NO_PROXY` says."""
    proxies = getproxies()
    kind = next((kind for kind in _KINDS.get(scheme, ()) if proxies.get(kind, "").strip()), None)
    if kind is None:
        return None
    written = proxies[kind].strip()
    with suppress(ValueError):
        proxy = URL(written if "://" in written else f"http://{written}")
        if proxy.scheme == "socks":  # As curl reads it.
            proxy = proxy.with_scheme("socks4")
        if proxy.host and proxy.scheme in ("http", "https", *SOCKS):
            return proxy.with_port(proxy.port or _SOCKS_PORT)
    if kind != scheme:
        return None
    # The value may hold a password, so it is not quoted.
    raise NetworkSettingError(
        f"{kind.upper()}_PROXY is not the address of an HTTP, HTTPS or SOCKS proxy. Fix: write it"
        " as http://HOST:PORT, or as http://USER:PASSWORD@HOST:PORT with the login percent-encoded"
    )


def is_required(scheme: str) -> bool:
    """Whether the scheme's own variable names its proxy.

    curl ignores `HTTP_PROXY` for HTTPS and Claude Code ignores `ALL_PROXY`, so a network can
    work although those proxies do not.
    """
    return bool(getproxies().get(scheme, "").strip())


def direct_hosts() -> list[str]:
    """The hosts, domains and networks that no proxy serves."""
    listed = getproxies().get("no", "").lower().replace(",", " ").split()
    return [*_NEVER_PROXIED, *(entry.removeprefix("*.") for entry in listed)]


def _covers(entry: str, url: URL) -> bool:
    if with_port := _WITH_PORT.fullmatch(entry):
        return with_port[2] == str(url.port) and _covers(with_port[1], url)
    name, host = entry.strip("[]."), (url.host or "").rstrip(".")
    try:
        return ip_address(host) in ip_network(name, strict=False)
    except ValueError:
        return name in ("*", host) or host.endswith(f".{name}")
