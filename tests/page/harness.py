"""The page over a ledger that the test writes, and a reader for its HTML."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from html.parser import HTMLParser

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

from proxy.reporting.page import add_routes
from proxy.storage.store import SqlStore, open_store
from tests.support.gateway import listening
from tests.support.ledger import NOON

NOW = NOON + 1800
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
IN_BROWSER = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group("browser")]


async def shows(tab, selector, text):
    """Lets the page poll until the text is there."""
    for _ in range(200):
        await tab.clock.fast_forward(30_000 - 1)
        await tab.wait_for_timeout(50)
        if text in " ".join(await tab.locator(selector).all_text_contents()):
            return
    await expect(tab.locator(selector)).to_contain_text(text)


class Page(HTMLParser):
    """`figures` are the unrounded values by name, and `shown` the same as they read."""

    def __init__(self, html, status=200):
        super().__init__()
        self.html, self.status = html, status
        self.figures, self.shown, self.ids = {}, {}, []
        self._words, self._figure = [], None
        self.feed(html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if "id" in attributes:
            self.ids.append(attributes["id"])
        if tag in ("td", "dd", "dt", "h3"):
            self._words.append(" ")
        if name := attributes.get("data-figure"):
            self.figures[name], self._figure = float(attributes["value"]), name

    def handle_data(self, data):
        self._words.append(data)
        if self._figure:
            self.shown[self._figure], self._figure = data, None

    def named(self, prefix):
        return [name.removeprefix(prefix) for name in self.ids if name.startswith(prefix)]


@dataclass
class Site:
    url: str
    store: SqlStore
    session: aiohttp.ClientSession

    async def book(self, *records):
        await self.store.commit(records, {}, NOW)

    async def page(self, **query):
        async with self.session.get(self.url, params=query) as response:
            return Page(await response.text(), response.status)


@asynccontextmanager
async def ledger_page(folder):
    store = open_store(folder)
    app = web.Application()
    add_routes(app, folder, lambda: NOW)
    try:
        async with listening(app) as url, aiohttp.ClientSession() as session:
            yield Site(url, store, session)
    finally:
        await store.aclose()
