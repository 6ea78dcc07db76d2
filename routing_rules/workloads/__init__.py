"""Workload IDs: one for each recurring job, made from its system prompt and tools.

Rules files and ledgers hold these IDs, so a change that moves one needs a new `METHOD`.
"""

import json
import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any

from routing_rules.workloads.masking import masked, masked_values

METHOD = "w1"
NO_SYSTEM_PROMPT = "no-system-prompt"
"""The workload of every request that has neither a system prompt nor tools."""
LONGEST_NAME = 200

_ID_BYTES = 6
_MASKED_CHARACTERS = 500_000
"""A longer system prompt or list of tools counts as it is."""

# What coding agents say about the machine, the model and the skills that are installed.
_OF_THE_MACHINE = re.compile(
    r"^(?:x-anthropic-billing-header:|You are powered by the model |Assistant knowledge cutoff).*"
    r"|^gitStatus: (?s:.*)"
    r"|<env>(?=\s*+Working directory)[^<]*+</env>"
    r"|^# Environment\s*+(?:You have been invoked.*+\s*+)?"
    r"(?=- (?:Primary working directory|The most recent Claude))(?:[ \t]*+- .*+\n?)++"
    r"|<(available_skills|skills_instructions)>(?s:.*?)(?:</\1>|\Z)",
    re.MULTILINE,
)


def workload_name(header: str) -> str:
    """The workload that an `x-tokenthrift-workload` header names, or nothing if it is blank."""
    return header.encode(errors="replace").decode().strip()[:LONGEST_NAME]


def workload_of(system: Iterable[str], tools: Iterable[Any]) -> str:
    """The ID for a system prompt's texts, and tools as the Messages API defines them."""
    return joined(system_digest(system), tools_digest(tools))


def joined(system: bytes, tools: bytes) -> str:
    """The ID for the two digests."""
    if not system and not tools:
        return NO_SYSTEM_PROMPT
    return f"{METHOD}-{blake2b(system + b'/' + tools, digest_size=_ID_BYTES).hexdigest()}"


def system_digest(texts: Iterable[str]) -> bytes:
    """Empty if there are no instructions."""
    whole = "\n".join(texts)
    if len(whole) <= _MASKED_CHARACTERS:
        whole = _instructions(whole)
    return _digest(whole) if whole else b""


def tools_digest(tools: Iterable[Any]) -> bytes:
    """Empty if there are no tools. Deferred ones do not count, as clients add them part-way."""
    parts = [
        (
            str(tool.get("name") or tool.get("type")),
            str(tool.get("description") or ""),
            json.dumps(tool.get("input_schema") or {}, sort_keys=True, ensure_ascii=False),
        )
        for tool in tools
        if isinstance(tool, Mapping) and tool.get("defer_loading") is not True
    ]
    if sum(len(about) + len(schema) for _, about, schema in parts) <= _MASKED_CHARACTERS:
        parts = [
            (name, _instructions(about), masked_values(schema)) for name, about, schema in parts
        ]
    return _digest(json.dumps(sorted(parts))) if parts else b""


def _instructions(text: str) -> str:
    return masked(_OF_THE_MACHINE.sub("", text.replace("\r\n", "\n")))


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass")).digest()
