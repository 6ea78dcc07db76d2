"""Claude Code's status line. It starts often, so it imports only the standard library."""

import json
import os
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import quote, urlsplit

ROUTE = "/tokenthrift/session/"
BASE_URL = "ANTHROPIC_BASE_URL"
OTHER_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
ON = ("1", "true", "yes", "on")

_DEADLINE_SECONDS = 1.5
_MAX_BYTES = 2**20
_MAX_SESSION_LENGTH = 500
_MAX_LINE_LENGTH = 300
_NO_SESSION = "no session_id in Claude Code's JSON on standard input"


def print_status() -> None:
    """Prints one line by the deadline, whatever standard input and the gateway do."""
    # Each step first leaves the line that is to be printed if it fails or never ends.
    lines = [_NO_SESSION]
    worker = threading.Thread(target=_find_line, args=(os.environ, lines), daemon=True)
    worker.start()
    worker.join(_DEADLINE_SECONDS)
    line = "".join(char if char.isprintable() else " " for char in lines[-1][:_MAX_LINE_LENGTH])
    with suppress(OSError):  # Claude Code stops reading once a newer line is due.
        os.write(1, f"tokenthrift: {line}\n".encode())


def _find_line(environment: Mapping[str, str], lines: list[str]) -> None:
    with suppress(Exception):
        if reason := _why_off(environment):
            lines.append(f"off, because {reason}")
            return
        target = _target(_read_input())
        lines.append(f"{BASE_URL} is not a usable URL")
        url = urlsplit(environment[BASE_URL].strip())
        address = url.netloc.rpartition("@")[2]
        connect = {"http": HTTPConnection, "https": HTTPSConnection}[url.scheme]
        with closing(connect(address, timeout=2 * _DEADLINE_SECONDS)) as gateway:
            lines.append(f"the gateway at {address} is down. See `tokenthrift doctor`")
            gateway.connect()
            lines.append(f"the gateway at {address} is not answering")
            gateway.request("GET", url.path.rstrip("/") + target, headers=_credentials(environment))
            reply = gateway.getresponse()
            body = reply.read(_MAX_BYTES)
        lines.append(f"{address} is not a gateway, or needs an upgrade (HTTP {reply.status})")
        if reply.status == 200:
            lines.append(str(json.loads(body)["line"]))
        elif reply.status != 404:
            problem = str(json.loads(body)["error"]["message"])
            lines.append(problem.removeprefix("tokenthrift: "))


def _why_off(environment: Mapping[str, str]) -> str:
    for name in OTHER_PROVIDERS:
        if environment.get(name, "").strip().lower() in ON:
            return f"{name} sends Claude Code past the gateway"
    if not (url := environment.get(BASE_URL, "").strip()):
        return f"{BASE_URL} is not set"
    return f"{BASE_URL} is Anthropic's own" if "://api.anthropic.com/" in f"{url}/" else ""


def _read_input() -> object:
    # Unbuffered, because Python cannot exit while a thread waits on `sys.stdin`.
    data = b""
    while len(data) < _MAX_BYTES and (chunk := os.read(0, _MAX_BYTES)):
        data += chunk
    return json.loads(data.decode("utf-8-sig", "replace"))


def _target(given: object) -> str:
    match given:
        case {"session_id": str(session)} if 0 < len(session) <= _MAX_SESSION_LENGTH:
            path = ROUTE + quote(session, "", errors="replace")
        case _:
            raise ValueError(_NO_SESSION)
    match given:
        case {"context_window": {"context_window_size": int(tokens)}} if 1 < tokens < 10**9:
            return f"{path}?window={tokens}"
    return path


def _credentials(environment: Mapping[str, str]) -> dict[str, str]:
    """The headers that tell the gateway who Claude Code is, as far as its variables show."""
    headers = {}
    if key := environment.get("ANTHROPIC_API_KEY", "").strip():
        headers["x-api-key"] = key
    if token := environment.get("ANTHROPIC_AUTH_TOKEN", "").strip():
        headers["authorization"] = f"Bearer {token}"
    for line in environment.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip().lower()] = value.strip()
    return headers
