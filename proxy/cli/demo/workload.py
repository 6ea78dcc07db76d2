"""The demo's traffic: three working days at a small online shop."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

from proxy.cli.demo import coding, filler
from proxy.cli.demo.script import SONNET, Agent, DemoRequest, Script, headers
from proxy.exact import Json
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
_USER_AGENT = "Anthropic/Python 2.25.0"
_COMPLAINTS = (
    "My parcel was due on Monday and has not come. Can you sort it out?",
    "I was charged twice for one order and would like the second payment back.",
    "I need to send the blue jacket back and have a larger one instead.",
)


def workload(end: float, seed: int = 0) -> list[DemoRequest]:
    """The requests in order of time, all before `end`. One seed always gives the same work."""
    rng = Random(seed)
    checkout = coding.coding_agent(rng, "checkout")
    storefront = coding.coding_agent(rng, "storefront", tool_search=False)
    support = support_agent(rng)
    reviews = review_agent(rng)
    analyst = analyst_agent(rng)

    steps = []
    for day, (morning, afternoon) in enumerate(zip(_MORNINGS, _AFTERNOONS, strict=True)):
        opening = end - _WORKING_DAY - (len(_MORNINGS) - 1 - day) * DAY
        trouble = day == _DAY_OF_TROUBLE
        steps += coding.coding_session(rng, checkout, _around(rng, opening, 0.5), morning)
        start = _around(rng, opening, 4.5)
        steps += coding.coding_session(rng, storefront, start, afternoon, stuck=trouble)
        for hour in (2, 3.5, 6, 7.5):
            steps += support_chat(rng, support, _around(rng, opening, hour))
        steps += analyst_run(rng, analyst, _around(rng, opening, 7))
        steps += review_batch(
            rng, reviews, opening + _WORKING_DAY - 300, reviews=12, overloads=2 * trouble
        )
    last_opening = end - _WORKING_DAY
    days = (_around(rng, opening, 2.5) for opening in (last_opening - DAY, last_opening))
    steps += coding.long_feature(rng, checkout, *days)
    return sorted(steps, key=lambda step: step.at)


def _around(rng: Random, opening: float, hour: float) -> float:
    return opening + (hour + rng.uniform(-0.5, 0.5)) * HOUR


def support_agent(rng: Random) -> Agent:
    tools = ("get_customer", "list_orders", "create_refund", "book_return", "track_parcel")
    params = _params(f"You help a shop's customers. {filler.prose(rng, 140)}")
    params["tools"] = [filler.tool(rng, name, 6) for name in tools]
    return Agent(headers(_USER_AGENT, "support"), params)


def support_chat(rng: Random, agent: Agent, start: float) -> list[DemoRequest]:
    """A support chat with no cache markers, whose tools answer in indented JSON."""
    script = Script(rng, agent, start)
    script.say(rng.choice(_COMPLAINTS))
    record = filler.customer_record(rng)
    customer = {"customer": str(record["customer_id"])}
    script.call("get_customer", customer, json.dumps(record, indent=2))
    orders = filler.order_rows(rng, rng.randint(6, 30))
    script.call("list_orders", customer, json.dumps(orders, indent=2))
    script.answer(filler.prose(rng, 5))
    script.wait(20, 200)
    script.say("Yes, please go ahead.")
    script.call("create_refund", customer, json.dumps({"accepted": True}))
    script.answer(filler.prose(rng, 3))
    return script.steps


def review_agent(rng: Random) -> Agent:
    params = _params(f"You summarize product reviews. {filler.prose(rng, 220)}")
    return Agent(headers("litellm/1.114.0", "reviews"), params)


def review_batch(
    rng: Random, agent: Agent, start: float, reviews: int, overloads: int = 0
) -> list[DemoRequest]:
    """One-shot requests that share a long system prompt."""
    steps = []
    for number in range(reviews):
        script = Script(rng, agent, start)
        if overloads and number == reviews // 2:
            script.overload(overloads)
        script.say(
            f"Summarize this review in two lines.\n\n{filler.prose(rng, rng.randint(8, 40))}"
        )
        script.answer(filler.prose(rng, 2))
        steps += script.steps
        start = script.now
    return steps


def analyst_agent(rng: Random) -> Agent:
    params = _params(f"You analyse a shop's sales. {filler.prose(rng, 380)}")
    params["tools"] = [filler.tool(rng, "query_orders", 10)]
    return Agent(headers(_USER_AGENT, "analytics"), params, marks_cache=True)


def analyst_run(rng: Random, agent: Agent, start: float) -> list[DemoRequest]:
    """An analysis whose marked prompt opens with the time, so its cache is never read.

    No gateway can mend that without changing the prompt, so the ledger names and prices it.
    """
    script = Script(rng, agent, start)
    script.say("Work out why returns rose last week, and propose what we should change.")
    for _ in range(4):
        rows = filler.order_rows(rng, rng.randint(10, 40))
        script.call("query_orders", {"batch": filler.name(rng)}, json.dumps(rows))
    script.answer(filler.prose(rng, 25))
    return [replace(step, agent=_with_time(agent, step.at)) for step in script.steps]


def _with_time(agent: Agent, now: float) -> Agent:
    time = datetime.fromtimestamp(now, UTC).isoformat(timespec="seconds")
    system = [{"type": "text", "text": f"The time is {time}.\n{agent.params['system'][0]['text']}"}]
    return replace(agent, params=agent.params | {"system": system})


def _params(system: str) -> Json:
    return {"model": SONNET, "max_tokens": 4096, "system": [{"type": "text", "text": system}]}
