"""Replaying a library under several sets of rules, and what each replay comes to.

A summary is the ledger's own report, and what only a replay can add to it.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, BinaryIO

import msgspec
from msgspec import structs
from rich.console import Console
from rich.progress import Progress, TextColumn

from proxy.jsonl import Skipped
from proxy.ledger.period import Period
from proxy.ledger.record import CallRecord
from proxy.ledger.totals import Totals
from proxy.recordings.replay.baseline import DirectCosts, Recorded, direct_setups
from proxy.recordings.replay.changes import Changes, rule_hits
from proxy.recordings.replay.models import replayed_as
from proxy.recordings.replay.reading import Library
from proxy.recordings.replay.recording import ASSUMED_GAP_SECONDS, Recording, Turn
from proxy.recordings.replay.runner import Client, Played, Refused, Result, Setup, UpstreamCall
from proxy.recordings.replay.workers import replay_on_cores, usable_cores
from proxy.reporting.display import counted
from proxy.reporting.report import Report
from proxy.storage.store import memory_store
from routing_rules.loader import RuleSet

_DRIVING_SHARE = 0.5
_DRIVING_SHIFT = 0.05


@dataclass(frozen=True, slots=True)
class Dominance:
    """The conversation that saved, or lost, the most."""

    conversation: str
    saved_usd: float
    baseline_usd: float
    saved_share_without: float
    """What all the others saved, as a share of their baseline."""
    drives_result: bool
    """It is over half of all gains and losses, or moves the share saved by five points."""


@dataclass(frozen=True, slots=True)
class Summary:
    rules: str
    report: Report
    by_source: dict[str, Totals]
    dominance: Dominance | None
    simulator_usd: float
    skipped: list[Skipped]
    refused: list[Refused]
    notes: list[str]
    baseline: DirectCosts
    left_out: dict[str, int]
    rule_hits: dict[str, int]
    changes: Changes | None
    """Against the first set of rules, and None for that one."""

    @property
    def model_share(self) -> dict[str, float]:
        """Of the requests, by the model that answered."""
        billed = self.report.billed
        requests = {str(model): group.requests for model, group in billed.groups.items()}
        return {model: count / billed.totals.requests for model, count in requests.items() if count}

    def to_json(self) -> dict[str, Any]:
        recorded, direct_usd = self.baseline.recorded, self.baseline.direct.billed_usd
        return self.report.to_json() | {
            "rules": self.rules,
            "recorded_usd": recorded.usd,
            "recorded_misses": {cause: asdict(each) for cause, each in recorded.misses.items()},
            "unlogged": {kind: asdict(each) for kind, each in self.baseline.assumed.items()},
            "alternatives": {
                name: {"actual_usd": usd, "saved_usd": direct_usd - usd}
                for name, usd in self.baseline.alternatives.items()
            },
            "left_out": self.left_out,
            "by_source": {
                name: {
                    "requests": source.requests,
                    "keepalives": source.keepalives,
                    "actual_usd": source.actual_usd,
                    "baseline_usd": source.baseline_usd,
                    "recorded_usd": recorded.usd_by_source.get(name),
                    "saved_usd": source.saved_usd,
                    "by_lever": source.by_lever,
                }
                for name, source in self.by_source.items()
            },
            "model_share": self.model_share,
            "rule_hits": self.rule_hits,
            "changed_turns": self.changes and asdict(self.changes),
            "dominance": self.dominance and asdict(self.dominance),
            "simulator_usd": self.simulator_usd,
            "skipped": [asdict(each) for each in self.skipped],
            "refused": [asdict(each) for each in self.refused],
            "notes": self.notes,
        }


def totals(played: Iterable[Played]) -> Totals:
    """Of billed calls. Subscription dollars are never added to them."""
    records = (record for each in played for record in each.records)
    return Totals.sum(Totals.of(record) for record in records if not record.subscription)


def _records(result: Result) -> Iterator[CallRecord]:
    """A timing trace's prompts are filler, which says nothing of context."""
    for played in result.played:
        is_filler = played.recording.format == "timing"
        for record in played.records:
            yield structs.replace(record, context=None) if is_filler else record


def _dominance(played: Sequence[Played]) -> Dominance | None:
    each = [(one.recording.id, totals([one])) for one in played]
    moved = sum(abs(part.saved_usd) for _, part in each)
    if len(each) < 2 or not moved:
        return None
    name, top = max(each, key=lambda pair: abs(pair[1].saved_usd))
    whole = Totals.sum(part for _, part in each)
    others = Totals.sum(part for _, part in each if part is not top)
    shift = abs(_share_saved(whole) - _share_saved(others))
    drives = abs(top.saved_usd) / moved > _DRIVING_SHARE or shift >= _DRIVING_SHIFT
    return Dominance(name, top.saved_usd, top.baseline_usd, _share_saved(others), drives)


def _share_saved(part: Totals) -> float:
    return part.saved_usd / part.baseline_usd if part.baseline_usd else 0.0


def _recorded_notes(baseline: DirectCosts) -> Iterator[str]:
    recorded = baseline.recorded
    if "fork" in recorded.assumed.values():
        yield (
            "A fork is assumed for each logged recap, and after each turn whose answer was in the"
            " cache before the next request. A turn that cannot show this is treated like the last."
        )
    if recorded.unpriced and recorded.usd is not None:
        yield f"The recorded cost leaves out {counted(recorded.unpriced, 'request')} with no price."
    if recorded.placeholder_outputs:
        calls = counted(recorded.placeholder_outputs, "call")
        yield (
            f"The recorded cost is too low, because the output count of {calls} is a placeholder."
            " The baseline counts the answers themselves."
        )
    if recorded.relayed:
        yield (
            f"{counted(recorded.relayed, 'request')} went through a gateway. Their recorded cost is"
            " at the requested model's prices, and their cache misses are not replayed."
        )
    if recorded.fast_at_usual_price:
        yield (
            f"{counted(recorded.fast_at_usual_price, 'request')} used fast mode on a model that no"
            " longer has it, and so cost the usual price here."
        )


def _notes(result: Result, library: Library, period: Period, maps: bool) -> Iterator[str]:
    formats = Counter(recording.format for recording in library.recordings)
    if formats["transcript"]:
        yield (
            "Transcripts are priced as API-key traffic. On a subscription the dollars are notional,"
            " and the gateway sends no keep-alives."
        )
    if formats["timing"]:
        yield (
            f"Timing traces ({formats['timing']:,}) hold no prompts: they stay on the requested"
            " model, and show neither routing, formats nor context."
        )
    if library.shadowed_traces:
        yield (
            f"{counted(library.shadowed_traces, 'session')} came as both a conversation and a"
            " timing trace. Only the conversation is counted."
        )
    if assumed := sum(recording.times_assumed for recording in library.recordings):
        yield (
            f"Times are missing from {counted(assumed, 'recording')}:"
            f" those requests are played {ASSUMED_GAP_SECONDS:g} s apart."
        )
    if period != Period() and (undated := formats["conversation"] + formats["timing"]):
        yield f"The period does not apply to {counted(undated, 'recording')} without dates."
    if maps and formats["conversation"]:
        yield "Conversation files have no dates, so their days of last use are made up."
    if maps and formats["transcript"]:
        yield "Older transcripts leave out tool schemas, whose tokens count as system prompt."
    if formats["codex"]:
        yield (
            "Codex sets no cache markers, so its baseline is uncached. --client-cache 5m compares"
            " with a bridge that adds them."
        )
    if result.unknown_models:
        names = (f"{name or '(none)'} as {replayed_as(name)}" for name in result.unknown_models)
        yield f"Not in the catalogue, and so replayed: {', '.join(sorted(names))}."


def progress_bars() -> Progress:
    """Progress bars on standard error, shown only if that is a terminal."""
    console = Console(stderr=True)
    _, *columns = Progress.get_default_columns()
    name = TextColumn("{task.description}", markup=False)
    is_terminal = console.file.isatty()
    return Progress(name, *columns, console=console, transient=True, disable=not is_terminal)


async def compare(
    library: Library,
    rule_sets: Sequence[RuleSet],
    client: Client,
    period: Period,
    progress: Progress,
    emit: BinaryIO | None,
    maps: bool,
) -> list[Summary]:
    summaries = []
    first: Result | None = None
    played = await _play(library.recordings, rule_sets, client, progress, emit)
    for rules, (result, baseline) in zip(rule_sets, played, strict=True):
        baseline.apply_to(result, rules.catalogue)
        async with aclosing(memory_store()) as store:
            await store.commit(list(_records(result)), {}, now=0)
            with store.books() as books:
                report = Report.read(books, maps=maps)
        summary = Summary(
            rules=rules.name,
            report=structs.replace(report, period=period),
            by_source={name: totals(played) for name, played in result.by_source().items()},
            dominance=_dominance(result.played),
            simulator_usd=result.billed_usd,
            skipped=library.skipped,
            refused=result.refused,
            notes=[*_recorded_notes(baseline), *_notes(result, library, period, maps)],
            baseline=baseline,
            left_out=dict(library.left_out.most_common()),
            rule_hits=rule_hits(rules.rules, result),
            changes=Changes.between(rule_sets[0].name, first, result) if first else None,
        )
        first = first or result
        summaries.append(summary)
    return summaries


async def _play(
    recordings: Sequence[Recording],
    rule_sets: Sequence[RuleSet],
    client: Client,
    progress: Progress,
    emit: BinaryIO | None,
) -> list[tuple[Result, DirectCosts]]:
    """Each set of rules' result, with the costs that it is compared with."""
    task = progress.add_task("replaying", total=sum(len(each.times) for each in recordings))
    recorded = Recorded()

    def on_exchange(turn: Turn) -> None:
        recorded.add(turn)
        progress.advance(task)

    setups = [Setup(rules, client) for rules in rule_sets]
    if emit:
        setups = [setup._replace(on_call=partial(_emit_call, emit)) for setup in setups]
    # Only the gateway knows the model `auto`, and its rules say what that is compared with.
    alone = [
        replace(client, model=client.model and rules.rules.baseline_model(client.model))
        for rules in rule_sets
    ]
    places: dict[Client, slice] = {}
    for each in dict.fromkeys(alone):
        direct = direct_setups(each)
        places[each] = slice(len(setups), len(setups) + len(direct))
        setups += direct
    with _only_errors_logged():
        cores = 1 if emit else usable_cores()  # Only this process has the file.
        results = await replay_on_cores(recordings, setups, cores, on_exchange)
    baselines = {each: DirectCosts.of(results[place], recorded) for each, place in places.items()}
    return [(results[number], baselines[each]) for number, each in enumerate(alone)]


def _emit_call(file: BinaryIO, call: UpstreamCall, body: bytes) -> None:
    line = {"conversation": call.conversation, "t": call.t, "kind": call.kind}
    file.write(msgspec.json.encode(line | {"body": msgspec.Raw(body)}) + b"\n")


@contextmanager
def _only_errors_logged() -> Iterator[None]:
    """The gateway's warnings are for whoever runs it on live traffic."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
