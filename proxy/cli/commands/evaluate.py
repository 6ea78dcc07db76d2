"""`tokenthrift evaluate`"""

import math
import os
import sys
from contextlib import aclosing, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from proxy.cli.commands.options import data_dir_option, rules_option, upstream_option
from proxy.cli.commands.shared import private_output, user_errors
from routing_rules.errors import printable

if TYPE_CHECKING:
    from proxy.recordings.evaluate.caller import Caller
    from proxy.recordings.evaluate.comparison import Comparison, Settings
    from proxy.recordings.evaluate.journal import Journal

_INTERRUPTED = 130


def _finite(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter("give a number")
    return value


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@upstream_option
@click.option(
    "--max-usd",
    type=click.FloatRange(0),
    default=5.0,
    show_default=True,
    callback=_finite,
    help="The most to spend, counting the runs that this one resumes.",
)
@click.option("-y", "--yes", is_flag=True, help="Spend it without asking.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@click.option(
    "--write-rules",
    "rules_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write rules that extend --rules, and pin each workload to its choice.",
)
@click.option(
    "--margin",
    type=click.FloatRange(0.005, 0.5),
    default=0.05,
    show_default=True,
    callback=_finite,
    help="The loss of quality to accept. 0.05 is 5 more bad answers in 100.",
)
@click.option(
    "--candidate",
    "candidates",
    metavar="TIER[:EFFORT]",
    multiple=True,
    help="One to try, such as sonnet:low.  [default: each lower tier, and requested:low]",
)
@click.option(
    "--grade-command",
    metavar="COMMAND",
    help="Gets each answer as JSON on standard input, and exits with 0 if good or 1 if bad.",
)
@click.option(
    "--judge",
    metavar="MODEL",
    help="The tier or model that compares prose, or none.  [default: the requested model]",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    help="The most calls in flight.",
)
@click.option("--fresh", is_flag=True, help="Discard the answers of earlier runs.")
@rules_option
@data_dir_option
def command(
    file: Path,
    upstream: str,
    max_usd: float,
    yes: bool,
    as_json: bool,
    rules_file: Path | None,
    margin: float,
    candidates: tuple[str, ...],
    grade_command: str | None,
    judge: str | None,
    concurrency: int,
    fresh: bool,
    rules_source: str,
    data_dir: Path,
) -> None:
    """Find the cheapest model that does each of your workloads as well.

    FILE has lines of {"request": MESSAGES_BODY, "expected": TEXT}, where "expected" is optional.
    It may also be a capture, or a folder of either. The calls are paid for with ANTHROPIC_API_KEY.
    """
    import asyncio
    from datetime import date

    from rich.console import Console

    from proxy.prompt.reader import PromptReader
    from proxy.recordings.evaluate import EvaluationError, pins, view
    from proxy.recordings.evaluate.comparison import Comparison
    from proxy.recordings.evaluate.journal import Journal, journal_path
    from proxy.recordings.evaluate.reading import read_entries
    from proxy.recordings.evaluate.summary import Summary, result_of
    from proxy.recordings.evaluate.workloads import sort_requests
    from proxy.reporting.display import dollars, json_text

    settings = _settings(rules_source, margin, concurrency, candidates, judge, grade_command)
    rules, reader = settings.rules, PromptReader(b"")
    try:
        if rules_file:
            pins.check_target(rules_file, rules)
        entries = read_entries(file, lambda fault: _say(f"skipped {fault}"))
        workloads, left_out = sort_requests(entries, rules, reader)
        _say(*view.counts_by_reason(left_out, "request", "left out"))
        if not workloads:
            raise EvaluationError(f"{file} holds no request that can be evaluated")
        comparisons = [Comparison(workload, settings, reader) for workload in workloads]
        key = _key()
        with closing(Journal(journal_path(data_dir, file, upstream))) as journal:
            if not fresh:
                journal.resume()
            _say(*view.plan_lines(comparisons, margin, max_usd, journal))
            _confirm(yes)
            if fresh:
                journal.clear()
            caller = asyncio.run(_run(comparisons, settings, journal, upstream, key, max_usd))
    except EvaluationError as error:
        raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
    if caller.stopping.is_set():
        _say("Interrupted. Run the same command again to resume.")
        sys.exit(_INTERRUPTED)

    summary = Summary(
        margin=margin,
        max_usd=max_usd,
        spent_usd=journal.spent_usd,
        reached_max_usd=any(comparison.is_cut_short for comparison in comparisons),
        workloads=list(map(result_of, comparisons)),
        left_out=dict(left_out),
        errors=dict(caller.problems),
    )
    if as_json:
        click.echo(json_text(summary))
    else:
        Console().print(view.render(summary, [workload.description for workload in workloads]))
    _say(*view.counts_by_reason(summary.errors, "call", "failed"))
    if summary.reached_max_usd:
        _say(
            f"Stopped at --max-usd, as the next call could cost {dollars(caller.unaffordable_usd)}."
            " Raise it to go on from here."
        )
    has_samples = any(each.samples for w in summary.workloads for each in w.candidates)
    is_down = any(caller.is_down(workload.requested) for workload in workloads)
    if is_down or (caller.problems and not (has_samples or summary.reached_max_usd)):
        raise click.ClickException("calls kept failing, so the evaluation is unfinished")
    if rules_file:
        with private_output(rules_file) as write:
            write(pins.rules_text(summary, rules, rules_file, upstream, date.today()).encode())
        _say(f"Wrote {rules_file}. To use it: tokenthrift serve --rules {rules_file}")


def _settings(
    rules_source: str,
    margin: float,
    concurrency: int,
    names: tuple[str, ...],
    judge: str | None,
    grade_command: str | None,
) -> "Settings":
    from proxy.evaluation.candidates import Candidate
    from proxy.recordings.evaluate.command_grader import CommandGrader
    from proxy.recordings.evaluate.comparison import Settings
    from routing_rules.loader import load_rules

    with user_errors():
        rules = load_rules(rules_source)
    if rules.rules.observe:
        raise click.UsageError("these --rules only observe, so pins on them would do nothing")
    try:
        candidates = [Candidate.named(name) for name in names]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--candidate") from None
    named = (judge or "").strip().lower()
    model = rules.catalogue.get(rules.rules.baseline_model(named)) if named else None
    if model is None and named not in ("", "none"):
        raise click.BadParameter("give a tier, a model's ID, or none", param_hint="--judge")
    grader = CommandGrader(grade_command) if grade_command else None
    return Settings(rules, margin, concurrency, candidates, model, named != "none", grader)


def _key() -> str:
    key = os.environ.get("ANTHROPIC_API_KEY", "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise click.ClickException(
            "set ANTHROPIC_API_KEY to the key that will pay. `tokenthrift simulate` takes any."
        )
    return key


def _confirm(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.ClickException("there is no terminal to ask at. To go ahead, add --yes.")
    click.confirm("Go ahead?", abort=True, err=True)


async def _run(
    comparisons: "list[Comparison]",
    settings: "Settings",
    journal: "Journal",
    upstream: str,
    key: str,
    max_usd: float,
) -> "Caller":
    from proxy.recordings.evaluate.caller import Caller
    from proxy.recordings.evaluate.run import run_all
    from proxy.recordings.evaluate.view import progress_line
    from proxy.upstream.relay import HttpUpstream

    async with aclosing(HttpUpstream(upstream)) as transport:
        catalogue = settings.rules.catalogue
        caller = Caller(transport, key, journal, catalogue, max_usd, settings.concurrency)
        await run_all(
            comparisons, caller, lambda: _say(progress_line(comparisons, max_usd, journal))
        )
    return caller


def _say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line), err=True)
