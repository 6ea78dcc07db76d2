"""What each preset saves on recorded conversations, as billed by the simulator.

uv run python -m benchmarks.savings [DATA_FOLDER]

Every figure compares two runs: the client alone, and the same client through the gateway.
"""

import asyncio
import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.data import data_argument
from benchmarks.lifetimes import compare
from benchmarks.tables import heading, row
from proxy.replay.reading import read_recordings
from proxy.replay.recording import ClientCache, Recording
from proxy.replay.runner import Client, Result, replay
from routing_rules.loader import RuleSet, load_rules

MODEL = "claude-opus-5-6"
CODING = ("claude-code-entire-cli", "claude-code-git-sync")
UNCACHED = ("livemcpbench", "tau-bench-airline", "tau2-bench")

SIX_KEEPALIVES = """
extends: lossless
cache: {ttl: client, keepalive: {policy: fixed, max_count: 6}}
"""


def rules_from(text: str) -> RuleSet:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rules.yaml"
        path.write_text(text)
        return load_rules(str(path))


def billed(result: Result, sources: Sequence[str]) -> float:
    return sum(each.billed_usd for each in result.played if each.recording.source in sources)


def saved(result: Result, direct: Result, sources: Sequence[str]) -> float:
    return 1 - billed(result, sources) / billed(direct, sources)


def tier_mix(result: Result, sources: Sequence[str]) -> str:
    tiers = Counter(
        record.tier
        for each in result.played
        if each.recording.source in sources
        for record in each.records
        if record.kind == "request"
    )
    shares = (f"{tiers[tier] / tiers.total():.0%}" for tier in ("haiku", "sonnet", "opus"))
    return " / ".join(shares) if tiers else ""


async def run(
    recordings: Sequence[Recording], rules: RuleSet | None, cache: ClientCache, model: str = MODEL
) -> Result:
    result = await replay(recordings, rules, Client(model, cache))
    if result.refused:
        raise click.ClickException(f"refused: {result.refused[0]}")
    return result


async def measure(recordings: Sequence[Recording]) -> list[str]:
    """Prints the tables, and returns the targets that were missed."""
    coding = [each for each in recordings if each.source in CODING]
    uncached = [each for each in recordings if each.source in UNCACHED]
    sources = sorted({each.source for each in recordings})
    lossless, balanced = load_rules("lossless"), load_rules("balanced")

    direct = await run(recordings, None, "5m")
    results = {
        "Six fixed keep-alives": await run(coding, rules_from(SIX_KEEPALIVES), "5m"),
        "`lossless`": await run(recordings, lossless, "5m"),
        "`balanced`": await run(recordings, balanced, "5m"),
        "`aggressive`": await run(recordings, load_rules("aggressive"), "5m"),
        "Always Sonnet, no gateway": await run(coding, None, "5m", "claude-sonnet-5-6"),
    }
    title = f"Claude Code, caching for 5 minutes: ${billed(direct, CODING):.2f} directly"
    heading(title, "", "Saved", *CODING, "Requests on Haiku / Sonnet / Opus")
    for name, result in results.items():
        shares = (f"{saved(result, direct, group):.1%}" for group in (CODING, *zip(CODING)))
        row(name, *shares, tier_mix(result, CODING))

    names = ("`lossless`", "`balanced`", "`aggressive`")
    presets = [results[name] for name in names]
    heading("Every source, caching for 5 minutes", "Source", "Direct", *names)
    for source in sources:
        shares = (f"{saved(result, direct, [source]):.1%}" for result in presets)
        row(source, f"${billed(direct, [source]):.2f}", *shares)

    heading("Other clients", "Client", "Direct", "`lossless`", "`balanced`")
    others: dict[ClientCache, float] = {}
    cases: list[tuple[str, ClientCache, list[Recording]]] = [
        ("Claude Code, caching for 1 hour", "1h", coding),
        ("API agents with no markers", "none", uncached),
    ]
    for name, cache, chosen in cases:
        alone = await run(chosen, None, cache)
        both = [saved(await run(chosen, r, cache), alone, sources) for r in (lossless, balanced)]
        others[cache] = both[0]
        row(name, f"${alone.billed_usd:.2f}", *(f"{share:.1%}" for share in both))

    records = presets[1].records
    print(
        f"\n`balanced` ledger: actual ${sum(r.actual_usd for r in records):.2f} against a bill of "
        f"${presets[1].billed_usd:.2f}; baseline ${sum(r.baseline_usd for r in records):.2f} "
        f"against a direct bill of ${direct.billed_usd:.2f}"
    )
    targets = {
        "lossless saves 20% on Claude Code": saved(presets[0], direct, CODING) >= 0.20,
        "balanced saves 42% on Claude Code": saved(presets[1], direct, CODING) >= 0.42,
        "balanced loses on no source": all(saved(presets[1], direct, [s]) >= 0 for s in sources),
        "aggressive saves 50% on Claude Code": saved(presets[2], direct, CODING) >= 0.50,
        "aggressive is nowhere dearer": all(
            saved(presets[2], presets[1], [s]) >= 0 for s in sources
        ),
        "lossless saves 72% with no markers": others["none"] >= 0.72,
    }
    return [target for target, is_met in targets.items() if not is_met]


@click.command(help=__doc__)
@data_argument
@click.option("--timing/--no-timing", default=True, help="Also compare lifetimes on timing traces.")
def main(data: Path, timing: bool) -> None:
    logging.disable(logging.WARNING)
    corpus = data / "corpus"
    missed = asyncio.run(measure(read_recordings([corpus / "conversations"]).recordings))
    if timing:
        missed += asyncio.run(compare(read_recordings([corpus / "timing"]).recordings))
    if missed:
        raise click.ClickException("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
