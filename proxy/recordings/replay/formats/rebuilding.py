"""Requests for logged calls, each made as large as its recorded `usage` says that it was.

Sizes here are in the simulator's tokens. What a log leaves out becomes old thinking where the
output counts show some, and otherwise filler.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from proxy.ledger.record import Usage
from proxy.recordings.replay import blocks
from proxy.recordings.replay.formats.logged_call import Head, LoggedCall, event_of, miss_of
from proxy.recordings.replay.formats.usage import ClientCache, client_caching, own_usage
from proxy.recordings.replay.recording import (
    MAX_TOKENS,
    Answer,
    CacheEvent,
    Calibration,
    Exchange,
    Message,
    Prompt,
)

_SMALLEST_FILLER = 200
"""Less is carried over to the next request."""
_LARGE_TURN = 1000
"""From this size, a turn's growth shows the tokenizer and not the client's reminders."""
_LOWEST_FIT = 0.5
_ALWAYS_CACHEABLE = 4096
_CLEARED = "[Old tool result content cleared]"


@dataclass(frozen=True, slots=True)
class _Built:
    """A call's request and answer."""

    prompt: Prompt
    tokens: int
    head_tokens: int
    answer: Message | None = None
    answer_tokens: int = 0


class Rebuilder:
    """For the calls of one session, each given after the one that it extends.

    `scale_of` gives the tokens that a recorded model counts for each of the current models'.
    """

    def __init__(
        self, calls: Sequence[LoggedCall], scale_of: Callable[[str], float], usual: ClientCache
    ) -> None:
        self._scale_of = scale_of
        self._count = cache(blocks.billed_tokens)
        self._next = {call.previous: call for call in reversed(calls) if call.usage}
        self._fit = self._fitted(calls)
        self._lifetimes = _lifetimes(calls, usual)
        self._built: dict[LoggedCall, _Built] = {}
        self._first: dict[str, _Built] = {}
        for call in calls:
            self._built[call] = self._answered(call, self._request(call))

    def exchange(self, call: LoggedCall, at: float, headers: Mapping[str, str]) -> Exchange:
        built, lifetime = self._built[call], self._lifetimes[call]
        thinking = built.answer.thinking_tokens if built.answer else 0
        counted = self._counted_output(call, thinking)
        read = self._simulated(call, call.usage.cache_read) if call.usage else None
        return Exchange(
            at=at,
            model=call.model,
            prompt=built.prompt,
            answer=Answer(
                call.answer,
                call.stop_reason or blocks.stop_reason_of(call.answer),
                self._size(call.answer) + thinking if counted is None else counted,
                call.id,
                thinking,
                is_estimated=counted is None,
            ),
            headers=headers,
            client_cache=lifetime,
            usage=call.usage,
            billed=call.billed,
            kind=call.kind,
            is_assumed=call.is_assumed,
            calibration=Calibration(self._fit, built.head_tokens, read, self._cache_event(call)),
            miss=miss_of(call, lifetime),
            is_relayed=call.is_relayed,
        )

    def _size(self, content: Sequence[bytes]) -> int:
        return sum(map(self._count, content))

    def _simulated(self, call: LoggedCall, recorded_tokens: int) -> int:
        return round(recorded_tokens / self._scale_of(call.model) / self._fit)

    def _fitted(self, calls: Sequence[LoggedCall]) -> float:
        """Billed tokens for each of the simulator's. Filler can add, so this only takes away."""
        billed = visible = 0.0
        for call in calls:
            before = call.previous
            if call.usage is None or not call.usage.prompt or (before and before.usage is None):
                continue
            size, grown = self._size(call.turn), call.usage.prompt / self._scale_of(call.model)
            if before and before.usage:
                scale = self._scale_of(before.model)
                grown -= before.usage.prompt / scale
                grown -= max(before.usage.output / scale, self._size(before.answer))
            elif call.head:
                size += _head_size(call.head, self._size)
            else:
                grown = min(grown, size)
            if size >= _LARGE_TURN and grown > 0:
                billed, visible = billed + grown, visible + size
        return min(max(billed / visible, _LOWEST_FIT), 1.0) if visible else 1.0

    def _request(self, call: LoggedCall) -> _Built:
        target = self._simulated(call, call.usage.prompt) if call.usage else 0
        turn, tokens = call.turn, self._size(call.turn)
        base = self._history(call) if call.previous else self._opening(call, target - tokens)
        tokens += base.tokens
        messages = list(base.prompt.messages)
        if messages and messages[-1].role == "user":
            # Interrupted while thinking, so two user turns meet.
            turn = [*messages.pop().blocks, *turn]
        if target - tokens >= _SMALLEST_FILLER:
            turn = [*turn, filler := blocks.reminder(target - tokens)]
            tokens += self._count(filler)
        elif self._has_shrunk(call):
            tokens -= self._clear_old_results(messages, tokens - target)
        prompt = replace(base.prompt, messages=[*messages, Message("user", turn)])
        return _Built(prompt, tokens, base.head_tokens)

    def _opening(self, call: LoggedCall, room: int) -> _Built:
        """The system prompt and tools of a history that starts here."""
        if call.head:
            return self._with_head(_Built(Prompt([], []), 0, 0), call.head)
        # After a compaction they are the same as before it, if there is room for that.
        first = self._first.get(call.agent)
        if first is None or (call.usage and first.tokens - room >= _SMALLEST_FILLER):
            # Two digits, so that sessions with the same set-up share a cache entry, as they did.
            step = 10 ** max(len(str(room)) - 2, 0)
            shared = max(room, 0) // step * step
            sizes = [shared, room - shared] if shared else []
            system = [blocks.text_block(blocks.filler(size)) for size in sizes]
            tokens = self._size(system)
            first = _Built(Prompt(system, [], system_markers=2), tokens, tokens)
            self._first[call.agent] = first
        return first

    def _history(self, call: LoggedCall) -> _Built:
        assert call.previous is not None
        last = self._built[call.previous]
        messages = [*last.prompt.messages, *filter(None, [last.answer])]
        prompt = replace(last.prompt, messages=messages)
        base = _Built(prompt, last.tokens + last.answer_tokens, last.head_tokens)
        if call.head and call.head is not call.previous.head:
            return self._with_head(base, call.head)
        if call.usage and self._lost_its_head(call, base):
            # The log does not say what changed, but the gateway would have seen that something did.
            *kept, changed = base.prompt.system
            system = [*kept, blocks.revised(changed, call.id)]
            return replace(base, prompt=replace(base.prompt, system=system))
        return base

    def _with_head(self, base: _Built, head: Head) -> _Built:
        tools = b',"tools":[%b]' % b",".join(head.tools) if head.tools else b""
        prompt = Prompt(head.system, base.prompt.messages, MAX_TOKENS + tools, system_markers=2)
        tokens = _head_size(head, self._size)
        return _Built(prompt, base.tokens - base.head_tokens + tokens, tokens)

    def _lost_its_head(self, call: LoggedCall, base: _Built) -> bool:
        """Whether the client changed something that all its messages come after."""
        assert call.usage is not None
        return (
            not call.head
            and bool(base.prompt.system)
            and self._cache_event(call) == "changed"
            and self._simulated(call, call.usage.cache_read) <= base.head_tokens
        )

    def _has_shrunk(self, call: LoggedCall) -> bool:
        before = call.previous
        if not (call.usage and before and before.usage):
            return False
        size_before = self._simulated(before, before.usage.prompt)
        is_smaller = self._simulated(call, call.usage.prompt) < size_before
        return is_smaller and self._cache_event(call) == "changed"

    def _cache_event(self, call: LoggedCall) -> CacheEvent:
        lifetime = self._lifetimes[call]
        return event_of(call, miss_of(call, lifetime), lifetime) if call.usage else "none"

    def _clear_old_results(self, messages: list[Message], excess: int) -> int:
        """As the client does without logging it. Returns the tokens that have gone."""
        gone = 0
        for index, message in enumerate(messages):
            if gone >= excess:
                break
            content = [
                blocks.tool_result(call_id, _CLEARED)
                if (call_id := blocks.peek(block).tool_use_id)
                else block
                for block in message.blocks
            ]
            if (saved := self._size(message.blocks) - self._size(content)) >= _SMALLEST_FILLER:
                messages[index], gone = Message(message.role, content), gone + saved
        return gone

    def _answered(self, call: LoggedCall, request: _Built) -> _Built:
        if not call.answer:
            return request
        visible = self._size(call.answer)
        thinking = self._thinking(call, visible)
        if (following := self._next.get(call)) and following.usage:
            # No more than came back in the next request.
            room = self._simulated(following, following.usage.prompt) - request.tokens
            thinking = max(min(thinking, room - visible - self._size(following.turn)), 0)
        answer = Message("assistant", call.answer, answer_id=call.id, thinking_tokens=thinking)
        return replace(request, answer=answer, answer_tokens=visible + thinking)

    def _thinking(self, call: LoggedCall, visible: int) -> int:
        if call.billed and (counted := call.billed.thinking_tokens):
            return self._simulated(call, counted)
        if call.thinking_tokens is None:
            return 0
        output = self._simulated(call, call.usage.output) if call.usage else 0
        return output - visible if output > visible else call.thinking_tokens

    def _counted_output(self, call: LoggedCall, thinking: int) -> int | None:
        """None for a count far below what the answer shows, which is a placeholder."""
        if call.usage is None:
            apart = own_usage(call.billed)
            return self._simulated(call, apart.output) if apart else None
        recorded = self._simulated(call, call.usage.output)
        return recorded if 2 * recorded >= self._size(call.answer) + thinking else None


def _head_size(head: Head, size: Callable[[Sequence[bytes]], int]) -> int:
    return size(head.system) + blocks.tool_tokens(head.tools)


def _lifetimes(calls: Sequence[LoggedCall], usual: ClientCache) -> dict[LoggedCall, ClientCache]:
    by_agent: dict[str, list[LoggedCall]] = {}
    lifetimes: dict[LoggedCall, ClientCache] = {}
    for call in calls:
        if call.usage or call.previous is None:
            by_agent.setdefault(call.agent, []).append(call)
    for own in by_agent.values():
        usages = [call.usage for call in own]
        found = client_caching(usages, _first_lifetime(list(filter(None, usages)), usual))
        lifetimes |= {c: c.client_cache or each for c, each in zip(own, found, strict=True)}
    for call in calls:
        if call.previous and call not in lifetimes:
            lifetimes[call] = lifetimes[call.previous]
    return lifetimes


def _first_lifetime(usages: Sequence[Usage], usual: ClientCache) -> ClientCache:
    """A log can open with requests that only read, or be of a client with caching turned off."""
    if writes := [usage for usage in usages if usage.cache_write]:
        return client_caching(writes[:1], usual)[0]
    is_off = any(usage.input > _ALWAYS_CACHEABLE for usage in usages)
    return "none" if is_off and not any(usage.cache_read for usage in usages) else usual
