"""How the gateway's CPU time for one more turn grows with the length of the conversation.

    uv run python -m benchmarks.long_history [--turns 2000 16000] [--only WORD] [--profile]

The gateway runs in this process, before an upstream that answers at once. A client sends its whole
history each time, so the bytes to hash and copy grow with it. The exit status is 1 if CPU time
grows much faster than those bytes do.
"""

import argparse
import asyncio
import cProfile
import json
import pstats
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.limits import MODEL, SENTENCE, Json, body_of, table, text, tool_round, user
from benchmarks.savings import rules_from
from benchmarks.tables import heading, row
from proxy.gateway import Gateway
from proxy.http import Headers, Request, Response, WholeResponse
from proxy.ledger.record import CallRecord
from proxy.storage.store import memory_store
from routing_rules.loader import RuleSet

MOST_GROWTH = 1.5
"""Of CPU time, over the growth in turns."""
_WARM_UP, _MEASURED = 3, 12
_ROWS = 6
_RECORDED_AT_ONCE = 2000


def answer(*blocks: Json) -> Json:
    return {"role": "assistant", "content": list(blocks)}


def chat(number: int) -> list[Json]:
    return [answer(text(f"Done {number}.")), user([text(f"{SENTENCE}{number}")])]


def thinking(number: int) -> list[Json]:
    thought = {"type": "thinking", "thinking": "Let me see.", "signature": f"signed-{number}"}
    return [answer(thought, text(f"Done {number}.")), chat(number)[1]]


def tool_loop(number: int, output: Callable[[int], str] = lambda n: f"{SENTENCE}{n}") -> list[Json]:
    """Every tenth turn is typed, and every seventh call is an edit that fails."""
    if number % 10 == 9:
        return thinking(number)
    fails, thought = number % 7 == 0, thinking(number)[0]["content"][0]
    call = {"type": "tool_use", "id": f"t{number}", "name": "Edit" if fails else "orders"}
    result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": output(number)}
    return [answer(thought, call | {"input": {}}), user([result | {"is_error": fails}])]


class Kind(NamedTuple):
    turn: Callable[[int], list[Json]]
    rules: Json = {}  # noqa: RUF012
    lever: str = ""
    """One that must have changed the last request."""


KINDS = {
    "chat": Kind(chat),
    "thinking": Kind(thinking),
    "tool results": Kind(tool_loop),
    "rewrites": Kind(lambda n: tool_loop(n, lambda n: table(n, _ROWS)), lever="formats"),
    "trims": Kind(
        lambda n: tool_loop(n, lambda n: f"{SENTENCE * 5}{n % 50}"),
        {"trim": {"enabled": True, "min_tokens": 60, "budget_tokens": 20_000}},
        lever="trimming",
    ),
}


class Upstream:
    """Bills all but the end of each prompt as a cache read, after the first."""

    def __init__(self) -> None:
        self._cached = 0

    async def send(self, request: Request) -> Response:
        assert isinstance(request.body, bytes)
        tokens = len(request.body) // 4
        read, self._cached = min(self._cached, tokens), tokens
        usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": tokens - read}
        reply = {"id": "msg_1", "type": "message", "model": MODEL, "content": [text("Done.")]}
        reply |= {"stop_reason": "end_turn", "usage": usage | {"output_tokens": 20}}
        headers = Headers({"content-type": "application/json"})
        return WholeResponse(200, headers, json.dumps(reply).encode())


def rules_for(kind: Kind) -> RuleSet:
    """`balanced`, with a window that holds any of these histories."""
    rules = {"version": 1, "models": {MODEL: {"window": 10**8}}} | kind.rules
    return rules_from(json.dumps(rules))


async def cost_of_a_turn(kind: Kind, turns: int, profile: cProfile.Profile | None) -> float:
    """Mean seconds of CPU, on all threads."""
    store, rules = memory_store(), rules_for(kind)
    records: list[CallRecord] = []
    gateway = Gateway(Upstream(), store, lambda: rules, time.time, records.append)

    async def send(body: bytes) -> float:
        headers = Headers({"x-api-key": "none", "x-tokenthrift-session": "long"})
        started = time.process_time()
        response = await gateway.send(Request("POST", "/v1/messages", headers, body))
        reply = await response.read()
        if response.status != 200:
            sys.exit(f"a request got status {response.status}: {reply!r}")
        return time.process_time() - started

    if kind.lever == "formats":  # Only new results are re-encoded, so each must have been new once.
        for start in range(0, turns, _RECORDED_AT_ONCE):
            results = tool_round(range(start, start + _RECORDED_AT_ONCE), _ROWS)
            await send(body_of([user(SENTENCE), *results]))
    messages = [user([text(SENTENCE)]), *(m for n in range(turns) for m in kind.turn(n))]
    seconds = []
    for number in range(turns, turns + _WARM_UP + _MEASURED):
        messages += kind.turn(number)
        body = body_of(messages, thinking={"type": "adaptive"})
        if profile and len(seconds) >= _WARM_UP:
            profile.enable()
        seconds.append(await send(body))
        if profile:
            profile.disable()
    await gateway.aclose()
    await store.aclose()
    if kind.lever and not records[-1].savings.get(kind.lever):
        sys.exit(f"{kind.lever} changed nothing, so its work was not measured")
    return statistics.mean(seconds[_WARM_UP:])


async def compare(short: int, long: int, only: str, profile: cProfile.Profile | None) -> bool:
    heading("CPU ms for one more turn", "History", f"{short:,} turns", f"{long:,} turns", "Ratio")
    worst = 0.0
    for name, kind in KINDS.items():
        if only in name:
            before = await cost_of_a_turn(kind, short, None)
            after = await cost_of_a_turn(kind, long, profile)
            row(name, f"{before * 1000:.1f}", f"{after * 1000:.1f}", f"{after / before:.1f}")
            worst = max(worst, after / before)
    return worst <= MOST_GROWTH * long / short


async def in_place(work: Callable[..., object], *arguments: object) -> object:
    """Stands in for `asyncio.to_thread`, because a profile sees one thread."""
    return work(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description="CPU for one more turn of a long conversation.")
    parser.add_argument("--turns", type=int, nargs=2, default=[2000, 16_000])
    parser.add_argument("--only", default="", help="only the histories with this in their name")
    parser.add_argument("--profile", action="store_true", help="of the longer conversations")
    given = parser.parse_args()
    profile = cProfile.Profile() if given.profile else None
    with patch("asyncio.to_thread", in_place if profile else asyncio.to_thread):
        is_met = asyncio.run(compare(given.turns[0], given.turns[1], given.only, profile))
    if profile:
        pstats.Stats(profile).sort_stats("tottime").print_stats(20)
    if not is_met:
        sys.exit("the target is missed")


if __name__ == "__main__":
    main()
