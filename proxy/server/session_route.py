"""The route that the status line reads: one session's model, cost and context."""

import asyncio
import re

from aiohttp import web
from lru import LRU

from proxy.http import Headers
from proxy.prompt.clients import identify_caller
from proxy.reporting.session import SessionSummary, session_status
from proxy.server.access.settings import Access, is_loopback
from proxy.server.relay import refuse
from proxy.statusline import ROUTE
from proxy.storage.base import StorageError
from proxy.storage.sessions import Position, calls_after
from proxy.storage.store import SqlStore

_REMEMBERED_SESSIONS = 500
_TOKENS = re.compile(r"[0-9]{1,9}")


def add_session_route(app: web.Application, store: SqlStore, access: Access, host: str) -> None:
    # Claude Code does not give its status line a login's token. Where the page shows every call
    # to whoever asks, the session's name is therefore enough.
    is_open = is_loopback(host) and not (access.uses_keys or access.admin_token)
    known: LRU[tuple[str, str], tuple[Position, SessionSummary]] = LRU(_REMEMBERED_SESSIONS)

    def read(session: str, tenant: str) -> SessionSummary:
        position, summary = known.get((session, tenant)) or (Position(), SessionSummary())
        with store.database.snapshot() as db:
            calls, position = calls_after(db, store.salt, session, position)
        if len(calls) == position.calls:
            summary = SessionSummary()
        summary = summary.plus([call for call in calls if is_open or call.tenant == tenant])
        if position.calls:
            known[session, tenant] = position, summary
        return summary

    async def status(request: web.Request) -> web.StreamResponse:
        headers = Headers(request.headers)
        if not (is_open or "x-api-key" in headers or "authorization" in headers):
            problem = "this gateway shows a session only to the key that it was made with"
            return refuse(request, 401, "authentication_error", problem)
        if not _TOKENS.fullmatch(window := request.query.get("window", "0")):
            return refuse(request, 400, "invalid_request_error", "`window` is a number of tokens")
        caller = identify_caller(headers, store.salt)
        # A client that names its sessions in a header of ours is booked under that name.
        session = headers.get("x-tokenthrift-session") or request.match_info["name"]
        try:
            summary = await asyncio.to_thread(read, session, caller.tenant)
        except StorageError:
            return refuse(request, 503, "api_error", "serving, but the ledger cannot be read")
        document = session_status(summary, int(window))
        return web.json_response(document, headers={"cache-control": "no-store"})

    app.router.add_get(ROUTE + "{name:.+}", status)
