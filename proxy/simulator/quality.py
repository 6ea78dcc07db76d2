"""Made-up workloads on which each model is right with a set chance, to try out comparisons."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from proxy.simulator.replies import Reply, default_responder
from proxy.simulator.request import ParsedRequest
from proxy.simulator.wire import Json, encode

_LABELS = ("billing", "delivery", "returns", "account", "outage", "feedback")
_ITEM = re.compile(r"\bitem (\d+)")
_JUDGED = re.compile(r"<answer_1>(.*)</answer_1>.*<answer_2>(.*)</answer_2>", re.DOTALL)


class Skill(NamedTuple):
    right: float
    """The chance of a right answer, drawn anew each time."""
    output_tokens: int = 40


@dataclass
class PlantedWorkload:
    """A recurring job. To plant a drift, change `skills` while it is in use."""

    name: str
    skills: dict[str, Skill]
    """By a word in the model's ID, such as `haiku`, or by that and an effort: `opus:low`."""
    form: Literal["label", "json", "tool", "prose"] = "label"

    @property
    def system(self) -> str:
        return f"You do the simulated job '{self.name}'. Say which queue each item belongs in."

    def request(self, item: int, model: str = "claude-opus-5-6") -> Json:
        tools = [{"name": "file_item", "input_schema": {"type": "object"}}]
        return {
            "model": model,
            "max_tokens": 1024,
            "system": self.system,
            "messages": [{"role": "user", "content": f"Where does item {item} belong?"}],
            **({"tools": tools} if self.form == "tool" else {}),
        }

    def expected(self, item: int) -> str:
        return random.Random(item).choice(_LABELS)


class PlantedQuality:
    """A responder for the simulator. It also judges its own prose, without error."""

    def __init__(self, workloads: Iterable[PlantedWorkload], seed: int = 0) -> None:
        self.workloads = list(workloads)
        self._seed = seed
        self._asked: Counter[str] = Counter()

    def __call__(self, request: ParsedRequest) -> Reply:
        system, first = str(request.system), encode(request.messages[0]).decode(errors="replace")
        if answers := _JUDGED.search(first):
            return _verdict(first, *answers.groups())
        workload = next((each for each in self.workloads if each.system in system), None)
        item = _ITEM.search(first)
        skill = _skill(workload, request) if workload else None
        if workload is None or item is None or skill is None:
            return default_responder(request)
        # Seeded by the question, so that the order in which calls arrive changes nothing.
        asked = f"{self._seed} {workload.name} {item[1]} {request.model} {_effort(request)}"
        self._asked[asked] += 1
        draws = random.Random(f"{asked} {self._asked[asked]}")
        label = workload.expected(int(item[1]))
        if draws.random() >= skill.right:
            label = draws.choice([other for other in _LABELS if other != label])
        limit = request.params["max_tokens"]
        return Reply(
            _content(workload, label, draws),
            output_tokens=min(skill.output_tokens, limit),
            stop_reason="max_tokens" if skill.output_tokens > limit else None,
        )


def _effort(request: ParsedRequest) -> str:
    own = (message.effort for message in reversed(request.conversation.messages))
    return next(filter(None, own), None) or request.option("output_config", "effort") or ""


def _skill(workload: PlantedWorkload, request: ParsedRequest) -> Skill | None:
    skills, words = workload.skills, request.model.split("-")
    names = [*(f"{word}:{_effort(request)}" for word in words), *words]
    return next((skills[name] for name in names if name in skills), None)


def _content(workload: PlantedWorkload, label: str, draws: random.Random) -> str | list[Json]:
    match workload.form:
        case "json":
            return f'{{"queue": "{label}"}}'
        case "tool":
            return [{"type": "tool_use", "name": "file_item", "input": {"queue": label}}]
        case "prose":
            checks = draws.randrange(10**6)
            return f"After {checks} simulated checks, I find that this one belongs in {label}."
    return label


def _verdict(question: str, first: str, second: str) -> Reply:
    item = _ITEM.search(question)
    label = PlantedWorkload("", {}).expected(int(item[1])) if item else ""
    winner = {(True, False): "1", (False, True): "2"}.get((label in first, label in second), "tie")
    return Reply(f"This is a simulated judgement. <verdict>{winner}</verdict>")
