"""The tests that `doctor --live` makes, starting with the features of each tier's model."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from proxy.cli.doctor import Checked, Finding, caching, in_rules, thinking
from proxy.cli.doctor.live_client import Halted, Inconclusive, LiveClient, LiveReply, user
from proxy.exact import Json
from routing_rules.catalogue import Model


async def live_findings(bench: LiveClient, *, slow: bool = False) -> AsyncIterator[Checked]:
    if not bench.models:
        yield "live tests", Finding("unknown", "the rules send every tier to another provider")
        return
    for topic, findings in _tests(bench, slow):
        try:
            async for finding in findings:
                yield topic, finding
        except Inconclusive as reason:
            yield topic, Finding("unknown", str(reason))
        except Halted as reason:
            fix = "check the key and --upstream, and try again"
            yield topic, Finding("problem", f"the tests stop here, as {reason}", fix)
            return


def _tests(client: LiveClient, slow: bool) -> Iterator[tuple[str, AsyncIterator[Finding]]]:
    """The tests by topic, cheapest first, so that a low spending limit covers the most."""
    for model in client.models:
        yield f"routing to {model.id}", accepts_request(client, model)
    cheapest = client.models[0]
    if cheapest.cache_markers:
        yield "string and block", caching.string_and_block(client)
        yield "lookback", caching.lookback(client)
    if cheapest.one_hour_ttl:
        yield "1h marker on a 5m entry", caching.hour_marker_on_short_entry(client)
        yield "5m marker on a 1h entry", caching.short_marker_on_hour_entry(client)
    if cheapest.keepalive:
        yield "keep-alive reads", caching.keepalive_reads(client)
        if slow:
            yield "keep-alive renews", caching.keepalive_renews(client)
    yield "moving a marker", thinking.moving_a_marker(client)
    yield "drop_block", thinking.drop_block(client)
    for model in client.models:
        yield f"thinking on {model.id}", thinking.readers(client, model)
    for model in client.models:
        if model.cache_markers:
            yield f"minimum on {model.id}", caching.minimum_size(client, model)


class _Feature(NamedTuple):
    name: str
    opt_out: str
    """The catalogue setting that says a model lacks it."""
    fields: Json | None = None
    message: Json | None = None
    """Members of a system message that follows the user's."""
    beta: str = ""


async def accepts_request(client: LiveClient, model: Model) -> AsyncIterator[Finding]:
    features = _features_of(model)
    together = await _ask(client, model, features)
    if not together.refusal:
        names = ", ".join(feature.name for feature in features) or "a plain request"
        yield Finding("ok", f"it takes {names}")
        return
    another_model = "name another model under `tiers:` in your rules file"
    if refusal := (await _ask(client, model, [])).refusal:
        yield Finding("problem", f"it refuses a plain request: {refusal}", another_model)
        return
    refused = [f for f in features if (await _ask(client, model, [f])).refusal]
    text = "it refuses {}, so requests that are routed to it will be sent twice: {}"
    if not refused:
        yield Finding("problem", text.format("these together", together.refusal), another_model)
        return
    names = ", ".join(feature.name for feature in refused)
    setting = f"models: {{{model.id}: {{{', '.join(f.opt_out for f in refused)}}}}}"
    yield Finding("problem", text.format(names, together.refusal), in_rules(setting))


def _features_of(model: Model) -> list[_Feature]:
    """The model's features that Claude Code uses in every request."""
    features = []
    if "adaptive" in model.thinking_types:
        others = ", ".join(kind for kind in model.thinking_types if kind != "adaptive")
        thinking = {"thinking": {"type": "adaptive"}}
        features.append(_Feature("adaptive thinking", f"thinking_types: [{others}]", thinking))
    effort = {"output_config": {"effort": "medium"}}
    if "medium" in model.efforts:
        features.append(_Feature("effort", "efforts: []", effort))
    if model.system_messages:
        brief = {"content": "Be brief."}
        features.append(_Feature("system messages", "system_messages: false", message=brief))
    if model.per_message_effort:
        beta = "mid-conversation-output-config-2026-07-01"
        opt_out = "per_message_effort: false"
        features.append(_Feature("per-message effort", opt_out, message=effort, beta=beta))
    return features


async def _ask(client: LiveClient, model: Model, features: Sequence[_Feature]) -> LiveReply:
    fields = {name: value for f in features for name, value in (f.fields or {}).items()}
    members = {name: value for f in features for name, value in (f.message or {}).items()}
    system = [{"role": "system", "content": [], **members}] if members else []
    betas = [feature.beta for feature in features if feature.beta]
    return await client.ask(model, [user("Say OK."), *system], betas=betas, **fields)
