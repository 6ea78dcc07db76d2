"""What a call is booked at, for usage whose dollars can be worked out by hand."""

import pytest

from proxy.ledger.record import Usage
from proxy.planning.context import Rewrites
from proxy.prompt.render import Rewrite
from tests.support.agent import BYPASS, CODE, pin
from tests.support.simulated_api import HAIKU, OPUS, SHORT, SONNET

MILLION = 1_000_000
NO_CACHE = {"cache": {"markers": False}}


def usd(*tokens_and_prices):
    return pytest.approx(sum(tokens * price for tokens, price in tokens_and_prices) / MILLION)


@pytest.mark.parametrize(
    ("model", "usage", "output", "expected"),
    [
        (OPUS, Usage(input=1000), 100, [(1000, 4), (100, 20)]),
        (OPUS, Usage(10, 2000, 300, 400), 0, [(10, 4), (2000, 0.2), (300, 5), (400, 8)]),
        (SONNET, Usage(cache_read=50_000), 10, [(50_000, 0.1), (10, 10)]),
        (HAIKU, Usage(input=100_000), 10, [(100_000, 0.1), (10, 0.5)]),
        (HAIKU, Usage(input=100_001), 10, [(100_001, 0.5), (10, 2.5)]),
    ],
)
def test_an_unchanged_call_costs_its_usage_and_saves_nothing(
    session, model, usage, output, expected
):
    record = session(model=model, marker=SHORT).turn(CODE, BYPASS, usage=usage, output=output)
    assert record.actual_usd == usd(*expected)
    assert (record.baseline_usd, record.savings) == (record.actual_usd, {})


@pytest.mark.parametrize(
    ("requested", "input_price", "output_price", "tokens"),
    [
        (OPUS, 4, 20, 26_000),
        # Its tokenizer makes 1 token where Sonnet 5.6's makes 1.3.
        ("claude-opus-4-6", 5, 25, 20_000),
    ],
)
def test_a_routed_prompt_is_priced_in_the_requested_models_tokens(
    session, requested, input_price, output_price, tokens
):
    each = session("balanced", NO_CACHE, model=requested, size=27_000)
    record = each.turn(CODE, pin("sonnet"), usage=Usage(input=26_000), output=100)
    assert (record.model, record.actual_usd) == (SONNET, usd((26_000, 2), (100, 10)))
    assert record.baseline_usd == usd((tokens, input_price), (100, output_price))
    assert record.savings == {"routing": pytest.approx(record.baseline_usd - record.actual_usd)}


def test_markers_lose_on_the_write_and_gain_on_the_read(session):
    each = session("lossless", {"cache": {"ttl": "client"}})
    first = each.turn(CODE, usage=Usage(cache_write_5m=30_000))
    second = each.turn(CODE, usage=Usage(cache_read=30_000, cache_write_5m=100))
    assert first.savings == {"cache_markers": usd((30_000, 4 - 5))}
    assert second.savings == {"cache_markers": usd((30_000, 4 - 0.2), (100, 4 - 5))}


def test_an_hour_loses_on_the_write_and_gains_after_a_pause(session):
    each = session("lossless", {"cache": {"ttl": "1h"}}, marker=SHORT)
    first = each.turn(CODE, usage=Usage(cache_write_1h=30_000))
    each.now += 1200
    second = each.turn(CODE, usage=Usage(cache_read=30_000, cache_write_1h=100))
    assert first.savings == {"cache_lifetime": usd((30_000, 5 - 8))}
    assert second.savings == {"cache_lifetime": usd((30_000, 5 - 0.2), (100, 5 - 8))}


def test_each_lever_is_priced_with_those_before_it_applied(session):
    each = session("balanced", {"cache": {"ttl": "client"}})
    shorter = Rewrites(
        [Rewrite(block=3, span=(0, 0), literal=b"", format="toon", tokens_saved=2000)]
    )
    planned = each.plan(CODE, pin("sonnet"), rewrites=shorter)
    sent = planned.usage.prompt
    record = each.answer(planned, Usage(cache_write_5m=sent))
    assert record.tokens_saved == {"toon": 3000}
    assert record.savings == {
        "cache_markers": usd((sent + 3000, 4 - 5)),
        "formats": usd((3000, 5)),
        "routing": usd((sent, 5 - 2.5)),
    }
    assert record.baseline_usd == usd((sent + 3000, 4))
