"""The made-up workloads that `tokenthrift simulate` answers. They say nothing of real models."""

from collections.abc import Iterator

from proxy.simulator.quality import PlantedWorkload, Skill
from proxy.simulator.wire import Json

_REQUESTS_EACH = 400


def _skills(haiku: Skill, sonnet: Skill) -> dict[str, Skill]:
    return {"haiku": haiku, "sonnet": sonnet, "opus": Skill(0.99), "opus:low": Skill(0.6, 25)}


EXAMPLES = (
    PlantedWorkload("easy", _skills(Skill(0.99), Skill(0.99))),
    PlantedWorkload("middling", _skills(Skill(0.6), Skill(0.99)), "tool"),
    PlantedWorkload("hard", _skills(Skill(0.4), Skill(0.7)), "prose"),
    PlantedWorkload("wordy", _skills(Skill(0.5), Skill(0.99, 200)), "json"),
)


def example_lines() -> Iterator[Json]:
    """Input for `tokenthrift evaluate`. Only labels come with what is expected."""
    for workload in EXAMPLES:
        for item in range(_REQUESTS_EACH):
            expected = {"expected": workload.expected(item)} if workload.form == "label" else {}
            yield {"request": workload.request(item), **expected}
