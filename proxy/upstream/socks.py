"""Connecting through a SOCKS proxy."""

import asyncio
from typing import Any

import aiohttp
import aiohttp_socks
from yarl import URL

FAILURES: tuple[type[Exception], ...] = (
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
    aiohttp_socks.ProxyError,
    asyncio.IncompleteReadError,
)


def connector(proxy: URL, **options: Any) -> aiohttp.TCPConnector:
    is_fourth = proxy.scheme.startswith("socks4")
    made: aiohttp.TCPConnector = aiohttp_socks.ProxyConnector(
        proxy.host or "",
        proxy.port or 0,
        aiohttp_socks.ProxyType.SOCKS4 if is_fourth else aiohttp_socks.ProxyType.SOCKS5,
        proxy.user,
        proxy.password,
        rdns=proxy.scheme in ("socks4a", "socks5h"),
        **options,
    )
    return made
