"""Safety refusals and server-side fallback: what a reply reports, and how much of it is billed."""

from proxy.simulator.replies import Reply
from proxy.simulator.wire import Json

_ALWAYS_BILLED = ("bio", "frontier_llm", "reasoning_extraction")
_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def with_refusal(message: Json, reply: Reply) -> Json:
    """The message with its refusal's details, or as the fallback model's after a declined try."""
    details = {"type": "refusal", "category": reply.category}
    if message["stop_reason"] == "refusal":
        message = {**message, "stop_details": details}
    if reply.fallback is None:
        return message
    usage, (model, written) = message["usage"], reply.fallback
    declined = {**usage, "type": "message", "model": message["model"], "output_tokens": written}
    prompt = sum(usage[name] for name in _COUNTS)
    # The fallback model has a cache of its own, which is taken to be cold.
    served = dict.fromkeys(_COUNTS, 0) | {"input_tokens": prompt, "cache_creation": None}
    served["output_tokens"] = usage["output_tokens"]
    steps = [declined, {**served, "type": "fallback_message", "model": model}]
    hop = {"from": {"model": message["model"]}, "to": {"model": model}, "trigger": details}
    return {
        **message,
        "model": model,
        "content": [{"type": "fallback", **hop}, *message["content"]],
        "usage": {**usage, **served, "iterations": steps},
    }


def billable(usage: Json, message: Json, reply: Reply) -> Json:
    """The usage without an attempt that was declined before any output, in most categories."""
    if reply.category in _ALWAYS_BILLED:
        return usage
    if reply.fallback and not reply.fallback[1]:
        return {**usage, "iterations": usage.get("iterations", [])[1:]}
    is_empty_refusal = message["stop_reason"] == "refusal" and not message["usage"]["output_tokens"]
    return {} if is_empty_refusal else usage
