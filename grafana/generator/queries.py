"""PromQL for the panels.

Counters are read through `tokenthrift:counter:growth`, whose samples add up exactly.
grafana/prometheus/recording.yml says why `increase()` will not do.
"""

RANGE = "$__range"
STEP = "$__interval"

BILLING = "billing"
"""The variable that chooses billed or notional dollars. Its value is their series' prefix."""

_DAY = 86_400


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
    """The month's spend so far (the panel's range), plus the rest at the last week's pace.

    The pace is over calendar time, so nights and weekends count, and over at least a day, so a
    first busy hour is not taken for the whole month.
    """
    scrapes = "timestamp(tokenthrift_start_time_seconds)[30d:5m]"
    first_scraped = f"min(min_over_time({scrapes}) or vector(time()))"
    watched = f"clamp(time() - {first_scraped}, {_DAY}, {7 * _DAY})"
    remaining = f"(days_in_month() * {_DAY} - $__range_s)"
    return f"{usd('spend', RANGE)} + {usd('spend', '7d')} / {watched} * {remaining}"


def _growth(counter: str, window: str, by: str, where: str = "") -> str:
    matchers = ", ".join(filter(None, (f'counter="{counter}"', where)))
    total = f"sum by ({by}) " if by else "sum"
    return f"{total}(sum_over_time(tokenthrift:counter:growth{{{matchers}}}[{window}]))"
