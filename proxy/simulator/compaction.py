"""Server-side compaction: when it happens, and what the model reads afterwards."""

from dataclasses import replace

from proxy.simulator.blocks import Block
from proxy.simulator.replies import Reply
from proxy.simulator.request import ParsedRequest

_DEFAULT_TRIGGER = 150_000
_SUMMARY = {"type": "compaction", "content": "A summary of the conversation so far."}
_SUMMARY_TOKENS = 500


def since_compaction(messages: list[Block]) -> list[Block]:
    """The newest summary takes the place of all before it."""
    summaries = [n for n, block in enumerate(messages) if block.type == "compaction"]
    return messages[max(summaries, default=0) :]


def with_compaction(reply: Reply, request: ParsedRequest, prompt_tokens: int) -> Reply:
    """The reply as it is if the request asks for a summary, or has reached its trigger."""
    if "compaction" in request.params:
        return Reply([_SUMMARY], stop_reason="compaction")
    for edit in request.option("context_management", "edits") or ():
        if not isinstance(edit, dict) or edit.get("type") != "compact_20260112":
            continue
        if prompt_tokens < (edit.get("trigger") or {}).get("value", _DEFAULT_TRIGGER):
            continue
        if edit.get("pause_after_compaction"):
            return Reply([_SUMMARY], stop_reason="compaction")
        step = {
            "type": "compaction",
            "input_tokens": _SUMMARY_TOKENS,
            "output_tokens": _SUMMARY_TOKENS,
        }
        steps = [*reply.more_iterations, step]
        return replace(reply, content=[_SUMMARY, *reply.blocks], more_iterations=steps)
    return reply
