"""PromQL for the panels. `count` and `usd` work with and without the recording rules."""

from grafana.generator.growth import START, either, estimated, recorded

RANGE = "$__range"
STEP = "$__interval"

BILLING = "billing"
"""The variable that chooses billed or notional dollars. Its value is their series' prefix."""

IS_EXACT = either("vector(1)", "vector(0)", RANGE)

_HOUR, _DAY = 3600, 86_400
# A month, and as long again for a range that was zoomed out into the future.
_LOOKBACK = "62d"
# Prometheus 2 would count a sample on the edge of two full hours in both.
_ONE_HOUR = "3599999ms"


def count(name: str, window: str, by: str = "", where: str = "") -> str:
    """How much `tokenthrift_NAME_total` grew."""
    return _growth(f"tokenthrift_{name}_total", window, by, where)


def usd(name: str, window: str, by: str = "") -> str:
    return _growth(f"${{{BILLING}}}_{name}_usd_total", window, by)


def net_usd(name: str, window: str, by: str = "") -> str:
    return f"{usd(f'{name}_gains', window, by)} - {usd(f'{name}_losses', window, by)}"


def ratio(part: str, whole: str) -> str:
    """A quotient that is absent, rather than NaN, while there is no traffic."""
    return f"({part}) / ({whole} > 0)"


def quantile(histogram: str, share: float) -> str:
    buckets = f"sum by (le) (rate(tokenthrift_{histogram}_bucket[$__rate_interval]))"
    return f"histogram_quantile({share}, {buckets})"


def month_projection() -> str:
    """The month's spend so far, plus the rest at the last week's pace.

    It is as of the last scrape before the range's end, and the range's length plays no part.
    The pace is over calendar time, so nights and weekends count, and over at least a day, so a
    first busy hour is not taken for the whole month.
    """
    scrapes = f'(timestamp(up{{job="tokenthrift"}}) or timestamp({START}))'
    recent, earlier = f"{scrapes}[1h:1m] @ end() offset -1m", f"{scrapes}[31d:1h] @ end()"
    now = f"max(max_over_time({recent}) or max_over_time({earlier}))"
    first_scraped = f"min(min_over_time(timestamp({START})[38d:15m]) or vector(time()))"

    def spent(when: str) -> str:
        """The sum of the clock hours whose ends meet a condition, with the one under way."""
        spend = f"${{{BILLING}}}_spend_usd_total"
        exact, estimate = (
            f"sum_over_time(({hour} and on () {when})[{_LOOKBACK}:1h] offset -{_ONE_HOUR})"
            for hour in (
                recorded(spend, _ONE_HOUR),
                estimated(spend, _ONE_HOUR, start=f"time() - {_HOUR}"),
            )
        )
        return f"({either(exact, estimate, _LOOKBACK)} or vector(0))"

    this_month = spent(f"month(vector(time() - 1)) == month({now})")
    this_week = spent(f"vector(time()) > {now} - {7 * _DAY}")
    watched = f"clamp({now} - {first_scraped}, {_DAY}, {7 * _DAY} + scalar({now}) % {_HOUR})"
    remaining = f"((days_in_month({now}) - day_of_month({now}) + 1) * {_DAY} - {now} % {_DAY})"
    return f"{this_month} + {this_week} / {watched} * {remaining}"


def _growth(counter: str, window: str, by: str, where: str = "") -> str:
    exact, estimate = (way(counter, window, by, where) for way in (recorded, estimated))
    return either(exact, estimate, RANGE)
