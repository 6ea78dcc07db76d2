"""A prompt's billed size with and without each lever's edits, scaled to what upstream reported."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.planning.plan import Plan
from proxy.prompt.clients import compaction_window
from proxy.prompt.render import Removed
from proxy.prompt.turn import thinking_kept_from
from proxy.prompt.variant import Edit
from routing_rules.catalogue import Model

_SCALE_LIMITS = (0.8, 2.2)
"""Beyond these, the gap between estimate and bill is something other than text."""

_Removals = list[tuple[int, int]]
"""Blocks, each with the billed tokens that were taken out of it."""


class PromptBeforeEdits(NamedTuple):
    """The prompt before some of the edits, by how it differs from the one that was billed."""

    removals: _Removals
    removed: Removed
    size_at: Callable[[int], int]
    """Estimated tokens up to and including a block."""
    compacted: int = 0
    """Tokens that the client would have compacted away by now, had we not trimmed."""


class _Thought(Struct, gc=False):
    """One answer's thinking."""

    block: int
    estimated: int
    reported: int
    """As it was billed when it was produced, or 0 if that is not known."""
    is_read: bool
    is_in_baseline: bool
    """False for an earlier turn's, if the requested model keeps only the current turn's."""


class Sizes:
    """The sizes of one call's prompt, in the requested model's tokens."""

    def __init__(
        self, plan: Plan, edits: Sequence[Edit], model: Model, requested: Model, opening: Usage
    ) -> None:
        context, content = plan.context, plan.variant.content
        prompt, conversation = context.prompt, context.conversation
        self._cut_blocks = {cut.rewrite.block for cut in content.trimmed.cuts}
        self._thoughts = _thoughts(context, model, requested)
        sent_thoughts = [t for t in self._thoughts if t.block not in self._cut_blocks]
        tokenizers = requested.token_scale / model.token_scale
        scale = context.scale
        if prompt.thread != "continue":
            scale = _text_scale(opening.prompt, content.tokens, sent_thoughts)
        self._scale = min(max(scale, _SCALE_LIMITS[0]), _SCALE_LIMITS[1]) * tokenizers
        self.trim_scale = conversation.trim_scale
        if self._cut_blocks:
            self._scale = self.trim_scale = self.trim_scale or self._scale
        self.sent = round(opening.prompt * tokenizers)

        self.saved_by_format: dict[str, int] = {}
        for rewrite in content.rewrites:
            earlier = self.saved_by_format.get(rewrite.format, 0)
            self.saved_by_format[rewrite.format] = earlier + self._billed(rewrite.tokens_saved)
        trims = self._trim_removals(plan)
        self.trimmed = sum(tokens for _, tokens in trims)

        # Thinking that the provider dropped unbilled, and the requested model would have read.
        is_ours = model is not requested or conversation.ever_routed
        unread = self._thinking(t for t in sent_thoughts if is_ours and not t.is_read)
        whole = self.sent + sum(self.saved_by_format.values()) + self.trimmed
        excess = whole + sum(n for _, n in unread) - compaction_window(context.caller, requested)
        form = PromptBeforeEdits(unread, Removed(unread), content.size_at)
        self.before: list[PromptBeforeEdits] = []
        """The prompt's form before each of `edits`."""
        for edit in reversed(edits):
            own = [(r.block, self._billed(r.tokens_saved)) for r in edit.rewrites]
            if own := own + (trims if edit.trimmed else []):
                removals = own + form.removals
                compacted = max(0, min(excess, self.trimmed)) if edit.trimmed else form.compacted
                form = PromptBeforeEdits(
                    removals, Removed(removals), prompt.sizes.__getitem__, compacted
                )
            self.before.insert(0, form)

    def _trim_removals(self, plan: Plan) -> _Removals:
        """A cut block's re-encoding has been counted already, and so is taken off."""
        content, is_cut = plan.variant.content, self._cut_blocks.__contains__
        if not self._cut_blocks:
            return []
        cuts = [cut.rewrite for cut in content.trimmed.cuts if cut.kind != "thinking"]
        return [
            *(
                (r.block, -self._billed(r.tokens_saved))
                for r in content.rewrites
                if is_cut(r.block)
            ),
            *((cut.block, self._billed(cut.tokens_saved)) for cut in cuts),
            *self._thinking(thought for thought in self._thoughts if is_cut(thought.block)),
        ]

    def _thinking(self, thoughts: Iterable[_Thought]) -> _Removals:
        return [
            (thought.block, thought.reported or self._billed(thought.estimated))
            for thought in thoughts
            if thought.is_in_baseline
        ]

    def _billed(self, estimated: int) -> int:
        return round(estimated * self._scale)


def _thoughts(context: RequestContext, model: Model, requested: Model) -> list[_Thought]:
    prompt, known = context.prompt, context.conversation.thinking
    thoughts, unknown = [], (requested.id, 0)
    is_read: dict[str, bool] = {}
    kept_from, baseline_from = (thinking_kept_from(prompt, each) for each in (model, requested))
    for section in prompt.answer_sections:
        if thought := prompt.sections[section].thought:
            producer, reported = known.get(section, unknown)
            if producer not in is_read:
                is_read[producer] = model.reads_thinking_of(
                    (context.known(producer) or requested).id
                )
            block = prompt.starts[section] + thought[0]
            reads = is_read[producer] and section >= kept_from
            thoughts.append(_Thought(block, thought[1], reported, reads, section >= baseline_from))
    return thoughts


def _text_scale(billed: int, estimated: int, thoughts: list[_Thought]) -> float:
    """Billed tokens per estimated one. Hidden thinking is left out, or it would inflate savings."""
    for thought in thoughts:
        if thought.reported or not thought.is_read:
            estimated -= thought.estimated
            billed -= thought.reported if thought.is_read else 0
    return billed / max(estimated, 1)
