"""Scripted programs that call the API through an SDK."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

from proxy.cli.demo import filler
from proxy.cli.demo.script import SONNET, Agent, Script, ScriptedRequest, headers
from proxy.exact import Json

_USER_AGENT = "Anthropic/Python 2.25.0"
_COMPLAINTS = (
    "My parcel was due on Monday and has not come. Can you sort it out?",
    "I was charged twice for one order and would like the second payment back.",
    "I need to send the blue jacket back and have a larger one instead.",
)


def support_agent(rng: Random) -> Agent:
    tools = ("get_customer", "list_orders", "create_refund", "book_return", "track_parcel")
    params = _params(f"You help a shop's customers. {filler.prose(rng, 140)}")
    params["tools"] = [filler.tool(rng, name, 6) for name in tools]
    return Agent(headers(_USER_AGENT, "support"), params)


def support_chat(
    rng: Random, agent: Agent, start: float, overloads: int = 0
) -> list[ScriptedRequest]:
    """A support chat with no cache markers, whose tools answer in indented JSON."""
    script = Script(rng, agent, start)
    script.say(rng.choice(_COMPLAINTS))
    record = filler.customer_record(rng)
    customer = {"customer": str(record["customer_id"])}
    script.call("get_customer", customer, json.dumps(record, indent=2))
    if overloads:
        script.overload(overloads)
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


def review_batch(rng: Random, agent: Agent, start: float, reviews: int) -> list[ScriptedRequest]:
    """One-shot requests that share a long system prompt."""
    steps = []
    for _ in range(reviews):
        script = Script(rng, agent, start)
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


def analyst_run(rng: Random, agent: Agent, start: float) -> list[ScriptedRequest]:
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
