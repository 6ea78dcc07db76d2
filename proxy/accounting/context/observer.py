"""From a request and its conversation's history to an `Observation`. No I/O here."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

from lru import LRU
from xxhash import xxh3_64_digest

from proxy.accounting.context.advice import reasons_to_start_afresh
from proxy.accounting.context.budgets import under_budgets
from proxy.accounting.context.debt import Intake
from proxy.accounting.context.lines import lines_read
from proxy.accounting.context.origins import follows_compaction, server_compaction_in
from proxy.accounting.context.rounds import (
    MAX_TOOL_NAME,
    ToolCall,
    count_round,
    newest_calls,
    next_streak,
)
from proxy.accounting.context.shared_text import SharedTexts
from proxy.ledger.observation import Debt, Observation, Parts, ToolUse, Work
from proxy.ledger.period import DAY
from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.planning.context_history import (
    COMPARED_ROUNDS,
    MARK_SIZE,
    ContextHistory,
    ProjectMemory,
    Streak,
    with_mark,
)
from proxy.prompt.clients import client_window
from proxy.prompt.prompt import FIRST_MESSAGE, SYSTEM, TOOLS, Prompt
from proxy.prompt.turn import typed_now
from routing_rules.catalogue import Model

_MIN_REPEAT_TOKENS = 50
"""Below this, equal results are acknowledgements and not repeats."""
_MAX_PATH = 256
_MAX_LISTED = 1000
_FILE_HASH_SIZE = 8

_PriceRuns = tuple[tuple[int, float], ...]
"""Runs of tokens in prompt order, each with its price."""


@dataclass(slots=True)
class Background:
    """What had to be looked up before a request could be observed."""

    project: ProjectMemory
    earlier: ContextHistory | None
    """For a conversation's first request: the one that came last in its session."""
    listed: "LRU[bytes, int]"
    """The day on which each toolset was last listed in the ledger."""
    salt: bytes
    keeps_paths: bool
    shared_texts: SharedTexts


class ContextObserver:
    """Measures one request's context. `history` is the conversation's once it has been answered."""

    def __init__(self, context: RequestContext, background: Background) -> None:
        prompt, role = context.prompt, context.purpose.role
        self._context, self._background = context, background
        self.history = history = copy(context.conversation.history)
        self._intake = Intake(history, background.project)
        requested = context.ruleset.catalogue.get(context.requested)
        history.window = client_window(context.caller, requested, prompt) if requested else 0
        self._seen = Observation(history.window, Parts())

        turn = prompt.sections[-1].identity[:MARK_SIZE] + len(prompt.sections).to_bytes(4)
        if prompt.thread == "continue":
            turn += xxh3_64_digest(repr(prompt.setting("thread")).encode(errors="replace"))
        is_retry, history.turn = turn == history.turn, turn
        goes_on = prompt.thread == "continue" or context.extends_last or not history.blocks
        if prompt.thread == "continue":
            self._count_from(len(prompt.blocks) if is_retry else prompt.starts[FIRST_MESSAGE])
        elif context.extends_last and history.blocks:
            self._go_on()
        else:
            self._start_anew()
        history.blocks = len(prompt.blocks)
        history.compacting = role == "compaction"
        if not is_retry and role in ("main", "subagent", "compaction"):
            self._read_turn()
            self._mark_counted(goes_on)
        self.advice = reasons_to_start_afresh(history)
        """From the expected size, because a stream's headers go before its usage is known."""

    def observe(self, usage: Usage, model: Model | None, tokens_trimmed: int) -> Observation:
        """The reply has begun, and this is how its prompt was billed."""
        prompt, history, seen = self._context.prompt, self.history, self._seen
        history.size = usage.prompt + tokens_trimmed
        schemas = _tokens_before(prompt, prompt.starts[SYSTEM])
        system = _tokens_before(prompt, prompt.starts[FIRST_MESSAGE]) - schemas
        scale = history.size / max(schemas + system + history.tokens, 1)
        sizes = [
            int(n * scale) for n in (system, schemas, history.result_tokens, history.repeat_tokens)
        ]
        seen.parts = Parts(*sizes)
        seen.parts.dialogue = max(history.size - sum(sizes), 0)
        for use in seen.uses:
            use.tokens = round(use.tokens * scale)
        if schemas:
            self._name_toolset()
        self._price(usage, model, scale)
        if model:
            texts = self._background.shared_texts
            seen.unsplit_usd = texts.saving_if_split(self._context, model, usage)
            self._try_budgets(usage, model)
        seen.advice = reasons_to_start_afresh(history)
        self._intake.tell_project()
        return seen

    def note_calls(self, by_client: Sequence[str], by_server: Sequence[str]) -> None:
        """The reply has ended, and called these tools. One that was not offered is left out."""
        tools = self._context.prompt.sections[TOOLS].blocks if by_client else ()
        offered = {block.name for block in tools}
        awaited = (name[:MAX_TOOL_NAME] for name in by_client if name in offered or not offered)
        self.history.awaited = tuple(awaited)
        self._seen.called = (*self.history.awaited, *(name[:MAX_TOOL_NAME] for name in by_server))

    def _try_budgets(self, usage: Usage, model: Model) -> None:
        context, history, seen = self._context, self.history, self._seen
        if context.purpose.role in ("main", "subagent"):
            fixed, prices = seen.parts.system + seen.parts.schemas, model.prices_at(usage.prompt)
            history.budgeted, seen.budget_usd = under_budgets(
                history.budgeted, usage, fixed, prices, context.prompt.caches_for_an_hour
            )

    def _mark_counted(self, goes_on: bool) -> None:
        """A result stands for its call only if the reply that made the call was not read here."""
        awaited = list(self.history.awaited)
        for use in self._seen.uses:
            # A rewind or a branch answers an older reply, and a thread's results name no tool.
            use.was_counted = not goes_on or use.tool in awaited or bool(awaited and not use.tool)
            if use.tool in awaited:
                awaited.remove(use.tool)

    def _go_on(self) -> None:
        prompt, start = self._context.prompt, self.history.blocks
        summary = server_compaction_in(prompt)
        if summary is not None and summary >= start:
            self._note_compaction(self.history)
            self._empty()
            start = summary
        self._count_from(start)

    def _start_anew(self) -> None:
        """A first request, or a history that the client has edited: the only whole count."""
        context, history, earlier = self._context, self.history, self._background.earlier
        prompt, role, is_first = context.prompt, context.purpose.role, not history.blocks
        if role == "compaction":
            if earlier:  # Some clients ask for the summary in a conversation of its own.
                history.lines, history.sentences = earlier.lines, earlier.sentences
                history.recent, history.awaited = earlier.recent, earlier.awaited
        elif role in ("main", "subagent"):
            last = earlier if is_first else history
            has_shrunk = is_first or len(prompt.blocks) < history.blocks
            if has_shrunk and follows_compaction(context.caller, prompt, last, is_first):
                self._note_compaction(last or history)
            else:
                self._seen.opens = is_first and role == "main"
        debts = history.file_debt_tokens, history.text_debt_tokens
        self._empty()
        self._count_from(prompt.starts[FIRST_MESSAGE])
        history.size += round(_tokens_before(prompt, prompt.starts[FIRST_MESSAGE]) * context.scale)
        if self._seen.before_compaction is None:
            history.file_debt_tokens = min(debts[0], history.result_tokens)
            history.text_debt_tokens = min(debts[1], history.tokens)

    def _note_compaction(self, before: ContextHistory) -> None:
        history = self.history
        self._seen.before_compaction = Work.sum(before.recent)
        history.lines, history.sentences = before.lines, before.sentences
        history.rounds_to_compare = COMPARED_ROUNDS
        history.recent, history.failures, history.streak = (), (), Streak()

    def _empty(self) -> None:
        history = self.history
        history.size = history.tokens = history.result_tokens = history.repeat_tokens = 0
        history.file_debt_tokens = history.text_debt_tokens = 0
        history.results = b""

    def _count_from(self, start: int) -> None:
        history, before = self.history, self.history.tokens
        for block in self._context.prompt.blocks[start:]:
            history.tokens += block.tokens
            if block.kind != "tool_result":
                continue
            mark = block.content[:MARK_SIZE] if block.tokens >= _MIN_REPEAT_TOKENS else b""
            if mark and mark in history.results:
                history.repeat_tokens += block.tokens
            else:
                history.result_tokens += block.tokens
                history.results = with_mark(history.results, mark)
        history.size += round((history.tokens - before) * self._context.scale)

    def _read_turn(self) -> None:
        prompt, history, seen = self._context.prompt, self.history, self._seen
        calls = newest_calls(prompt)
        history.streak = next_streak(history.streak, prompt, calls)
        if calls:
            seen.uses = tuple([self._use(each) for each in calls])
            accesses = [use.access for use in seen.uses]
            rereads = accesses.count("reread")
            seen.work = count_round(history, calls, accesses.count("read") + rereads, rereads)
            if history.rounds_to_compare:
                history.rounds_to_compare -= 1
                seen.after_compaction = True
        role = self._context.purpose.role
        has_words = len(calls) < len(prompt.blocks) - prompt.starts[prompt.newest_turn]
        typed = typed_now(prompt) if has_words and role != "compaction" else ""
        if typed:
            self._intake.take_text(typed, self._background.salt)
        seen.user_turn = seen.opens or (role == "main" and bool(typed))

    def _use(self, each: ToolCall) -> ToolUse:
        prompt, call, result = self._context.prompt, each.call, each.result
        use = ToolUse(each.tool, call.tokens + result.tokens, result.failed)
        if call.file_span and not result.failed:
            use.access, use.file = call.access, call.file[:_FILE_HASH_SIZE]
            if use.access == "read" and self._intake.take_lines(
                lines_read(prompt, each), use.tokens
            ):
                use.access = "reread"
            if self._background.keeps_paths:
                path = prompt.string_at(each.call_number, call.file_span)
                use.path = path if len(path) <= _MAX_PATH else "…" + path[1 - _MAX_PATH :]
        return use

    def _name_toolset(self) -> None:
        context, listed = self._context, self._background.listed
        tools, day = context.prompt.sections[TOOLS], int(context.now // DAY)
        self._seen.toolset = toolset = xxh3_64_digest(self._background.salt + tools.digests)
        if listed.get(toolset) != day:
            listed[toolset] = day
            self._seen.schemas = tuple(
                ((block.name or block.tool_type)[:MAX_TOOL_NAME], block.tokens)
                for block in tools.blocks[:_MAX_LISTED]
            )

    def _price(self, usage: Usage, model: Model | None, scale: float) -> None:
        prompt, history, seen, intake = self._context.prompt, self.history, self._seen, self._intake
        turn = prompt.tokens - _tokens_before(prompt, prompt.starts[prompt.newest_turn])
        billed = usage.prompt
        old = max(billed - max(round(turn * scale), 1), 0)
        runs = _price_runs(usage, model)
        old_usd = _usd_of_first(old, runs)
        new_price = (_usd_of_first(billed, runs) - old_usd) / (billed - old)
        seen.schemas_usd = _usd_of_first(seen.parts.schemas, runs)
        if seen.uses:
            seen.usd_per_new_token = new_price
        files, text = history.file_debt_tokens, history.text_debt_tokens
        history.file_debt_tokens += intake.file_tokens
        history.text_debt_tokens += intake.text_tokens
        if history.file_debt_tokens or history.text_debt_tokens:
            # Spread over the untrimmed size, so that what trimming has cleared is not charged.
            old_price = old_usd / max(old + history.size - billed, 1)
            seen.debt = Debt(
                round(intake.file_tokens * scale),
                round(intake.text_tokens * scale),
                (files * old_price + intake.file_tokens * new_price) * scale,
                (text * old_price + intake.text_tokens * new_price) * scale,
            )


def _tokens_before(prompt: Prompt, block: int) -> int:
    return prompt.sizes[block - 1] if block else 0


def _price_runs(usage: Usage, model: Model | None) -> _PriceRuns:
    """A prompt's front is read from the cache, then comes what is written, then the rest."""
    if model is None:
        return ()
    prices = model.prices_at(usage.prompt)
    return (
        (usage.cache_read, prices.cache_read),
        (usage.cache_write_1h, prices.cache_write_1h),
        (usage.cache_write_5m, prices.cache_write_5m),
        (usage.input, prices.input),
    )


def _usd_of_first(tokens: int, runs: _PriceRuns) -> float:
    usd = 0.0
    for available, price in runs:
        if tokens <= available:
            return usd + tokens * price
        usd, tokens = usd + available * price, tokens - available
    return usd
