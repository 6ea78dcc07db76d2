"""Fits the shipped prior of pauses, growth and output to recorded request timings.

uv run python -m benchmarks.fit_prior [DATA_FOLDER] > proxy/planning/prior.json
"""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.data import DEFAULT_DATA
from proxy.planning.habits import AGE_BUCKETS, GAP_EDGES, age_bucket, gap_bucket

SOURCES = ("claude-code-entire-cli", "claude-code-git-sync", "kv-cache-tester")
# How many of a tenant's own observations count as much as the prior.
GAP_WEIGHT = {"tool": 400, "turn": 40}
REQUESTS_PER_AGE = 120
MEAN_WEIGHT = 100
FLOORS = [7.0, 8.0, 5.0]


def extends(request: dict[str, Any], following: dict[str, Any]) -> bool:
    size = request["prompt_tokens"]
    shared = following.get("prefix_shared_with_previous", min(size, following["prompt_tokens"]))
    return not following["after_compaction"] and shared >= size - 128


def count(path: Path) -> Counter[tuple[object, ...]]:
    counts: Counter[tuple[object, ...]] = Counter()
    for line in gzip.decompress(path.read_bytes()).splitlines():
        requests, age = json.loads(line)["requests"], 0
        for request, following in zip(requests, [*requests[1:], None], strict=True):
            age += 1
            wait = "tool" if following and following["trigger"] == "tool_result" else "turn"
            counts["opened", wait, age_bucket(age)] += 1
            counts["requests",] += 1
            reported = (request["usage"] or {}).get("output_tokens", 0)
            counts["output",] += max(request["visible_output_tokens"], reported)
            growth = following["prompt_tokens"] - request["prompt_tokens"] if following else -1
            if following is None or not extends(request, following):
                if following:
                    counts["broken", wait, age_bucket(age)] += 1
                    counts["broken_gaps", wait, gap_bucket(following["t"] - request["t"])] += 1
                age = 0
                continue
            counts["resumed", wait, age_bucket(age)] += 1
            counts["gaps", wait, gap_bucket(following["t"] - request["t"])] += 1
            counts["growth",] += max(growth, 0)
    return counts


def attended(folder: Path) -> dict[str, object]:
    """Each source counts equally, so that no one team's pace becomes everyone's."""
    shares: Counter[tuple[object, ...]] = Counter()
    for source in SOURCES:
        counts = count(folder / "corpus" / "timing" / f"{source}.jsonl.gz")
        for key, value in counts.items():
            shares[key] += value / counts["requests",] / len(SOURCES)  # type: ignore[assignment]
    ages, buckets = range(AGE_BUCKETS), range(len(GAP_EDGES))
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
    means = {name: [shares[name,] * MEAN_WEIGHT, MEAN_WEIGHT] for name in ("growth", "output")}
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
    exact = json.dumps({"attended": attended(data), "unattended": unattended()})
    print(json.dumps(json.loads(exact, parse_float=lambda text: round(float(text), 3))))
