"""Checks of the gateway's installation. They spend nothing, send no key and write nothing."""

import asyncio
import datetime
import os
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path

from proxy.cli.doctor import Finding
from proxy.cli.launch.addresses import endpoint, is_gateway
from proxy.http import Headers, Request, TransportError
from proxy.storage import sqlite
from proxy.storage.base import StorageError
from proxy.storage.opening import open_books
from proxy.upstream import DEFAULT_UPSTREAM
from proxy.upstream.relay import HttpUpstream
from routing_rules.catalogue import Catalogue
from routing_rules.loader import RuleSet
from serializers import tokens

_PRICES_STALE_AFTER_DAYS = 90
_UPSTREAM_SECONDS = 10
_NAME_THE_PROVIDER = "give --upstream the provider's base URL"


def check_rules(ruleset: RuleSet) -> Iterator[Finding]:
    yield Finding("ok", f"{ruleset.name}, revision {ruleset.revision}")
    for warning in ruleset.warnings:
        yield Finding("warning", warning)


def check_prices(catalogue: Catalogue, today: datetime.date) -> Finding:
    age = (today - catalogue.as_of).days
    if age <= _PRICES_STALE_AFTER_DAYS:
        return Finding("ok", f"as of {catalogue.as_of}")
    return Finding(
        "warning",
        f"as of {catalogue.as_of}, {age} days ago, so dollars may be wrong and new models unpriced",
        "upgrade tokenthrift, or give today's prices under `models:` in your rules file",
    )


def check_data_folder(data_dir: Path) -> Finding:
    fix = "use another --data-dir, or change its permissions"
    nearest = next(
        path for path in (data_dir, *data_dir.absolute().parents) if os.path.lexists(path)
    )
    if not nearest.is_dir():
        return Finding("problem", f"{nearest} is not a folder", "use another --data-dir")
    ledger = data_dir / sqlite.FILE_NAME
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Finding("problem", f"{nearest} cannot be written to", fix)
    if not ledger.exists():
        return Finding("ok", f"{data_dir}, with no ledger yet")
    if not os.access(ledger, os.W_OK):
        return Finding("problem", f"{ledger} cannot be written to", fix)
    try:
        with open_books(data_dir):
            return Finding("ok", str(data_dir))
    except StorageError as error:
        return Finding("problem", str(error))


def check_database(data_dir: Path, database: str) -> Finding:
    try:
        with open_books(data_dir, database):
            return Finding("ok", "its ledger can be read")
    except StorageError as error:
        return Finding("problem", str(error))


def check_tokenizer() -> Finding:
    try:
        tokens.load()
    except (OSError, ValueError) as error:
        return Finding("problem", f"it cannot be loaded: {error}", "install tokenthrift again")
    return Finding("ok", "o200k, from disk")


async def check_gateway(url: str) -> Finding:
    if await is_gateway(url):
        return Finding("ok", f"running at {url}")
    fix = "start one with `tokenthrift serve`, or start your agent with `tokenthrift run`"
    return Finding("warning", f"none answers at {url}", fix)


async def check_upstream(upstream: str, gateway_url: str) -> Finding:
    if endpoint(upstream) == endpoint(gateway_url):
        return Finding("problem", f"{upstream} is the gateway's own address", _NAME_THE_PROVIDER)
    if upstream != DEFAULT_UPSTREAM and await is_gateway(upstream):
        return Finding("problem", f"{upstream} is itself a gateway", _NAME_THE_PROVIDER)
    request = Request("GET", "/v1/models", Headers({"anthropic-version": "2023-06-01"}), b"")
    try:
        async with asyncio.timeout(_UPSTREAM_SECONDS), aclosing(HttpUpstream(upstream)) as provider:
            response = await provider.send(request)
            await response.aclose()
    except (TransportError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_UPSTREAM_SECONDS} seconds"
        fix = "check --upstream, your network and HTTPS_PROXY"
        return Finding("problem", f"{upstream} cannot be reached: {cause}", fix)
    if response.status not in (200, 401):
        text = f"{upstream}/v1/models answers {response.status}, where the API would ask for a key"
        return Finding("warning", text, "check that --upstream is the API's base URL")
    return Finding("ok", f"{upstream} answers")
