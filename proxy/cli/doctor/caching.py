"""Tests of the upstream's prompt cache. All but the minimum size use the cheapest tier."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from proxy.cli.doctor import Finding, in_rules
from proxy.cli.doctor.live_client import Inconclusive, LiveClient, assistant, marked, user
from proxy.exact import Json
from proxy.ledger.record import Usage
from proxy.planning.lifetime import KEEPALIVE_INTERVAL
from proxy.prompt.blocks import FIVE_MINUTES
from proxy.prompt.prompt import LOOKBACK
from routing_rules.catalogue import Model

_NO_KEEPALIVES = in_rules("cache: {keepalive: {enabled: false}}")
_CLIENTS_TTL = in_rules("cache: {ttl: client}")
_JUST_OVER = (1.03, 1.12, 1.25)
"""The least, the aim and the most for a prompt that tests a minimum, as multiples of it."""
_SIZING_TRIES = 4
_LARGEST_MINIMUM = 4096


class _CacheEntry(NamedTuple):
    text: str
    tokens: int
    started: float


async def minimum_size(client: LiveClient, model: Model) -> AsyncIterator[Finding]:
    expected = size = max(model.min_cacheable, 128)
    usage = await _just_over(client, model, size)
    if usage.cache_write:
        yield Finding("ok", f"{usage.prompt:,} tokens are cached, as a minimum of {size:,} implies")
        return
    text = f"{usage.prompt:,} tokens are not cached, though the minimum is taken to be {size:,}"
    try:
        while not usage.cache_write and size < _LARGEST_MINIMUM:
            size *= 2
            usage = await _just_over(client, model, size)
    except Inconclusive as reason:
        text += f". The search for the real one stopped, as {reason}"
    if usage.cache_write:
        text += f"; {usage.prompt:,} are"
    else:
        size = max(_LARGEST_MINIMUM, 2 * expected)
    setting = f"models: {{{model.id}: {{min_cacheable: {size}}}}}"
    yield Finding(
        "problem", f"{text}. Short prompts will cost more than planned", in_rules(setting)
    )


async def string_and_block(client: LiveClient) -> AsyncIterator[Finding]:
    entry = await _write(client)
    if await _reads(client, entry, [user(entry.text), assistant("OK"), user(marked("Go on"))]):
        yield Finding("ok", "they share a cache entry, so a string can be wrapped to mark it")
    else:
        yield Finding(
            "problem",
            "an entry written for a text block is missed when the text comes as a string."
            " For clients that send strings, the gateway pays for writes that nothing reads",
            in_rules("cache: {markers: false}"),
        )


async def lookback(client: LiveClient) -> AsyncIterator[Finding]:
    entry = await _write(client)
    texts = [entry.text, *(f"Line {number}" for number in range(LOOKBACK - 2))]
    blocks = [*({"type": "text", "text": text} for text in texts), *marked("The end")]
    if await _reads(client, entry, [user(blocks)]):
        yield Finding("ok", f"a marker finds an entry {LOOKBACK - 1} blocks back")
    else:
        yield Finding(
            "problem",
            f"a marker misses an entry {LOOKBACK - 1} blocks back, so a turn that adds many blocks"
            " can pay for its history again",
            "no setting changes this. If `tokenthrift report` shows a loss on cache markers, "
            + in_rules("cache: {markers: false}"),
        )


async def hour_marker_on_short_entry(client: LiveClient) -> AsyncIterator[Finding]:
    entry = await _write(client)
    answer = await client.ask(client.models[0], [user(marked(entry.text, "1h"))])
    if answer.usage.cache_read >= entry.tokens:
        yield Finding("ok", "it reads the entry, so raising a TTL costs less than is planned for")
    elif answer.usage.cache_write_1h:
        yield Finding("ok", "it writes the entry again, which is the cost that is planned for")
    else:
        outcome = f"is refused: {answer.refusal}" if answer.refusal else "gets no 1-hour entry"
        yield Finding("problem", f"a 1-hour marker {outcome}", _CLIENTS_TTL)


async def short_marker_on_hour_entry(client: LiveClient) -> AsyncIterator[Finding]:
    entry = await _write(client, "1h")
    if await _reads(client, entry, [user(marked(entry.text))]):
        yield Finding("ok", "it reads the entry, so going back to the client's TTL loses nothing")
    else:
        text = "it misses the entry, so going back to the client's TTL pays for the history again"
        yield Finding("problem", text, _CLIENTS_TTL)


async def keepalive_reads(client: LiveClient) -> AsyncIterator[Finding]:
    entry = await _write(client)
    answer = await client.ask(client.models[0], [user(marked(entry.text))], max_tokens=0)
    if answer.refusal:
        yield Finding("problem", f"`max_tokens: 0` is refused: {answer.refusal}", _NO_KEEPALIVES)
    elif answer.usage.cache_read < entry.tokens:
        text = "`max_tokens: 0` misses the entry, so a keep-alive pays and keeps nothing alive"
        yield Finding("problem", text, _NO_KEEPALIVES)
    else:
        yield Finding("ok", "`max_tokens: 0` is accepted and reads the entry")


async def keepalive_renews(client: LiveClient) -> AsyncIterator[Finding]:
    """Tests that a keep-alive renews an entry, against a control entry that gets none."""
    interval = KEEPALIVE_INTERVAL[FIVE_MINUTES]
    neglected, kept = await _write(client), await _write(client)
    messages = [user(marked(kept.text))]
    await client.sleep(kept.started + interval - client.clock())
    if not await _reads(client, kept, messages, max_tokens=0):
        yield Finding("problem", f"after {interval} s it finds no entry", _NO_KEEPALIVES)
        return
    await client.sleep(kept.started + 2 * interval - client.clock())
    if not await _reads(client, kept, messages):
        text = "the entry expires all the same, so keep-alives are money lost"
        yield Finding("problem", text, _NO_KEEPALIVES)
    elif await _reads(client, neglected, [user(marked(neglected.text))]):
        raise Inconclusive(f"an entry with no keep-alive also lasted {2 * interval} s")
    else:
        yield Finding(
            "ok", f"the entry lasts {2 * interval} s, and one with no keep-alive does not"
        )


async def _write(client: LiveClient, ttl: str = "5m") -> _CacheEntry:
    model, started = client.models[0], client.clock()
    text = client.filler(model, 2.5 * max(model.min_cacheable, 512))
    usage = (await client.ask(model, [user(marked(text, ttl))])).accepted().usage
    client.calibrate(model, text, usage.prompt)
    if not (usage.cache_write_1h if ttl == "1h" else usage.cache_write):
        raise Inconclusive(f"{model.id} made no {ttl} entry for {usage.prompt:,} marked tokens")
    return _CacheEntry(text, usage.cache_write, started)


async def _reads(
    client: LiveClient, entry: _CacheEntry, messages: list[Json], max_tokens: int = 1
) -> bool:
    answer = await client.ask(client.models[0], messages, max_tokens=max_tokens)
    return answer.accepted().usage.cache_read >= entry.tokens


async def _just_over(client: LiveClient, model: Model, size: int) -> Usage:
    least, aim, most = (size * factor for factor in _JUST_OVER)
    for _ in range(_SIZING_TRIES):
        text = client.filler(model, aim)
        usage = (await client.ask(model, [user(marked(text))])).accepted().usage
        client.calibrate(model, text, usage.prompt)
        if (usage.prompt <= most) if usage.cache_write else (usage.prompt >= least):
            return usage
    raise Inconclusive(f"no prompt came close to {size:,} tokens")
