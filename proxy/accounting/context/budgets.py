"""An estimate of what each context budget would have saved, had the client compacted at it.

It follows the size that the prompt would have had under each, and holds the work equal.
"""

from proxy.ledger.record import Usage
from proxy.planning.context_history import BudgetedSizes
from routing_rules.models import Prices

BUDGETS = (100_000, 150_000, 200_000, 300_000)
SUMMARY_TOKENS = 6_000
REREAD_TOKENS = 35_000
"""What the client attaches and the model fetches again after a compaction."""

_REREAD_REQUESTS = 5
_RESTART_TOKENS = SUMMARY_TOKENS + REREAD_TOKENS


def under_budgets(
    last: BudgetedSizes | None,
    usage: Usage,
    fixed: int,
    prices: Prices,
    for_an_hour: bool,
    may_compact: bool = True,
) -> tuple[BudgetedSizes, tuple[tuple[int, float], ...]]:
    """The sizes after this call, and its signed saving under each budget that would change it.

    `fixed` is the size of the tools and the system prompt, which no compaction removes.
    Without `may_compact`, a compaction that is due waits for a later call.
    """
    sent = usage.prompt
    last = last or BudgetedSizes(sent, fixed)
    # Hidden thinking inflates later estimates of the fixed part.
    fixed, growth = min(fixed, last.fixed), max(sent - last.sent, 0)
    read, write = _read_and_write(usage, prices, for_an_hour)
    rewritten = max(sent - usage.cache_read - growth, 0)
    restart = fixed + _RESTART_TOKENS
    sizes, savings = {}, []
    for budget in BUDGETS:
        size = min(last.sizes.get(budget, sent) + growth, sent)
        dear = min(sent - size, rewritten)
        usd = dear * write + (sent - size - dear) * read
        # A compaction that frees less than it brings back would only be repeated.
        if may_compact and size > max(budget, restart + _RESTART_TOKENS):
            usd -= SUMMARY_TOKENS * prices.output + _RESTART_TOKENS * write
            usd -= (1 + _REREAD_REQUESTS) * restart * read
            size = restart
        if size < sent:
            sizes[budget] = size
            savings.append((budget, usd))
    return BudgetedSizes(sent, fixed, sizes), tuple(savings)


def _read_and_write(usage: Usage, prices: Prices, for_an_hour: bool) -> tuple[float, float]:
    if usage.input == usage.prompt:
        return prices.input, prices.input
    is_long = for_an_hour or usage.cache_write_1h
    return prices.cache_read, prices.cache_write_1h if is_long else prices.cache_write_5m
