"""The dashboard of window fill, repeated work and the holdout."""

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

_TOOL = "project, server, tool"
_NEVER_CALLED = (
    f"{usd('tool_schema', RANGE, by=_TOOL)} unless {count('tool_calls', RANGE, by=_TOOL)} > 0"
)
_UNUSED = "Schemas of tools that the project never called in this range."
_DEBT = "Files and explanations that an earlier conversation in the project already had."
_SIDES = "In the 20 tool rounds on each side of a compaction."
_ARMS = "With `holdout` set in the rules. `tokenthrift report` says if the gap is more than chance."


def dashboard() -> Dashboard:
    rows = _headlines(), _window(), *_compaction_tax(), _costs(), _tools(), _trims(), _holdout()
    return laid_out("context", "Rot and rework", *rows)


def _headlines() -> list[Panel]:
    rereads, reads = (
        count("tool_events", RANGE, where=f'event="{e}"') for e in ("rereads", "reads")
    )
    return [
        figure("Context debt", _DEBT, usd("context_debt", RANGE), USD, WASTE),
        figure("Schemas never called", _UNUSED, f"sum({_NEVER_CALLED})", USD, WASTE),
        figure(
            "Reads that are re-reads",
            "At least half of their lines had already been read in the conversation.",
            ratio(rereads, reads),
            SHARE,
        ).no_value("No reads"),
        figure(
            "Advised to start afresh",
            "Requests over 75% full, or after the same error five times running.",
            count("advised_requests", RANGE),
            NUMBER,
            RED_FROM_ONE,
        ),
    ]


def _window() -> list[Panel]:
    return [
        percentiles("Window fill", "Counting the untrimmed size.", "window_fill_ratio", SHARE),
        bars(
            "Where prompt tokens go",
            "`repeats` are results that were already in the prompt.",
            {"{{part}}": count("context_tokens", STEP, by="part")},
            NUMBER,
        ),
    ]


def _compaction_tax() -> list[list[Panel]]:
    def by_side(title: str, part: str, whole: str, unit: str = SHARE) -> Panel:
        sums = (count("compaction_events", RANGE, "side", f'event=~"{e}"') for e in (part, whole))
        return _compared(f"Compaction: {title}", _SIDES, ratio(*sums), "side", unit)

    return [
        [
            figure("Compactions", "By clients or upstream.", count("compactions", RANGE), NUMBER),
            by_side("tool error rate", "errors", "calls"),
            by_side("recovery within three rounds", "recovered", "recovered|unrecovered"),
        ],
        [
            by_side("blind retries per error", "blind_retries", "errors"),
            by_side("tools per round", "calls", "rounds", NUMBER),
            by_side("reads that are re-reads", "rereads", "reads"),
        ],
    ]


def _costs() -> list[Panel]:
    by_project, by_server = (f"sum by ({by}) ({_NEVER_CALLED})" for by in ("project", "server"))
    return [
        ranking("Context debt by kind", _DEBT, usd("context_debt", RANGE, "kind"), "kind", USD),
        ranking("Never called, by project", _UNUSED, by_project, "project", USD, WASTE),
        ranking("Never called, by MCP server", _UNUSED, _top(by_server), "server", USD, WASTE),
    ]


def _tools() -> list[Panel]:
    last_used = "max by (tool) (max_over_time(tokenthrift_tool_last_used_timestamp_seconds[{}]))"
    return [
        ranking(
            "Costliest tools",
            "Calls and results, when first sent. `tokenthrift report --context` adds the files.",
            _top(usd("tool_use", RANGE, by="tool")),
            "tool",
            USD,
        ),
        ranking(
            "Longest unused tools",
            "Time since the last call, of the tools that have had one.",
            _top(f"time() - {last_used.format(RANGE)}"),
            "tool",
            "s",
        ),
    ]


def _trims() -> list[Panel]:
    return [
        lines(
            "Trims",
            "By strategy. The cost dashboard has what they saved.",
            {"{{strategy}}": count("trims", STEP, by="strategy")},
            NUMBER,
        ),
        figure(
            "Tokens trimmed",
            "Counted on every request that they were kept out of.",
            count("trimmed_tokens", RANGE),
            NUMBER,
        ).height(8),
        figure(
            "Fetched again after a trim",
            "Already taken off the saving from trimming.",
            usd("trim_reread", RANGE),
            USD,
            WASTE,
        ).height(8),
    ]


def _holdout() -> list[Panel]:
    def events(name: str) -> str:
        return count("arm_events", RANGE, by="arm", where=f'event="{name}"')

    measures = (
        ("dollars per conversation", usd("arm_spend", RANGE, by="arm"), "conversations", USD),
        ("requests per user turn", events("requests"), "user_turns", NUMBER),
        ("tool error rate", events("tool_errors"), "tool_calls", SHARE),
    )
    return [
        _compared(f"Holdout: {title}", _ARMS, ratio(part, events(whole)), "arm", unit)
        for title, part, whole, unit in measures
    ]


def _compared(title: str, about: str, query: str, label: str, unit: str) -> Panel:
    return ranking(title, about, query, label, unit, keep_zeros=True).height(4)


def _top(query: str) -> str:
    return f"topk(10, {query})"
