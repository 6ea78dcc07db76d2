"""The tests that `doctor --live` makes, in order."""

from collections.abc import AsyncIterator, Iterator

from proxy.cli.doctor import Checked, Finding, caching, thinking, tiers
from proxy.cli.doctor.bench import Bench, Halted, Inconclusive


async def live_findings(bench: Bench, *, slow: bool = False) -> AsyncIterator[Checked]:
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


def _tests(bench: Bench, slow: bool) -> Iterator[tuple[str, AsyncIterator[Finding]]]:
    """The cheap ones first, so that a small sum settles the most."""
    for model in bench.models:
        yield f"routing to {model.id}", tiers.accepts_request(bench, model)
    cheapest = bench.models[0]
    if cheapest.cache_markers:
        yield "string and block", caching.string_and_block(bench)
        yield "lookback", caching.lookback(bench)
    if cheapest.one_hour_ttl:
        yield "1h marker on a 5m entry", caching.hour_marker_on_short_entry(bench)
        yield "5m marker on a 1h entry", caching.short_marker_on_hour_entry(bench)
    if cheapest.keepalive:
        yield "keep-alive reads", caching.keepalive_reads(bench)
        if slow:
            yield "keep-alive renews", caching.keepalive_renews(bench)
    yield "moving a marker", thinking.moving_a_marker(bench)
    yield "drop_block", thinking.drop_block(bench)
    for model in bench.models:
        yield f"thinking on {model.id}", thinking.readers(bench, model)
    for model in bench.models:
        if model.cache_markers:
            yield f"minimum on {model.id}", caching.minimum_size(bench, model)
