"""An evaluation in words: what it will spend, how far it is, and what it found."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType

from proxy.evaluation.tally import Tally
from proxy.evaluation.verdicts import samples_needed
from proxy.ledger.record import Usage
from proxy.planning.prices import usage_usd
from proxy.recordings.evaluate.comparison import Comparison
from proxy.recordings.evaluate.journal import Journal
from proxy.recordings.evaluate.summary import CandidateResult, Summary, WorkloadResult
from proxy.reporting.display import counted, dollars, plain, table

_USUAL_OUTPUT_TOKENS = 500
_GRADERS = {
    "expected": "graded against `expected`",
    "command": "graded by your command",
    "agreement": "graded by agreement with the requested model",
    "model-judged": "model-judged",
}


def plan_lines(
    comparisons: list[Comparison], margin: float, max_usd: float, journal: Journal
) -> Iterator[str]:
    fewest = samples_needed(Tally(), margin) or 0
    for comparison in comparisons:
        each = comparison.workload
        names = ", ".join(trial.candidate.name for trial in comparison.trials) or "nothing cheaper"
        expected = sum(sample.entry.expected is not None for sample in each.samples)
        yield (
            f"{each.id}: {counted(len(each.samples), 'request')}, {expected:,} with `expected`."
            f" {each.model_name} against {names}."
        )
    if any(len(comparison.workload.samples) < fewest for comparison in comparisons):
        yield f"At this margin, an equal candidate needs at least {fewest:,} requests to pass."
    likely = sum(_likely_usd(each, 2 * fewest) for each in comparisons)
    yield (
        f"This will spend at most {dollars(max_usd)}. Up to {2 * fewest:,} samples a workload,"
        f" with answers of {_USUAL_OUTPUT_TOKENS} tokens, would cost about {dollars(likely)}."
    )
    if journal.answers or journal.spent_usd:
        yield (
            f"Earlier runs have spent {dollars(journal.spent_usd)} of the limit, and their"
            f" {counted(len(journal.answers), 'call')} will not be repeated. --fresh starts again."
        )
    yield f"The answers' text is kept in {journal.path}, so that a run can resume."


def _likely_usd(comparison: Comparison, samples: int) -> float:
    models = [trial.model for trial in comparison.trials]
    return sum(
        usage_usd(model, Usage(each.tokens, output=min(each.max_tokens, _USUAL_OUTPUT_TOKENS)))
        for each in comparison.workload.samples[:samples]
        for model in (models and [comparison.workload.requested, *models])
    )


def progress_line(comparisons: list[Comparison], max_usd: float, journal: Journal) -> str:
    trials = [trial for comparison in comparisons for trial in comparison.trials]
    return (
        f"{counted(len(journal.answers), 'answer')}, {sum(not t.is_open for t in trials)} of"
        f" {len(trials)} candidates done, {dollars(journal.spent_usd)} of {dollars(max_usd)}"
    )


def counts_by_reason(counts: Mapping[str, int], noun: str, fate: str) -> Iterator[str]:
    return (f"{counted(n, noun)} {fate}: {reason}" for reason, n in counts.items())


def verdict_words(result: CandidateResult) -> str:
    words = f"{result.verdict} after {counted(result.samples, 'sample')}: {result.reason}."
    if result.verdict == "not enough data" and result.samples_needed:
        return f"{words} About {result.samples_needed:,} samples would settle it."
    return words


def graders_of(result: WorkloadResult) -> str:
    used = {method for each in result.candidates for method in each.graded_by}
    return ", or ".join(words for method, words in _GRADERS.items() if method in used)


def render(summary: Summary, descriptions: list[str]) -> RenderableType:
    parts: list[RenderableType] = []
    for result, description in zip(summary.workloads, descriptions, strict=True):
        parts += [plain(f"{result.workload}  {description}", "bold"), *_workload(result), ""]
    lines = [
        f"Difference is in points of quality, with its bounds. To pass, the lower must be above"
        f" -{summary.margin * 100:g}. Cost is against the requested model's, with a warm cache.",
        summary.note,
        f"Spent {dollars(summary.spent_usd)} of {dollars(summary.max_usd)}.",
    ]
    return Group(*parts, *map(plain, lines))


def _workload(result: WorkloadResult) -> Iterator[RenderableType]:
    graders = graders_of(result)
    asked = f"{counted(result.requests, 'request')} for {result.requested_model}"
    yield plain(f"{asked}, {graders}" if graders else asked)
    rows = table("Candidate", figures=("Quality", "Requested's", "Difference", "Cost", "Per 1,000"))
    for each in result.candidates:
        if each.quality is not None:
            rows.add_row(
                each.name,
                f"{each.quality:.1%}",
                f"{each.requested_quality:.1%}",
                f"{each.difference_low * 100:+.1f} to {each.difference_high * 100:+.1f}",
                f"{each.cost_ratio:.1%}",
                dollars((each.usd_per_request or 0.0) * 1000),
            )
    if rows.row_count:
        yield rows
    for each in result.candidates:
        yield plain(f"{each.name}: {verdict_words(each)}")
        unfit = each.not_accepted if each.samples else {}
        yield from map(plain, counts_by_reason(unfit, "request", f"would not go to {each.name}"))
    if chosen := result.chosen:
        saved = 1 - (chosen.cost_ratio or 0.0)
        yield plain(f"Use {chosen.name}, which saves {saved:.0%}.", "green")
    else:
        yield plain(f"Stay on {result.requested_model}.")
