"""Checks of the gateway's installation, and of the settings of a client started here.

They spend nothing, send no key and write nothing.
"""

import asyncio
import datetime
import json
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from proxy.cli.doctor import Checked, Finding
from proxy.cli.launch.addresses import endpoint, is_gateway, shown
from proxy.cli.launch.environment import HINT_HEADERS, TOOL_SEARCH
from proxy.http import Headers, NetworkSettingError, Request, TransportError
from proxy.ledger.period import DAY, Period
from proxy.ledger.totals import Selection, Totals
from proxy.reporting.display import counted
from proxy.statusline import BASE_URL, ON, OTHER_PROVIDERS
from proxy.storage import sqlite
from proxy.storage.base import StorageError
from proxy.storage.sqlite_file import check_integrity, require_recent_sqlite
from proxy.storage.store import open_books
from proxy.upstream import DEFAULT_UPSTREAM
from proxy.upstream.relay import HttpUpstream
from routing_rules.catalogue import Catalogue
from routing_rules.loader import RuleSet
from serializers import tokens

_PRICES_STALE_AFTER_DAYS = 90
_UPSTREAM_SECONDS = 10
_NAME_THE_PROVIDER = "give --upstream the provider's base URL"

_NO_BETAS = "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"
_RECENT_DAYS = 7
_OR_RUN = "or start it with `tokenthrift run`"


async def setup_findings(
    ruleset: RuleSet | None, data_dir: Path, database: str, gateway_url: str, upstream: str
) -> AsyncIterator[Checked]:
    if ruleset:
        for finding in check_rules(ruleset):
            yield "rules", finding
        yield "prices", check_prices(ruleset.catalogue, datetime.date.today())
    yield "data folder", check_data_folder(data_dir)
    if database:
        yield "database", _check_ledger(data_dir, database, if_readable="its ledger can be read")
    yield "tokenizer", check_tokenizer()
    yield "gateway", await check_gateway(gateway_url)
    yield "upstream", await check_upstream(upstream, gateway_url)
    variables = Variables(os.environ, Path.home(), Path.cwd())
    for finding in variables.unreadable:
        yield "client settings", finding
    yield "base URL", await check_base_url(variables, gateway_url, upstream)
    yield "hint headers", check_hints(variables)
    for finding in check_tool_search(variables, data_dir, database, time.time()):
        yield "tool search", finding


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
        f"as of {catalogue.as_of}, {age} days ago, so dollars may be wrong, or only estimates",
        "upgrade tokenthrift, or give today's prices under `models:` in your rules file",
    )


def check_data_folder(data_dir: Path) -> Finding:
    try:
        require_recent_sqlite()
    except StorageError as error:
        return Finding("problem", str(error))
    fix = "use another --data-dir, or change its permissions"
    nearest = next(filter(os.path.lexists, (data_dir, *data_dir.absolute().parents)))
    if not nearest.is_dir():
        return Finding("problem", f"{nearest} is not a folder", "use another --data-dir")
    ledger = data_dir / sqlite.FILE_NAME
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Finding("problem", f"{nearest} cannot be written to", fix)
    if not ledger.exists():
        return Finding("ok", f"{data_dir}, with no ledger yet")
    if not os.access(ledger, os.W_OK):
        return Finding("problem", f"{ledger} cannot be written to", fix)
    return _check_ledger(data_dir, "", if_readable=str(data_dir))


def _check_ledger(data_dir: Path, database: str, if_readable: str) -> Finding:
    try:
        with open_books(data_dir, database) as ledger:
            if not database:
                check_integrity(ledger.db)
            return Finding("ok", if_readable)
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
    fix = (
        "start one with `tokenthrift serve` or `tokenthrift setup claude`, or start your agent"
        " with `tokenthrift run`"
    )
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
    except NetworkSettingError as error:
        return Finding("problem", str(error))
    except (TransportError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_UPSTREAM_SECONDS} seconds"
        fix = "check --upstream, your network and HTTPS_PROXY"
        return Finding("problem", f"{upstream} cannot be reached: {cause}", fix)
    if provider.skipped_settings:
        return Finding("warning", ". ".join([f"{upstream} answers", *provider.skipped_settings]))
    if response.status not in (200, 401):
        text = f"{upstream}/v1/models answers {response.status}, where the API would ask for a key"
        return Finding("warning", text, "check that --upstream is the API's base URL")
    return Finding("ok", f"{upstream} answers")


class Variable(NamedTuple):
    value: str = ""
    file: Path | None = None
    """The Claude Code settings that it comes from. They win over the environment."""

    @property
    def is_on(self) -> bool:
        return self.value.lower() in ON

    @property
    def place(self) -> str:
        return f" in {self.file}" if self.file else ""


class Variables:
    def __init__(self, environment: Mapping[str, str], home: Path, project: Path) -> None:
        self._values = {name: Variable(value.strip()) for name, value in environment.items()}
        self.unreadable: list[Finding] = []
        own = Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude") / "settings.json"
        local = (project / ".claude" / name for name in ("settings.json", "settings.local.json"))
        for file in dict.fromkeys((own, *local)):
            self._read(file)

    def __getitem__(self, name: str) -> Variable:
        return self._values.get(name, Variable())

    def _read(self, file: Path) -> None:
        try:
            text = file.read_bytes()
            settings = json.loads(text) if text.strip() else {}
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, RecursionError) as error:
            problem = f"{file} cannot be read, so its variables are not checked: {error}"
            self.unreadable.append(Finding("warning", problem, "repair that file"))
            return
        if isinstance(settings, dict) and isinstance(settings.get("env"), dict):
            for name, value in settings["env"].items():
                self._values[name] = Variable(str(value).strip(), file)


async def check_base_url(variables: Variables, gateway_url: str, upstream: str) -> Finding:
    for name in OTHER_PROVIDERS:
        if (other := variables[name]).is_on:
            text = f"{name}{other.place} sends Claude Code past the gateway"
            return Finding("warning", text, "unset it, and name that provider in the rules")
    base = variables[BASE_URL]
    point_it = f"set {BASE_URL}={gateway_url}{base.place}"
    if not base.value:
        text = f"{BASE_URL} is not set, so a client goes past the gateway"
        return Finding("warning", text, f"{point_it}, {_OR_RUN}")
    url = base.value.rstrip("/")
    text = f"{BASE_URL}{base.place} is {shown(url)}"
    origin = url.removesuffix("/v1")
    is_local = endpoint(url)[0] == "localhost"
    if endpoint(url) == endpoint(gateway_url) or (is_local and await is_gateway(origin)):
        if url != origin:
            return Finding("problem", f"{text}, and clients add /v1 themselves", point_it)
        return Finding("ok", text)
    if origin != upstream:
        point_it += ", and give the present one to the gateway as --upstream"
    overrides = ", and it wins over `tokenthrift run`" if base.file else ""
    return Finding("warning", f"{text}, which is not this gateway{overrides}", point_it)


def check_hints(variables: Variables) -> Finding:
    hints = variables[HINT_HEADERS]
    if hints.is_on:
        return Finding("ok", "on")
    fix = f"set {HINT_HEADERS}=1{hints.place}" + ("" if hints.value else f", {_OR_RUN}")
    return Finding("warning", "Claude Code does not say what its calls are for", fix)


def check_tool_search(
    variables: Variables, data_dir: Path, database: str, now: float
) -> Iterator[Finding]:
    search, no_betas = variables[TOOL_SEARCH], variables[_NO_BETAS]
    fix = f"set {TOOL_SEARCH}=true{search.place}"
    effect = "Claude Code then sends every tool in every request, which raises the bill"
    if no_betas.is_on:
        yield Finding("warning", f"{_NO_BETAS}{no_betas.place} turns it off. {effect}", "unset it")
    elif search.value and not search.is_on:
        does = "can leave it off" if search.value.lower().startswith("auto") else "turns it off"
        text = f"{TOOL_SEARCH}={search.value}{search.place} {does}. {effect}"
        yield Finding("warning", text, fix)
    elif not search.value and variables[BASE_URL].value:
        yield Finding("warning", f"a custom base URL can turn it off. {effect}", fix)
    else:
        yield Finding("ok", "nothing here turns it off")

    recent = _recent_totals(data_dir, database, now)
    if recent.tool_search_off:
        yield Finding(
            "warning",
            f"the ledger shows it off in {recent.tool_search_off:,} of"
            f" {counted(recent.requests, 'request')} in the last {_RECENT_DAYS} days",
            f"wherever Claude Code is started, set {TOOL_SEARCH}=true and unset {_NO_BETAS}",
        )


def _recent_totals(data_dir: Path, database: str, now: float) -> Totals:
    period = Period(since=now - _RECENT_DAYS * DAY)
    try:
        with open_books(data_dir, database) as ledger:
            return Totals.sum(ledger.totals(Selection(period, kind)) for kind in (False, True))
    except StorageError:
        return Totals()  # Another check says why.
