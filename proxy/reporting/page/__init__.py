"""The built-in page: what was spent and saved, and what to change next."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.http import Clock
from proxy.reporting.page.state import GatewayState

_ASSETS = {"page.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache, private",
}


def add_routes(
    app: web.Application,
    data_dir: Path,
    clock: Clock,
    database_url: str = "",
    state: Callable[[], GatewayState] = GatewayState,
) -> None:
    """Serve the page at `/`, and its files under `/page/`."""
    # One thread of its own: however many tabs are open, they queue here and not before requests.
    reader = ThreadPoolExecutor(1, thread_name_prefix="page")

    async def page(request: web.Request) -> web.Response:
        origin, now, gateway = _origin(request), clock(), state()

        def render() -> tuple[int, str]:
            # Jinja and rich add to start-up and to memory, and many never open the page.
            from proxy.reporting.page.views import answer

            return answer(data_dir, request.query, origin, now, database_url, gateway)

        status, html = await asyncio.get_running_loop().run_in_executor(reader, render)
        return web.Response(status=status, text=html, content_type="text/html", headers=_HEADERS)

    async def close(_: web.Application) -> None:
        await asyncio.to_thread(reader.shutdown, cancel_futures=True)

    app.router.add_get("/", page)
    for name, content_type in _ASSETS.items():
        app.router.add_get(f"/page/{name}", _asset(name, content_type))
    app.on_cleanup.append(close)


def _origin(request: web.Request) -> str:
    """The address that the reader used. It is only shown, so a proxy's word for it will do."""
    forwarded = request.forwarded[0] if request.forwarded else {}

    def told(name: str) -> str:
        nearest_the_reader = request.headers.get(f"x-forwarded-{name}", "").partition(",")[0]
        return forwarded.get(name) or nearest_the_reader.strip()

    scheme = "https" if told("proto").lower() == "https" else request.scheme
    return f"{scheme}://{told('host') or request.host}{told('prefix').rstrip('/')}"


def _asset(name: str, content_type: str) -> Handler:
    text = (files("proxy.reporting.page") / "static" / name).read_text(encoding="utf-8")

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    return send
