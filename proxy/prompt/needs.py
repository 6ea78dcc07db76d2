"""What a request asks of the model that serves it."""

from typing import Any

from proxy.prompt.prompt import TOOLS, Prompt
from routing_rules.compatibility import Needs

_FORCED_CHOICES = ("any", "tool")


def needs_of(prompt: Prompt, betas: frozenset[str], prompt_tokens: int) -> Needs:
    unusual = prompt.unusual_messages
    edits = prompt.option("context_management", "edits")
    edit_types = frozenset(
        str(edit.get("type")) for edit in _listed(edits) if isinstance(edit, dict)
    )
    max_tokens = prompt.setting("max_tokens")
    return Needs(
        prompt_tokens=prompt_tokens,
        max_tokens=max_tokens if isinstance(max_tokens, int) else 0,
        thinking=_named(prompt.option("thinking", "type")),
        effort=_named(prompt.option("output_config", "effort")),
        per_message_effort=any(message.sets_effort for message in unusual),
        forced_tool_choice=prompt.option("tool_choice", "type") in _FORCED_CHOICES,
        prefill=prompt.sections[-1].role == "assistant",
        sampling=any(
            prompt.setting(name) is not None for name in ("temperature", "top_p", "top_k")
        ),
        system_messages=any(message.role == "system" for message in unusual),
        compaction=any(
            block.kind == "compaction" for message in unusual for block in message.blocks
        )
        or prompt.setting("compaction") is not None
        or any(edit.startswith("compact_") for edit in edit_types),
        context_edits=edit_types,
        fast=prompt.setting("speed") == "fast",
        inference_geo=prompt.setting("inference_geo") is not None,
        tool_types=frozenset(block.tool_type for block in prompt.sections[TOOLS].blocks)
        - {"", "custom"},
        fallbacks=prompt.setting("fallbacks") is not None,
        media_count=prompt.media,
        betas=betas,
    )


def keepalive_obstacle(prompt: Prompt) -> str | None:
    """Why the provider would refuse this request with `max_tokens: 0`, if it would."""
    if prompt.thread:
        return "a server-held thread"
    if prompt.option("thinking", "type") == "enabled":
        return "a manual thinking budget"
    if prompt.option("output_config", "format") or prompt.setting("output_format"):
        return "a structured output format"
    if prompt.option("tool_choice", "type") in _FORCED_CHOICES:
        return "a forced tool choice"
    return None


def _named(value: Any) -> str | None:
    return None if value is None else str(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
