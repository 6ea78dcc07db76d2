"""PromQL for how much a counter grew: exactly with the recording rules, or else as an estimate.

grafana/prometheus/recording.yml says why `increase()` alone will not do.
"""

START = "tokenthrift_start_time_seconds"

_RECORDED = 'tokenthrift:counter:growth{counter="tokenthrift_spend_usd_total"}'
_GATEWAY = "on (job, instance)"


def recorded(counter: str, window: str, by: str = "", where: str = "") -> str:
    """The sum of the growth that the rules recorded."""
    matchers = ", ".join(filter(None, (f'counter="{counter}"', where)))
    return f"{_sum(by)}(sum_over_time(tokenthrift:counter:growth{{{matchers}}}[{window}]))"


def estimated(counter: str, window: str, by: str = "", where: str = "", start: str = "") -> str:
    """The growth that the scrapes alone show. `start` is the window's, if it is known.

    In order of preference:
    1. a plain difference, if the counter never fell;
    2. `increase()`, if it fell and that is more than any one process counted;
    3. all of a new series, unless that may be a gateway's past from before it was scraped;
    4. `increase()`.
    """
    series = f"{counter}{{{where}}}" if where else counter
    within, before = f"{series}[{window}]", f"{series} offset {window}"
    start = start or f"scalar(last_over_time(vector(time())[1m:1m] offset {window}))"
    watched = f"{START} offset {window} or min_over_time({START}[{window}]) >= {start}"
    ways = (
        f"last_over_time({within}) - {before} >= 0 unless resets({within}) > 0",
        f"increase({within}) > max_over_time({within}) and resets({within}) > 0",
        f"max_over_time({within}) unless {before} and {_GATEWAY} ({watched})",
        f"increase({within})",
    )
    return f"{_sum(by)}({' or '.join(ways)})"


def either(exact: str, estimate: str, span: str) -> str:
    """`exact` if the rules ran throughout the `span` before the query's end, or else `estimate`.

    The choice holds for every series and step, so nothing is counted both ways.
    """
    # The offset allows for the wait between a gateway's first scrape and the rules' next run.
    unrecorded = f"({START} and {START} offset 10m unless {_GATEWAY} {_RECORDED})"
    is_covered = (
        f"(last_over_time({_RECORDED}[{span}] @ end())"
        f" unless on () count_over_time({unrecorded}[{span}:1h] @ end())"
        f" unless on () count_over_time({unrecorded}[1m:1m] @ end() offset {span}))"
    )
    return f"(\n  {exact} and on () {is_covered}\nor\n  {estimate} unless on () {is_covered}\n)"


def _sum(by: str) -> str:
    return f"sum by ({by}) " if by else "sum"
