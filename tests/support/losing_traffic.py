"""Conversations that are built to make each lever lose, and upstreams whose cache misbehaves.

A conversation is a generator that yields the seconds to wait before its next request.
"""

import heapq
import json
from dataclasses import replace

from proxy.simulator import Reply, Simulator
from tests.support.agent import CLAUDE_CODE, CODE, DEBUG, DESIGN, LOOKUP, Agent
from tests.support.gateway import OPUS
from tests.support.simulated_api import SHORT, lines, words


def agent(rig, number, size, **options):
    """No two share a prefix, so that each one's cache is its own to lose."""
    system = [{"type": "text", "text": f"Job {number}. {lines(size - size % 3)}"}]
    return Agent(rig, system=system, thinking=None, **options)


async def one_shot_among_chats(rig, number, size):
    """The small chats come back, which makes a cache write look worth its price."""
    if number % 3:
        await agent(rig, number, size).say(DESIGN)
    else:
        chat = agent(rig, number, 700)
        await chat.say(DESIGN)
        yield 5
        await chat.say("Go on.")


async def easy_then_hard(rig, number, size):
    each = agent(rig, number, size, marker=SHORT)
    await each.say(CODE)
    yield 20
    await each.say(DESIGN)


async def easy_turn_that_grows(rig, number, size):
    """The switch is made while little is at stake."""
    each = agent(rig, number, 700, marker=SHORT)
    await each.say(CODE, calls="Read")
    yield 5
    await each.give(f"{number} {words(size - size % 3)}")
    yield 20
    await each.say(DESIGN)


async def detour_past_expiry(rig, number, size):
    """Opus's entry expires during the detour, where the client's own would have been renewed."""
    each = agent(rig, number, size, marker=SHORT)
    await each.say(DESIGN)
    for text in (LOOKUP, DESIGN):
        yield 200
        await each.say(text)


async def subagent_that_is_resumed(rig, number, size):
    each = agent(rig, number, size, marker=SHORT, headers={"x-claude-code-agent-id": str(number)})
    await each.say(CODE)
    yield 100
    await each.say(DESIGN)


async def shared_prefix_left_to_expire(rig, number, size):
    """Three conversations. Only the easy one would have kept Opus's entry for the last."""
    for text, pause in ((DESIGN, 10), (LOOKUP, 295), (DEBUG, 1)):
        await agent(rig, number, size, marker=SHORT).say(text)
        yield pause


async def unmarked_one_shot(rig, number, size):
    """A cheaper model seems to risk nothing."""
    await agent(rig, number, size).say(CODE)
    yield 1


async def person_who_leaves(rig, number, size):
    """Short pauses for the small ones, and then nobody comes back for a large one."""
    is_small = number % 2
    each = agent(rig, number, 700 if is_small else size, marker=SHORT, headers=CLAUDE_CODE)
    await each.say(DESIGN)
    for _ in range(2 * is_small):
        yield 1500
        await each.say(DESIGN)


async def person_who_returns(rig, number, size):
    """It saves money, unless upstream misbehaves."""
    each = agent(rig, number, size, marker=SHORT, headers=CLAUDE_CODE)
    await each.say(DESIGN)
    for pause in (400, 800):
        yield pause
        await each.say(DESIGN)


async def tool_loop(rig, number, size):
    """It saves money too."""
    each = agent(rig, number, size)
    await each.say(DESIGN, calls="Read")
    for _ in range(3):
        yield 5
        await each.give("ok", calls="Read")


LOSING = (
    one_shot_among_chats,
    easy_then_hard,
    easy_turn_that_grows,
    detour_past_expiry,
    person_who_leaves,
)


def traffic(conversations, apart, first_number=0):
    """Starts each (kind, size) `apart` seconds after the last. With 0, they all overlap."""

    async def play(rig):
        start = rig.clock.now
        numbered = enumerate(conversations, first_number)
        queue = [
            (start + (n - first_number) * apart, n, kind(rig, n, size))
            for n, (kind, size) in numbered
        ]
        while queue:
            at, number, conversation = heapq.heappop(queue)
            await rig.idle(at - rig.clock.now)
            if (pause := await anext(conversation, None)) is not None:
                heapq.heappush(queue, (at + pause, number, conversation))

    return play


class AnswersKeepalives(Simulator):
    async def send(self, request):
        body = json.loads(request.body)
        if body["max_tokens"] == 0:
            self.script(Reply("Hello.", output_tokens=4000))
            request = replace(request, body=json.dumps(body | {"max_tokens": 4000}).encode())
        return await super().send(request)


class OnlyOpusAnswers(Simulator):
    """The others refuse, and bill for it."""

    async def send(self, request):
        if json.loads(request.body)["model"] != OPUS:
            self.script(Reply([], stop_reason="refusal", category="bio"))
        return await super().send(request)


class NeverReads(Simulator):
    async def send(self, request):
        self.reset_cache()
        return await super().send(request)


class DropsAfterFiveMinutes(Simulator):
    """It bills for the hour all the same. For one conversation at a time."""

    last_call = 0.0

    async def send(self, request):
        if self._clock() - self.last_call > 300:
            self.reset_cache()
        self.last_call = self._clock()
        return await super().send(request)
