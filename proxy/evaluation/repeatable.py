"""Which requests may be sent a second time without anything happening twice."""

import re

from proxy.prompt.needs import needs_of
from proxy.prompt.prompt import Prompt

_RUN_BY_CLIENT = re.compile(r"custom|(bash|text_editor|computer|computer_toolset|memory)_\d{8}")
_ONLY_READS = re.compile(r"web_search_\d{8}|tool_search_tool_(bm25|regex)(_\d{8})?")
"""Web fetch is not among them, since requesting an address can change what is behind it."""
_SERVER_STATE = {
    "mcp_servers": "it uses MCP servers",
    "container": "it uses a container",
    "thread": "it belongs to a server-held thread",
    "resumption": "it can resume an earlier reply",
}


def why_not_repeatable(prompt: Prompt) -> str | None:
    """Why the request must never be repeated, or None. A reason never quotes the request."""
    for name, reason in _SERVER_STATE.items():
        if prompt.setting(name) not in (None, []):
            return reason
    if any(block.kind in ("opaque", "tool_addition") for block in prompt.blocks):
        return "part of it could not be checked for server-side tools"
    if not all(map(_ONLY_READS.fullmatch, server_tool_types(prompt))):
        return "it offers a server-side tool that could act on the world"
    return None


def why_not_sampled(prompt: Prompt) -> str | None:
    """The same, and also for a request that is of no use in a comparison."""
    if reason := why_not_repeatable(prompt):
        return reason
    needs = needs_of(prompt, frozenset(), 0)
    if needs.max_tokens <= 0:
        return "it asks for no output"
    if server_tool_types(prompt) or needs.fallbacks or needs.compaction:
        return "a search, a fallback or a compaction leaves its cost without an upper limit"
    return None


def server_tool_types(prompt: Prompt) -> list[str]:
    """The types of the tools, deferred ones included, that the client is not known to run."""
    tools = prompt.setting("tools")
    types = (
        str(tool.get("type") or "custom") if isinstance(tool, dict) else ""
        for tool in (tools if isinstance(tools, list) else ())
    )
    return [name for name in types if not _RUN_BY_CLIENT.fullmatch(name)]
