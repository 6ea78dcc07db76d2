"""Gateway URLs, free ports, and probing for a running gateway."""

import socket
from urllib.parse import urlsplit

import aiohttp

_PROBE_SECONDS = 5
_REACHED_AT = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "::")


def url_of(host: str, port: int) -> str:
    """The URL at which a local client reaches a server that listens on this address."""
    host = _REACHED_AT.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def endpoint(url: str) -> tuple[str, int]:
    """A URL's host and port, with every local host as `localhost`. Empty if it is no URL."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return "", 0
    return "localhost" if host in _THIS_MACHINE else host, port


def shown(url: str) -> str:
    """A URL without the parts that could hold a secret."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return "a value that is not a URL"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def free_port(host: str, preferred: int = 0) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, preferred), family=family) as server:
            port: int = server.getsockname()[1]
            return port
    except OSError:
        if not preferred:
            raise
        return free_port(host)


async def is_gateway(url: str) -> bool:
    timeout = aiohttp.ClientTimeout(total=_PROBE_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.get(f"{url}/healthz", allow_redirects=False) as reply,
        ):
            health = await reply.json()
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return False
    return isinstance(health, dict) and health.get("service") == "tokenthrift"
