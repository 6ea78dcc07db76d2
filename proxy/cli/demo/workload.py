"""The demo's traffic: three working days at a small online shop."""

from random import Random

from proxy.cli.demo import coding, services
from proxy.cli.demo.script import ScriptedRequest
from proxy.ledger.period import DAY, HOUR
from routing_rules.vocabulary import TaskClass

_WORKING_DAY = 9 * HOUR

_MORNINGS: tuple[tuple[TaskClass, ...], ...] = (
    ("architecture", "code", "lookup", "code", "chore"),
    ("debug", "bugfix", "summarize", "code", "chore"),
    ("lookup", "code", "debug", "format", "chore"),
)
_AFTERNOONS: tuple[tuple[TaskClass, ...], ...] = (
    ("lookup", "summarize"),
    ("bugfix", "chore"),
    ("architecture", "code"),
)
_DAY_OF_TROUBLE = 1


def workload(end: float, seed: int = 0) -> list[ScriptedRequest]:
    """The requests in order of time, all before `end`. One seed always gives the same work."""
    rng = Random(seed)
    checkout = coding.coding_agent(rng, "checkout")
    storefront = coding.coding_agent(rng, "storefront", tool_search=False)
    support = services.support_agent(rng)
    reviews = services.review_agent(rng)
    analyst = services.analyst_agent(rng)

    steps = []
    for day, (morning, afternoon) in enumerate(zip(_MORNINGS, _AFTERNOONS, strict=True)):
        opening = end - _WORKING_DAY - (len(_MORNINGS) - 1 - day) * DAY
        trouble = day == _DAY_OF_TROUBLE
        steps += coding.coding_session(rng, checkout, _around(rng, opening, 0.5), morning)
        start = _around(rng, opening, 4.5)
        steps += coding.coding_session(rng, storefront, start, afternoon, stuck=trouble)
        for number, hour in enumerate((2, 3.5, 6, 7.5)):
            overloads = 2 if trouble and number == 2 else 0
            steps += services.support_chat(rng, support, _around(rng, opening, hour), overloads)
        steps += services.analyst_run(rng, analyst, _around(rng, opening, 7))
        steps += services.review_batch(rng, reviews, opening + _WORKING_DAY - 300, reviews=12)
    last_opening = end - _WORKING_DAY
    days = (_around(rng, opening, 2.5) for opening in (last_opening - DAY, last_opening))
    steps += coding.long_feature(rng, checkout, *days)
    return sorted(steps, key=lambda step: step.at)


def _around(rng: Random, opening: float, hour: float) -> float:
    return opening + (hour + rng.uniform(-0.5, 0.5)) * HOUR
