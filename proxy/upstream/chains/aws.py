"""AWS's credential chain, as botocore searches it."""

import io
import logging
import time
from typing import Any

from botocore import exceptions
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.credentials import Credentials, RefreshableCredentials
from botocore.session import Session
from urllib3 import HTTPResponse

from proxy.http import NotSentError, TransportError
from proxy.upstream.chains.base import LOOK_AGAIN_SECONDS, Fetch
from routing_rules.providers import Provider

# Its warnings quote a credential process's output, and its debug lines hold keys.
logging.getLogger("botocore").setLevel(logging.CRITICAL)

_CALL_SECONDS = 20
_LAST_SECONDS = 30
_SAFE_TO_QUOTE = (
    TransportError,
    exceptions.MissingDependencyException,
    exceptions.PartialCredentialsError,
    exceptions.ProfileNotFound,
    exceptions.UnauthorizedSSOTokenError,
    exceptions.SSOTokenLoadError,
    exceptions.TokenRetrievalError,
)


class AwsChain:
    def __init__(self, provider: Provider, fetch: Fetch) -> None:
        self._provider, self._fetch = provider, fetch
        self._found: Credentials | None = None
        self._found_at = 0.0

    def renew(self) -> dict[str, str]:
        try:
            if not isinstance(self._found, RefreshableCredentials):
                self._found, self._found_at = self._search(), time.monotonic()
            keys = self._found.get_frozen_credentials()
        except Exception as error:  # Each source fails in its own way.
            raise NotSentError(f"AWS's credential chain failed: {_cause(error)}") from None
        named = {
            "aws_access_key_id": keys.access_key,
            "aws_secret_access_key": keys.secret_key,
            "aws_session_token": keys.token,
        }
        return {key: value for key, value in named.items() if value}

    def is_due(self) -> bool:
        if isinstance(self._found, RefreshableCredentials):
            return self._found.refresh_needed()
        return time.monotonic() >= self._found_at + LOOK_AGAIN_SECONDS

    def is_expired(self) -> bool:
        found = self._found
        return isinstance(found, RefreshableCredentials) and found.refresh_needed(_LAST_SECONDS)

    def _search(self) -> Credentials:
        session = Session(profile=self._provider.aws_profile)
        session.set_config_variable("region", self._provider.region)
        session.register("before-send", self._send)  # type: ignore[arg-type]
        if "mfa_serial" in session.get_scoped_config():  # botocore would wait at the terminal.
            raise NotSentError("the profile asks for an MFA code. Fix: use a `credential_process`")
        if found := session.get_credentials():
            return found
        raise NotSentError(
            "it found no credentials. Fix: give the gateway a role, or set `aws_profile`"
        )

    def _send(self, request: AWSPreparedRequest, **_: Any) -> AWSResponse:
        """Makes botocore's calls to STS and SSO, so that proxies and certificates apply."""
        headers = {name: _text(value) for name, value in request.headers.items()}
        body = _text(request.body or "").encode()
        reply = self._fetch(request.method, request.url, headers, body, _CALL_SECONDS)
        raw = HTTPResponse(io.BytesIO(reply.body), preload_content=False)
        return AWSResponse(request.url, reply.status, reply.headers, raw)  # type: ignore[arg-type]


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _cause(error: Exception) -> str:
    """Why it failed. Most of botocore's messages can quote a file, a process or a reply."""
    if isinstance(error, _SAFE_TO_QUOTE):
        return str(error)
    cause = type(error).__name__
    if isinstance(error, exceptions.ClientError):
        cause = f"{error.operation_name} was refused ({error.response['Error'].get('Code')})"
    return f"{cause}. `aws sts get-caller-identity` may say more"
