"""Starting litellm's process on first use, and sending requests through it.

A thread would not do. Importing litellm holds the interpreter's lock for long stretches, and it
takes whatever credentials it finds in the environment; this process is given none.
"""

import asyncio
import os
import re
import secrets
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from yarl import URL

from proxy.http import NetworkSettingError, NotSentError, Response, error_response
from proxy.upstream.certificates import certificate_settings, tls
from proxy.upstream.errors import in_anthropic_shape
from proxy.upstream.outgoing import MESSAGES, OutgoingRequest, Target, json_headers
from proxy.upstream.proxies import SOCKS, direct_hosts, is_required, proxy_for, proxy_of
from proxy.upstream.relay import ConnectionPools
from routing_rules.providers import BEDROCK, VERTEX

OPTIONS_HEADER = "x-litellm-options"
DIRECT_HOST = "direct_host"
"""The one option that is not litellm's."""

QUIET = {
    "LITELLM_MODE": "PRODUCTION",  # Or it would load a .env file.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "HOME": os.devnull,
}
_INHERITED = ("PATH", "SYSTEMROOT", "LANG", "LD_LIBRARY_PATH", "TMPDIR", "TEMP")
_PLAIN_HOST = re.compile(r"[\w.-]+|\*", re.ASCII)
_START_SECONDS = 120


class _LitellmProcess(NamedTuple):
    process: asyncio.subprocess.Process
    url: str


class Translator:
    def __init__(self, pools: ConnectionPools) -> None:
        self._connections = pools
        self._password = secrets.token_hex(16)
        self._starting: asyncio.Task[_LitellmProcess] | None = None

    async def send(self, call: OutgoingRequest, target: Target) -> Response:
        if call.only_counts:
            problem = f"provider '{target.name}' cannot count tokens for this model"
            return error_response(404, "not_found_error", problem)
        headers = json_headers(authorization=self._password)
        headers[OPTIONS_HEADER] = msgspec.json.encode(_options(target) | _route(target)).hex()
        body = call.body_with({"model": target.model}, target.provider.drop_fields)
        reply = await self._connections.post((await self._worker()).url, MESSAGES, headers, body)
        return await in_anthropic_shape(reply, target.name, target.credentials.values())

    async def aclose(self) -> None:
        if starting := self._starting:
            starting.cancel()
            await asyncio.wait([starting])
            if _is_running(starting):
                await _stop(starting.result().process)

    async def _worker(self) -> _LitellmProcess:
        """The running process, started or replaced if need be, even if the client leaves."""
        if self._starting is None or (self._starting.done() and not _is_running(self._starting)):
            self._starting = asyncio.create_task(_start(self._password))
        return await asyncio.shield(self._starting)


def _is_running(start: asyncio.Task[_LitellmProcess]) -> bool:
    return not (start.cancelled() or start.exception()) and start.result()[0].returncode is None


async def _start(password: str) -> _LitellmProcess:
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "proxy.upstream.translated.worker"),
            env=_environment(),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # litellm's logs can quote prompts and keys.
            start_new_session=True,  # Ctrl-C must let its streams finish too.
        )
    except OSError as error:
        raise NotSentError(f"litellm's process cannot be started ({error.strerror})") from None
    assert process.stdin and process.stdout
    port = b""
    try:
        process.stdin.write(f"{password}\n".encode())
        with suppress(TimeoutError):
            port = (await asyncio.wait_for(process.stdout.readline(), _START_SECONDS)).strip()
    finally:
        if not port.isdigit():
            await _stop(process)
    if not port.isdigit():
        raise NotSentError("litellm did not start; `python -c 'import litellm'` may say why")
    return _LitellmProcess(process, f"http://127.0.0.1:{int(port)}")


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate(b"")


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    tls()  # The process could not say what is wrong with a setting.
    inherited |= certificate_settings()
    for scheme in ("http", "https"):
        if (proxy := proxy_of(scheme)) and proxy.scheme not in SOCKS:
            inherited[f"{scheme}_proxy"] = str(proxy)
    # litellm's clients misread networks and ports, which `_route` covers instead.
    inherited["no_proxy"] = ",".join(filter(_PLAIN_HOST.fullmatch, direct_hosts()))
    return inherited | QUIET | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _route(target: Target) -> dict[str, str]:
    """The provider's host, if litellm must reach it without the proxy."""
    url = URL(target.provider.url or "https:")
    proxy = proxy_for(url)
    is_socks = proxy is not None and proxy.scheme in SOCKS
    if is_socks and is_required(url.scheme):
        raise NetworkSettingError(
            "litellm cannot use a SOCKS proxy. Fix: name an HTTP proxy in HTTPS_PROXY,"
            " or list the host of the provider's `url` in NO_PROXY"
        )
    return {DIRECT_HOST: url.host} if url.host and (is_socks or not proxy) else {}


def _options(target: Target) -> dict[str, Any]:
    """litellm's arguments. A credential is always among them, so that it never looks for one."""
    provider, credentials = target.provider, dict(target.credentials)
    options = {
        "custom_llm_provider": provider.type,
        "api_base": provider.url,
        "api_version": provider.api_version,
    }
    if provider.type == BEDROCK:
        options |= {"aws_region_name": provider.region, **credentials}
    elif provider.type == VERTEX:
        options |= {"vertex_project": provider.project, "vertex_location": provider.region}
        options["vertex_credentials"] = credentials["access_token"]
    else:
        options["api_key"] = credentials.get("api_key", "no-key-is-needed")
    return {name: value for name, value in options.items() if value is not None}
