"""Fits the shipped prior of pauses, growth and output to every author's recorded sessions.

uv run python -m benchmarks.fit_prior [DATA_FOLDER] > proxy/planning/prior.json
"""

import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.data import DEFAULT_DATA, authors
from proxy.planning.traffic_stats import AGE_BUCKETS, GAP_EDGES, age_bucket, gap_bucket
from proxy.recordings.replay.recording import Recording

# How many of a tenant's own observations count as much as the prior.
GAP_WEIGHT = {"tool": 400, "turn": 40}
REQUESTS_PER_AGE = 120
MEAN_WEIGHT = 100
TURN_WEIGHT = 10
FLOORS = [7.0, 8.0, 5.0]
OLDEST_AGE_BUCKET = 6
"""Few authors have older conversations, so from 64 requests on all ages count as one."""
FULL_WEIGHT_REQUESTS = 300
"""Authors count equally, so that no one's pace becomes everyone's, unless they have fewer."""

Counts = Counter[tuple[object, ...]]


class Step(NamedTuple):
    at: float
    prompt: int
    output: int
    follows_tool: bool
    extends: bool


def extends(request: dict[str, Any], following: dict[str, Any]) -> bool:
    size = request["prompt_tokens"]
    shared = following.get("prefix_shared_with_previous", min(size, following["prompt_tokens"]))
    return not following["after_compaction"] and shared >= size - 128


def traced_steps(path: Path) -> Iterator[list[Step]]:
    for line in gzip.decompress(path.read_bytes()).splitlines():
        requests = json.loads(line)["requests"]
        yield [
            Step(
                each["t"],
                each["prompt_tokens"],
                max(each["visible_output_tokens"], (each["usage"] or {}).get("output_tokens", 0)),
                each["trigger"] == "tool_result",
                before is not None and extends(before, each),
            )
            for before, each in zip([None, *requests], requests, strict=False)
        ]


def logged_steps(recording: Recording, counts: Counts) -> list[Step]:
    """Also counts its forks and compactions, which only a transcript shows."""
    steps: list[Step] = []
    messages, stop_reason = 0, ""
    for each in recording.exchanges():
        if each.kind != "step":
            counts[each.kind,] += 1
        elif each.usage and each.calibration:
            goes_on = len(each.prompt.messages) > messages > 0
            goes_on &= each.calibration.cache_event != "changed"
            size, output = each.usage.prompt, each.answer.output_tokens
            steps.append(Step(each.at, size, output, stop_reason == "tool_use", goes_on))
            counts["logged_turns",] += stop_reason != "tool_use"
            messages, stop_reason = len(each.prompt.messages), each.answer.stop_reason
    return steps


def count_waits(sessions: Iterable[list[Step]], counts: Counts) -> Counts:
    for steps in sessions:
        age = 0
        for step, following in zip(steps, [*steps[1:], None], strict=False):
            age += 1
            wait = "tool" if following and following.follows_tool else "turn"
            bucket = min(age_bucket(age), OLDEST_AGE_BUCKET)
            counts["opened", wait, bucket] += 1
            counts["requests",] += 1
            counts["output",] += step.output
            if following is None:
                continue
            gap = gap_bucket(following.at - step.at)
            if following.extends:
                counts["resumed", wait, bucket] += 1
                counts["gaps", wait, gap] += 1
                counts["growth",] += max(following.prompt - step.prompt, 0)
            else:
                counts["broken", wait, bucket] += 1
                counts["broken_gaps", wait, gap] += 1
                age = 0
    return counts


def counts_by_author(data: Path, sessions: Mapping[str, list[Recording]]) -> dict[str, Counts]:
    found = {
        path.name.partition(".")[0]: count_waits(traced_steps(path), Counter())
        for path in sorted((data / "corpus" / "timing").glob("*.gz"))
    }
    for author, recordings in sessions.items():
        if author not in found:
            counts: Counts = Counter()
            main = (each for each in recordings if "/" not in each.id)
            found[author] = count_waits([logged_steps(each, counts) for each in main], counts)
    return found


def attended(by_author: Iterable[Counts]) -> dict[str, object]:
    shares: Counts = Counter()
    for counts in by_author:
        for key, value in counts.items():
            shares[key] += value / max(counts["requests",], FULL_WEIGHT_REQUESTS)  # type: ignore[assignment]
    ages = [min(age, OLDEST_AGE_BUCKET) for age in range(AGE_BUCKETS)]
    buckets = range(len(GAP_EDGES))
    at_age = [shares["opened", "tool", age] + shares["opened", "turn", age] for age in ages]
    waits = {}
    for wait, weight in GAP_WEIGHT.items():
        gaps = sum(shares["gaps", wait, bucket] for bucket in buckets)
        waits[wait] = {
            name: [shares[name, wait, bucket] / gaps * weight for bucket in buckets]
            for name in ("gaps", "broken_gaps")
        } | {
            name: [shares[name, wait, age] / at_age[age] * REQUESTS_PER_AGE for age in ages]
            for name in ("opened", "resumed", "broken")
        }
    means = {
        name: [shares[name,] / shares["requests",] * MEAN_WEIGHT, MEAN_WEIGHT]
        for name in ("growth", "output")
    } | {
        f"{kind}s": [shares[kind,] / shares["logged_turns",] * TURN_WEIGHT, TURN_WEIGHT]
        for kind in ("fork", "compaction")
    }
    return {"waits": waits, **means, "floors": FLOORS}


def unattended() -> dict[str, object]:
    """Not fitted: short conversations with no pauses, held weakly."""
    no_pauses = [10.0] + [0.0] * (len(GAP_EDGES) - 1)
    usual = {"gaps": no_pauses, "broken_gaps": no_pauses, "broken": [0.0] * AGE_BUCKETS}
    tool = usual | {"opened": [8.0] * AGE_BUCKETS, "resumed": [8.0] * AGE_BUCKETS}
    turn = usual | {"opened": [2.0] * AGE_BUCKETS, "resumed": [1.0] * AGE_BUCKETS}
    means = {"growth": [10_000, 10], "output": [3_000, 10]}
    return {"waits": {"tool": tool, "turn": turn}, **means, "floors": FLOORS}


if __name__ == "__main__":
    data = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_DATA
    fitted = attended(counts_by_author(data, authors(data)).values())
    exact = json.dumps({"attended": fitted, "unattended": unattended()})
    print(json.dumps(json.loads(exact, parse_float=lambda text: round(float(text), 3))))
