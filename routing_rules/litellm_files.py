"""The tables that litellm ships, read directly: importing it takes seconds and much memory."""

import functools
import importlib.util
import logging
from pathlib import Path
from typing import Any

import msgspec

from routing_rules.providers import BEDROCK, VERTEX

log = logging.getLogger(__name__)

# Where litellm's table differs from what Claude Code puts in the body of a request to Bedrock.
_BEDROCK_BETAS = {
    "claude-code-20250219": None,
    "per-turn-control-2026-07-01": "per-turn-control-2026-07-01",
}


def read_table(file_name: str) -> dict[str, msgspec.Raw]:
    """One of litellm's JSON files, or an empty table if this version has none."""
    spec = importlib.util.find_spec("litellm")
    if spec is None or spec.origin is None:
        return {}
    try:
        content = Path(spec.origin).with_name(file_name).read_bytes()
        return msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    except (OSError, msgspec.DecodeError) as error:
        log.warning("going without litellm's %s: %s", file_name, error)
        return {}


@functools.cache
def provider_names() -> tuple[str, ...]:
    return tuple(_section("provider_endpoints_support_backup.json", "providers"))


@functools.cache
def beta_names(provider_type: str) -> dict[str, str | None]:
    """What a cloud calls each beta that litellm knows of, or None if it refuses it."""
    is_cloud = provider_type in (BEDROCK, VERTEX)
    names = _section("anthropic_beta_headers_config.json", provider_type) if is_cloud else {}
    return names | (_BEDROCK_BETAS if provider_type == BEDROCK else {})


def _section(file_name: str, key: str) -> dict[str, Any]:
    return msgspec.json.decode(read_table(file_name).get(key, b"{}"), type=dict[str, Any])
