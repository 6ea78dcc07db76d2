"""The tests that `doctor --live` makes, in order."""

from collections.abc import AsyncIterator, Iterator

from proxy.cli.doctor import Checked, Finding, caching, thinking, tiers
from proxy.cli.doctor.live_client import Halted, Inconclusive, LiveClient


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
        yield f"routing to {model.id}", tiers.accepts_request(client, model)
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
