"""Keeping credentials out of what is written."""

import re

import msgspec

from proxy.http import Headers
from routing_rules.schema import Rules

BLANK = "[credential]"

_SHORTEST_CREDENTIAL = 12
_KEPT_HEADER = re.compile(
    r"anthropic-(version|beta)|user-agent|x-claude-(code|1p)-.*|x-tokenthrift-.*"
    r"|(x-)?(parent-|opencode-|codex-parent-)?(session|thread)-id|x-openai-subagent"
)
_SECRET_HEADER = re.compile(r"key|token(?!thrift)|auth|secret|cookie|passw|credential|signature")
_MCP_TOKEN = re.compile(rb'("authorization_token"\s*:\s*")((?:[^"\\]|\\.)*+)')


class Blanker:
    """Removes a request's credentials from text, as when an agent prints its environment."""

    def __init__(self, headers: Headers, body: bytes) -> None:
        values = [value for name, value in headers.items() if _is_secret(name)]
        found = [value.rpartition(" ")[2].encode(errors="replace") for value in values]
        found += [token for _, token in _MCP_TOKEN.findall(body)]
        self._credentials = {each for each in found if len(each) >= _SHORTEST_CREDENTIAL}

    def __call__(self, text: bytes) -> bytes:
        for credential in self._credentials:
            text = text.replace(credential, BLANK.encode())
        return _MCP_TOKEN.sub(rb"\1" + BLANK.encode(), text)

    def text(self, text: str) -> str:
        return self(text.encode(errors="replace")).decode(errors="replace")


def kept_headers(headers: Headers, rules: Rules | None, blank: Blanker) -> dict[str, str]:
    """The headers to capture: those that the gateway or a rule reads, except secret ones."""
    conditions = [rules.trim.when, *(rule.when for rule in rules.rules)] if rules else []
    named = {name.lower() for when in conditions for name in when.header}
    return {
        name: blank.text(",".join(headers.getall(name)))
        for name in map(str.lower, headers)
        if (name in named or _KEPT_HEADER.fullmatch(name)) and not _is_secret(name)
    }


def rules_json(rules: Rules) -> bytes:
    """The rules as JSON, without any credential that a header condition matches on."""
    settings = msgspec.to_builtins(rules)
    for when in (
        each["when"] for each in (settings["trim"], settings["shadow"], *settings["rules"])
    ):
        when["header"] = {n: [BLANK] if _is_secret(n) else v for n, v in when["header"].items()}
        for name in [name for name, condition in when.items() if not condition]:
            del when[name]  # The schema takes no empty condition.
    return msgspec.json.encode(settings)


def _is_secret(header: str) -> bool:
    return bool(_SECRET_HEADER.search(header.lower()))
