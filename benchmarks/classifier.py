"""Measures the task classifier: `uv run python -m benchmarks.classifier [DATA]`.

Each repository's prompts are judged by the rules and by a model trained on the other repositories
and the seed set. The labels were made by a model, so every figure on them is agreement, not truth.
"""

import gzip
import json
import random
import statistics
import time
from collections import Counter
from itertools import pairwise

import click

from benchmarks import tables
from benchmarks.data import data_argument
from routing_rules.classifier import classify, lowest_tier
from routing_rules.classifier.examples import Example, seed_examples
from routing_rules.classifier.fitting import fit
from routing_rules.loader import load_rules
from routing_rules.vocabulary import TIERS

PRESETS = {name: load_rules(name).rules for name in ("balanced", "aggressive")}
CLASSES = PRESETS["balanced"].classes
MEASURES = ("Below label", "Opus kept", "To Haiku", "To Sonnet", "To Opus", "Same tier")
# Each is a weak and a strong model that ran the same tasks in the same scaffold.
OUTCOME_PAIRS = (
    ("mbpp", "claude-haiku-4-5", "claude-sonnet-5"),
    ("mbpp", "claude-haiku-4-5", "claude-opus-4-8"),
    ("swebench_verified", "openhands/claude-sonnet-4-5", "openhands/claude-opus-4-5"),
)


def read_rows(data, name):
    path = data / "routing" / f"{name}.jsonl.gz"
    if not path.is_file():
        raise click.ClickException(f"{path} is missing: name the evaluation data's folder")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def show(title, columns, rows):
    tables.heading(title, *columns)
    for row in rows:
        tables.row(*(f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in row))


def leave_one_repository_out(rows):
    """Pairs each row that has a tier with its classification."""
    seed = list(seed_examples())
    judged = []
    for group in sorted({row["group"] for row in rows}):
        others = [Example(r["prompt"], r["class"], r["group"]) for r in rows if r["group"] != group]
        model = fit(others, seed)
        for row in rows:
            if row["group"] == group and row.get("tier"):
                previous = filter(None, [row.get("previous_prompt")])
                judged.append((row, classify(row["prompt"], previous, model)))
    return judged


def route(judged, haiku, opus):
    return [(row["tier"], lowest_tier(found, CLASSES, haiku, opus).tier) for row, found in judged]


def measures(routed):
    hard = [chosen == "opus" for label, chosen in routed if label == "opus"]
    sent = Counter(chosen for _, chosen in routed)
    return (
        statistics.fmean(TIERS.index(chosen) < TIERS.index(label) for label, chosen in routed),
        statistics.fmean(hard) if hard else float("nan"),
        *(sent[tier] / len(routed) for tier in TIERS),
        statistics.fmean(label == chosen for label, chosen in routed),
    )


def thresholds(preset):
    confidence = PRESETS[preset].routing.confidence
    return confidence.haiku, confidence.opus


def show_agreement(judged):
    rows = [(name, *measures(route(judged, *thresholds(name)))) for name in PRESETS]
    rows.append(("always Sonnet", *measures([(row["tier"], "sonnet") for row, _ in judged])))
    routed = route(judged, *thresholds("balanced"))
    draw = random.Random(0)
    samples = [measures(draw.choices(routed, k=len(routed))) for _ in range(1000)]
    cuts = [statistics.quantiles(column, n=20) for column in zip(*samples, strict=True)]
    rows.append(("balanced, 90% interval", *(f"{cut[0]:.0%} to {cut[-1]:.0%}" for cut in cuts)))
    show(f"Agreement with model labels, {len(judged)} prompts", ("", *MEASURES), rows)

    rows = []
    for group in sorted({row["group"] for row, _ in judged}):
        part = route(
            [each for each in judged if each[0]["group"] == group], *thresholds("balanced")
        )
        rows.append((group, len(part), sum(label == "opus" for label, _ in part), *measures(part)))
    show("balanced, by repository", ("", "Prompts", "Opus-class", *MEASURES), rows)

    rows = [
        (f"{haiku}", f"{opus}", *measures(route(judged, haiku, opus)))
        for haiku in (0.4, 0.45, 0.5, 0.6)
        for opus in (0.1, 0.14, 0.17, 0.2, 0.3)
    ]
    show("Thresholds", ("Haiku", "Opus", *MEASURES), rows)


def show_calibration(judged):
    rows = []
    for tier in ("haiku", "opus"):
        points = [
            (sum(p for c, p in found.probabilities.items() if CLASSES[c] == tier), row["tier"])
            for row, found in judged
        ]
        for low, high in pairwise((0, 0.1, 0.2, 0.4, 0.6, 0.8, 1.001)):
            if part := [(p, label == tier) for p, label in points if low <= p < high]:
                means = map(statistics.fmean, zip(*part, strict=True))
                rows.append((tier, f"{low:.1f} to {high:.1f}", len(part), *means))
    show("Calibration", ("Tier", "Probability", "Prompts", "Predicted", "Labelled"), rows)

    by_reason = {}
    for row, found in judged:
        same = (found.task_class == row["class"], CLASSES[found.task_class] == row["tier"])
        by_reason.setdefault(found.reason.partition(" as ")[0], []).append(same)
    rows = [
        (reason, len(part), *map(statistics.fmean, zip(*part, strict=True)))
        for reason, part in sorted(by_reason.items())
    ]
    show("The likeliest class, by reason", ("", "Prompts", "Same class", "Same tier"), rows)


def gap_recovered(gains):
    """The share of the strong model's lead that is won, averaged over every budget.

    Tasks go to the strong model in the order given. A random order recovers 0.5.
    """
    count = len(gains)
    return sum(gain * (count - rank - 0.5) for rank, gain in enumerate(gains)) / count / sum(gains)


def difficulty(prompt):
    probabilities = classify(prompt).probabilities
    return sum(TIERS.index(CLASSES[name]) * chance for name, chance in probabilities.items())


def show_outcomes(data):
    table = []
    draw = random.Random(0)
    for name, weak, strong in OUTCOME_PAIRS:
        rows = [row for row in read_rows(data, name) if {weak, strong} <= row["outcomes"].keys()]
        draw.shuffle(rows)  # Breaks ties.
        rows.sort(key=lambda row: -difficulty(row["prompt"]))
        solved = [[row["outcomes"][model]["correct"] for row in rows] for model in (weak, strong)]
        gains = [high - low for low, high in zip(*solved, strict=True)]
        chance = [gap_recovered(draw.sample(gains, len(gains))) for _ in range(1000)]
        cuts = statistics.quantiles(chance, n=20)
        table.append(
            (
                f"{name}: {weak} to {strong}",
                len(rows),
                *map(statistics.fmean, solved),
                f"{gap_recovered(gains):.2f}",
                f"0.50 ({cuts[0]:.2f} to {cuts[-1]:.2f})",
            )
        )
    columns = ("", "Tasks", "Weak", "Strong", "Classifier", "Random (90% interval)")
    show("Share of the gap in solved tasks that routing recovers", columns, table)


def show_time(prompts):
    def milliseconds(prompt):
        start = time.thread_time()
        classify(prompt)
        return 1000 * (time.thread_time() - start)

    first = milliseconds(prompts[0])
    best_of_five = [min(map(milliseconds, [prompt] * 5)) for prompt in prompts]
    cuts = statistics.quantiles(best_of_five, n=100)
    huge = " ".join(prompts) * 100
    times = {
        "first call, with loading": first,
        "median": cuts[49],
        "99th percentile": cuts[98],
        f"{len(huge) / 1e6:.0f} million characters": statistics.median(
            map(milliseconds, [huge] * 21)
        ),
    }
    show("Processor time per prompt", ("", "ms"), [(k, f"{ms:.2f}") for k, ms in times.items()])


@click.command(help=__doc__)
@data_argument
def main(data):
    rows = read_rows(data, "agent_prompts")
    show_time([row["prompt"] for row in rows])
    judged = leave_one_repository_out(rows)
    show_agreement(judged)
    show_calibration(judged)
    show_outcomes(data)


if __name__ == "__main__":
    main()
