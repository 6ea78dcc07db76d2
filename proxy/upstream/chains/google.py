"""Google's Application Default Credentials, as google-auth searches for them."""

import logging
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import google.auth
from google.auth import exceptions
from google.auth.credentials import TokenState, with_scopes_if_required

from proxy.http import NotSentError, TransportError
from proxy.upstream.chains.base import Fetch
from proxy.upstream.vertex import SCOPE

for _name in ("google.auth", "google.oauth2"):  # Their lines can quote a token endpoint's reply.
    logging.getLogger(_name).setLevel(logging.CRITICAL)

_CALL_SECONDS = 20
_LOG_IN = "give the gateway a service account, or run `gcloud auth application-default login`"


class GoogleChain:
    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._found: Any = None

    def renew(self) -> dict[str, str]:
        try:
            # Given the scope, `default` would also ask Google for the project, which is known.
            found, _ = google.auth.default(request=self._send)  # type: ignore[arg-type]
            found = with_scopes_if_required(found, [SCOPE])  # type: ignore[no-untyped-call]
            found.refresh(self._send)
        except Exception as error:  # Each source fails in its own way.
            raise NotSentError(f"Google's credential chain failed: {_cause(error)}") from None
        self._found = found
        return {"access_token": found.token}

    def is_due(self) -> bool:
        return self._found.token_state is not TokenState.FRESH

    def is_expired(self) -> bool:
        return self._found.token_state is TokenState.INVALID

    def _send(
        self,
        url: str,
        method: str = "GET",
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        **_: Any,
    ) -> SimpleNamespace:
        """Makes google-auth's calls, so that proxies and certificates apply."""
        data = body.encode() if isinstance(body, str) else body or b""
        try:
            reply = self._fetch(method, url, headers or {}, data, timeout or _CALL_SECONDS)
        except TransportError as error:
            raise exceptions.TransportError(str(error)) from error  # type: ignore[no-untyped-call]
        return SimpleNamespace(status=reply.status, headers=reply.headers, data=reply.body)


def _cause(error: Exception) -> str:
    """Why it failed. google-auth's own messages can quote a file or a reply."""
    if isinstance(error.__cause__, TransportError):
        return str(error.__cause__)
    if isinstance(error, exceptions.DefaultCredentialsError):
        return (
            "it found no usable credentials."
            f" Fix: check GOOGLE_APPLICATION_CREDENTIALS if it is set, or else {_LOG_IN}"
        )
    return (
        f"its credentials were given no token ({type(error).__name__})."
        " `gcloud auth application-default print-access-token` may say more"
    )
