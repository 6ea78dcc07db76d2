"""Tests of what the upstream does with signed thinking."""

from collections.abc import AsyncIterator
from typing import Any

from proxy.cli.doctor import Finding, in_rules
from proxy.cli.doctor.live_client import (
    THINKING_TOKENS,
    Inconclusive,
    LiveClient,
    LiveReply,
    assistant,
    marked,
    user,
)
from proxy.exact import Json
from proxy.prompt.render import DROP_BLOCK_BETA
from routing_rules.catalogue import Model

_QUESTION = (
    "Work this out before you answer, then give the number alone. How many integers from 1 to 250"
    " are divisible by 3 or by 7, but not by both?"
)
_ADAPTIVE = {"type": "adaptive"}
_BINDING_ERROR = "bound to a different conversation"
_NO_REWRITES = in_rules("formats: {enabled: false}")


async def moving_a_marker(client: LiveClient) -> AsyncIterator[Finding]:
    model = _checking_model(client)
    _, reply, _ = history = await _history(client, model)
    # The beta makes a silent loss visible, where the upstream takes it.
    betas = [DROP_BLOCK_BETA]
    if (await _resend(client, model, history, betas)).refusal:
        betas = []
        (await _resend(client, model, history)).accepted()
    answer = await _resend(client, model, [user(_QUESTION), reply, user(marked("Thanks."))], betas)
    if not answer.refusal and not _dropped(answer):
        yield Finding("ok", "earlier thinking stays valid")
        return
    outcome = f"gets the request refused: {answer.refusal}" if answer.refusal else "loses thinking"
    yield Finding("problem", f"it {outcome}", in_rules("cache: {markers: false, ttl: client}"))


async def drop_block(client: LiveClient) -> AsyncIterator[Finding]:
    model = _checking_model(client)
    _, *rest = history = await _history(client, model)
    (await _resend(client, model, history)).accepted()
    edited = [user("An edited question."), *rest]
    plain = await _resend(client, model, edited)
    if not plain.refusal:
        yield Finding("ok", f"{model.id} accepts an edited history, so no recovery is needed")
        return
    stranded = "A conversation whose rewrite records are lost could not go on"
    if _BINDING_ERROR not in plain.refusal:
        text = f"the gateway would not recognise this refusal: {plain.refusal}. {stranded}"
        yield Finding("problem", text, _NO_REWRITES)
        return
    binding = {"prefix_mismatch_behavior": "drop_block"}
    answer = await _resend(client, model, edited, betas=[DROP_BLOCK_BETA], block_binding=binding)
    if answer.refusal:
        yield Finding("problem", f"it is refused: {answer.refusal}. {stranded}", _NO_REWRITES)
    else:
        yield Finding("ok", "an edited history is refused, and `drop_block` recovers from that")


async def readers(client: LiveClient, reader: Model) -> AsyncIterator[Finding]:
    reads = set(reader.reads_thinking) - {reader.id}
    for producer in client.models:
        if producer is reader:
            continue
        try:
            history = await _history(client, producer)
            answer = (await _resend(client, reader, history, betas=[DROP_BLOCK_BETA])).accepted()
            is_read = not _dropped(answer)
            if is_read and "input_transformations" not in answer.message:
                # With nothing said either way, the size of the prompt tells.
                bare = [history[0], assistant("OK"), history[2]]
                plain = (await _resend(client, reader, bare, betas=[DROP_BLOCK_BETA])).accepted()
                is_read = answer.usage.prompt > plain.usage.prompt
        except Inconclusive as reason:
            yield Finding("unknown", f"for {producer.id}, {reason}")
            continue
        text = f"it {'reads' if is_read else 'does not read'} {producer.id}'s thinking"
        if is_read == reader.reads_thinking_of(producer.id):
            yield Finding("ok", f"{text}, as assumed")
            continue
        reads ^= {producer.id}
        setting = f"models: {{{reader.id}: {{reads_thinking: [{', '.join(sorted(reads))}]}}}}"
        text += ", against the catalogue, so a switch between them is priced wrongly"
        yield Finding("problem", text, in_rules(setting))


def _checking_model(client: LiveClient) -> Model:
    """A model that checks thinking against its prefix, from the middle tier if possible."""
    ordered = [*client.models[1:], client.models[0]]
    return next((model for model in ordered if model.checks_thinking_prefix), ordered[0])


async def _history(client: LiveClient, model: Model) -> list[Json]:
    """A marked question, a reply that has this model's thinking, and a next turn."""
    if "adaptive" not in model.thinking_types:
        raise Inconclusive(f"{model.id} has no adaptive thinking")
    if model.id not in client.signed_histories:
        question = user(marked(_QUESTION))
        effort = {"output_config": {"effort": "high"}} if "high" in model.efforts else {}
        fields: dict[str, Any] = {"thinking": _ADAPTIVE, **effort}
        answer = await client.ask(model, [question], max_tokens=THINKING_TOKENS, **fields)
        blocks = _objects(answer.accepted().message.get("content"))
        thought = [b for b in blocks if b.get("signature") or b.get("type") == "redacted_thinking"]
        reply = assistant([*thought[:1], {"type": "text", "text": "OK"}])
        client.signed_histories[model.id] = [question, reply, user("Thanks.")] if thought else []
    if not client.signed_histories[model.id]:
        raise Inconclusive(f"{model.id} answered without signed thinking")
    return client.signed_histories[model.id]


async def _resend(
    client: LiveClient,
    model: Model,
    messages: list[Json],
    betas: list[str] | None = None,
    **thinking: Any,
) -> LiveReply:
    if "adaptive" not in model.thinking_types:
        raise Inconclusive(f"{model.id} has no adaptive thinking")
    return await client.ask(model, messages, betas=betas or (), thinking=_ADAPTIVE | thinking)


def _dropped(answer: LiveReply) -> bool:
    changes = _objects(answer.message.get("input_transformations"))
    return any(change.get("type") == "thinking_dropped" for change in changes)


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
