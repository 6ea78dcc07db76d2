"""The dashboard of prompt cache use and prompt sizes."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana.generator.panels import (
    NUMBER,
    RED_FROM_ONE,
    SHARE,
    USD,
    WASTE,
    Panel,
    bars,
    figure,
    laid_out,
    lines,
    percentiles,
    ranking,
)
from grafana.generator.queries import RANGE, STEP, count, ratio, usd

_PROMPT = 'type!="output"'
_HIT_RATIO = "The share of prompt tokens that were read from the cache."
_MISSES = "What missed tokens cost beyond reading them."
_RETURN = "The cache writes that keep-alives spared."


def dashboard() -> Dashboard:
    return laid_out("cache", "Cache and context", _headlines(), _hits(), _waste(), _context())


def _hit_ratio(window: str) -> str:
    read = count("tokens", window, where='type="cache_read"')
    return ratio(read, count("tokens", window, where=_PROMPT))


def _headlines() -> list[Panel]:
    return [
        figure("Hit ratio", _HIT_RATIO, _hit_ratio(RANGE), SHARE).no_value("No traffic"),
        figure("Cost of misses", _MISSES, usd("cache_miss", RANGE), USD, WASTE),
        figure(
            "Keep-alive spend",
            "The gateway's own calls, which hold a cache through a pause.",
            usd("keepalive_spend", RANGE),
            USD,
        ),
        figure("Keep-alive return", _RETURN, usd("keepalive_return", RANGE), USD),
        figure(
            "Tokens saved",
            "Prompt tokens that re-encoding kept out.",
            count("saved_tokens", RANGE),
            NUMBER,
        ),
        figure(
            "Requests with tool search off",
            "Claude Code sent all its MCP tools up front. Set ENABLE_TOOL_SEARCH=true.",
            count("tool_search_off_requests", RANGE),
            NUMBER,
            RED_FROM_ONE,
        ),
    ]


def _hits() -> list[Panel]:
    return [
        lines("Hit ratio over time", _HIT_RATIO, {"hit ratio": _hit_ratio(STEP)}, SHARE).max(1),
        bars(
            "Prompt tokens by price class",
            "As upstream reported them.",
            {"{{type}}": count("tokens", STEP, by="type", where=_PROMPT)},
            NUMBER,
        ),
    ]


def _waste() -> list[Panel]:
    return [
        ranking(
            "Misses by cause",
            f"{_MISSES} `tokenthrift report` says where in the prompt each one began.",
            usd("cache_miss", RANGE, by="cause"),
            "cause",
            USD,
            WASTE,
        ),
        bars(
            "Keep-alive spend against return",
            f"{_RETURN} What they cost is below the line, and comes first.",
            {"return": usd("keepalive_return", STEP), "spend": f"-{usd('keepalive_spend', STEP)}"},
            USD,
        ),
    ]


def _context() -> list[Panel]:
    return [
        percentiles("Prompt size", "Tokens in a request's prompt.", "prompt_size_tokens", NUMBER),
        ranking(
            "Tokens saved by format",
            "Counted on every request that carries the re-encoded result.",
            count("saved_tokens", RANGE, by="format"),
            "format",
            NUMBER,
        ),
    ]
