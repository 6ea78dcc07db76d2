"""Sorting the requests into workloads, each a random sequence of samples."""

from collections import Counter
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from proxy.evaluation.costs import CacheShares
from proxy.evaluation.repeatable import why_not_sampled
from proxy.planning.state import DEFAULT_SCALE
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, Prompt
from proxy.prompt.reader import PromptReader
from proxy.prompt.spans import UnreadableError
from proxy.prompt.workloads import WORKLOAD_HEADER, workload_id
from proxy.recordings.evaluate.reading import Entry
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet

MOST_WORKLOADS = 100
"""A rules file has room for the pins of this many."""
_LONGEST_DESCRIPTION = 60


class Sample(NamedTuple):
    key: str
    """A hash of the request, and of how many equal ones came before it."""
    entry: Entry
    tokens: int
    """An estimate of the prompt's billed size."""
    max_tokens: int
    head: bytes
    """Equal for two requests that have the same tools and system prompt."""


@dataclass
class Workload:
    """The requests of one workload that ask for one model."""

    id: str
    model_name: str
    """As the requests spell it."""
    requested: Model
    description: str
    """The start of its system prompt, to know it by. It is shown, and never stored."""
    requests: int = 0
    samples: list[Sample] = field(default_factory=list)
    heads: Counter[bytes] = field(default_factory=Counter)

    def cache_shares(self, sample: Sample, prompt: Prompt) -> CacheShares:
        if (served := sample.entry.served) and served.prompt:
            return CacheShares.reported(served)
        return CacheShares.estimated(prompt, shares_head=self.heads[sample.head] > 1)


class Sorted(NamedTuple):
    workloads: list[Workload]
    """Largest first."""
    left_out: Counter[str]
    """How many requests will not be sent, by reason."""


def sort_requests(entries: list[Entry], rules: RuleSet, reader: PromptReader) -> Sorted:
    found: dict[tuple[str, str], Workload] = {}
    left_out: Counter[str] = Counter()
    copies: Counter[str] = Counter()
    for entry in entries:
        try:
            prompt = reader.read(entry.body(), "")
        except UnreadableError:
            left_out["it cannot be read as a Messages request"] += 1
            continue
        requested = rules.catalogue.get(rules.rules.baseline_model(prompt.model))
        if requested is None or requested.rank is None:
            left_out[f"the catalogue does not rank its model, {prompt.model[:80]}"] += 1
            continue
        name = workload_id(prompt, entry.headers.get(WORKLOAD_HEADER, ""))
        # Rules ignore letter case, so they could not tell two such workloads apart.
        if (pair := (name.lower(), prompt.model.lower())) not in found:
            found[pair] = Workload(name, prompt.model, requested, _description(prompt))
        workload = found[pair]
        workload.requests += 1
        if reason := _why_not_sent(entry, prompt):
            left_out[reason] += 1
            continue
        copies[digest := blake2b(prompt.body).hexdigest()] += 1
        key = blake2b(f"{digest} {copies[digest]}".encode(), digest_size=16).hexdigest()
        head = b"".join(section.digests for section in prompt.sections[:FIRST_MESSAGE])
        tokens, max_tokens = round(prompt.tokens * DEFAULT_SCALE), prompt.setting("max_tokens")
        workload.samples.append(Sample(key, entry, tokens, max_tokens, head))
        workload.heads[head] += 1

    workloads = sorted(found.values(), key=lambda each: (-len(each.samples), each.id))
    for workload in workloads:
        # The test needs a random order. This one is the same however the file is sorted.
        workload.samples.sort(key=lambda sample: sample.key)
    if beyond := sum(len(each.samples) for each in workloads[MOST_WORKLOADS:]):
        left_out[f"its workload is not among the {MOST_WORKLOADS} largest"] = beyond
    return Sorted(workloads[:MOST_WORKLOADS], left_out)


def _why_not_sent(entry: Entry, prompt: Prompt) -> str | None:
    if not entry.is_routed:
        return "rules do not choose the model for a fork, a compaction or a safety check"
    return why_not_sampled(prompt)


def _description(prompt: Prompt) -> str:
    texts = [text for text in prompt.texts(SYSTEM) if not text.startswith("x-anthropic-")]
    words = " ".join((texts[0] if texts else ", ".join(prompt.tool_names)).split())
    is_short = len(words) <= _LONGEST_DESCRIPTION
    return words if is_short else f"{words[:_LONGEST_DESCRIPTION]}..."
