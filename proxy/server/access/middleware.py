"""The checks that every request passes before its body is read."""

import base64
import hmac
import ipaddress
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.http import Headers
from proxy.reporting.metrics.limits import Denial
from proxy.server.access.keyring import PREFIX, Keyring
from proxy.server.access.settings import ADMIN_TOKEN, PROVIDERS_EXPOSED, Access, is_loopback
from proxy.server.dialects import error_for
from proxy.storage.keys import Key
from routing_rules.loader import RuleSet

_OPEN_ROUTES = ("/healthz", "/readyz", "/api/hello")
_CLIENT_ROUTES = ("/v1/", "/tokenthrift/advice", "/tokenthrift/session")
"""Any other route is the operator's, so a new one is closed until it is listed here."""

_IDENTITY_HEADERS = (
    "authorization",
    "x-api-key",
    "cookie",
    "anthropic-workspace-id",
    "anthropic-organization-id",
)

# Nobody outside the machine can give these names an address.
_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")
_WEB_ORIGINS = ("http:", "https:", "null")


class _DeniedError(Exception):
    def __init__(self, reason: Denial, status: int, problem: str) -> None:
        super().__init__(problem)
        self.reason, self.status = reason, status


class AuthMiddleware:
    def __init__(
        self,
        access: Access,
        host: str,
        rules: Callable[[], RuleSet],
        keyring: Keyring | None,
        load_rules_of: Callable[[Key], Awaitable[bool]],
        on_denied: Callable[[Denial], None],
    ) -> None:
        self._is_public = not is_loopback(host)
        self._hosts = access.hosts
        self._admin_token = access.read_admin_token().encode()
        self._rules = rules
        self._keyring = keyring
        self._load_rules_of = load_rules_of
        self._on_denied = on_denied

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            request = await self._admitted(request)
        except _DeniedError as denial:
            self._on_denied(denial.reason)
            return _refusal(request, denial)
        return await handler(request)

    async def _admitted(self, request: web.Request) -> web.Request:
        # Beyond loopback everything takes a credential, and the gateway's names are not known.
        if self._hosts or not self._is_public:
            self._check_host(request)
        # The route that matched, and not the path, which has many spellings.
        resource = request.match_info.route.resource
        if resource is None or resource.canonical in _OPEN_ROUTES:
            return request
        if not resource.canonical.startswith(_CLIENT_ROUTES):
            self._check_operator(request)
            return request
        if is_from_a_page(request.headers):
            raise _DeniedError("origin", 403, "a web page may not call the API")
        if self._keyring:
            return await self._authenticated(request, self._keyring)
        if self._is_public and self._rules().rules.providers:
            raise _DeniedError("key", 403, PROVIDERS_EXPOSED)
        return request

    def _check_host(self, request: web.Request) -> None:
        if not is_own_host(request.headers.get("host", ""), self._hosts):
            fix = "call it by its address, or serve with --allow-host NAME"
            raise _DeniedError("host", 403, f"the Host header is not one of its names. Fix: {fix}")

    def _check_operator(self, request: web.Request) -> None:
        if is_from_another_site(request.method, request.headers):
            raise _DeniedError("origin", 403, "another site may not read this")
        if self._admin_token:
            if not hmac.compare_digest(_admin_token_in(request), self._admin_token):
                problem = "this needs the admin token, as a bearer token or as the password"
                raise _DeniedError("admin_token", 401, problem)
        elif self._keyring:
            problem = f"this shows every key's traffic, so it is closed. Fix: set {ADMIN_TOKEN}"
            raise _DeniedError("admin_token", 403, problem)

    async def _authenticated(self, request: web.Request, keyring: Keyring) -> web.Request:
        bearer = request.headers.get("authorization", "").rpartition(" ")[2]
        offered = (request.headers.get("x-api-key", "").strip(), bearer)
        secret = next((each for each in offered if each.startswith(PREFIX)), None)
        key = await keyring.find(secret) if secret else None
        if secret and key is None and keyring.is_stale:
            raise _DeniedError("key", 503, "this key cannot be checked while the database is down")
        if secret is None or key is None:
            raise _DeniedError("key", 401, "this needs a key from `tokenthrift keys create`")
        if problem := keyring.refusal(key):
            raise _DeniedError("key", 401, problem)
        if any(PREFIX in part for part in (request.path, request.query_string)):
            raise _DeniedError("key", 403, "a key belongs in a header, and not in the URL")
        if not await self._load_rules_of(key):
            problem = f"the rules of the key {key.name} cannot be loaded; see the gateway's log"
            raise _DeniedError("key", 503, problem)
        return request.clone(headers=_with_key_identity(Headers(request.headers), secret, key))


def _with_key_identity(sent: Headers, secret: str, key: Key) -> Headers:
    """The headers, with the key's tenant and billing, and its project if it has one."""
    headers = Headers()
    for name, value in sent.items():
        if name.lower() == "anthropic-beta":
            value = ",".join(b for b in value.split(",") if not b.strip().startswith("oauth-"))
        if value and name.lower() not in _IDENTITY_HEADERS and PREFIX not in value:
            headers.add(name, value.encode(errors="replace").decode())
    # In the header that it came in, which is how the list of models tells the dialects apart.
    if "x-api-key" in sent:
        headers["x-api-key"] = secret
    else:
        headers["authorization"] = f"Bearer {secret}"
    if key.project:
        headers["x-tokenthrift-project"] = key.project
    return headers


def _admin_token_in(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode(errors="replace")


def _refusal(request: web.Request, denial: _DeniedError) -> web.Response:
    kinds = {401: "authentication_error", 403: "permission_error", 503: "api_error"}
    error = error_for(request.path, denial.status, kinds[denial.status], str(denial))
    if denial.status != 503:
        error.headers["x-should-retry"] = "false"
    if (denial.reason, denial.status) == ("admin_token", 401):
        error.headers["www-authenticate"] = 'Basic realm="tokenthrift"'  # A browser then asks.
    return web.Response(status=error.status, headers=error.headers, body=error.body)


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
