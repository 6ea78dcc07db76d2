"""A prompt's billed size with and without our edits, scaled to what upstream reported."""

from enum import Enum
from typing import NamedTuple

from proxy.ledger.record import Usage
from proxy.planning.context import RequestContext
from proxy.prompt.clients import compaction_window
from proxy.prompt.render import Removed
from routing_rules.catalogue import Model

_SCALE_LIMITS = (0.8, 2.2)
"""Beyond these, the gap between estimate and bill is something other than text."""


class Form(Enum):
    ORIGINAL = "as the client sent it"
    ENCODED = "after re-encoding"
    SENT = "after trimming too"


class _Thought(NamedTuple):
    """One answer's thinking."""

    block: int
    estimated: int
    reported: int
    """As it was billed when it was produced, or 0 if that is not known."""
    is_read: bool


class Sizes:
    """In the requested model's tokens."""

    def __init__(
        self, context: RequestContext, model: Model, requested: Model, opening: Usage
    ) -> None:
        prompt, conversation = context.prompt, context.conversation
        cuts = context.trimmed.cuts
        cut_blocks = {cut.rewrite.block for cut in cuts}
        thoughts = _thoughts(context, model, requested)
        sent_thoughts = [thought for thought in thoughts if thought.block not in cut_blocks]
        tokenizers = requested.token_scale / model.token_scale
        scale = context.scale
        if prompt.thread != "continue":
            estimated = context.size_as_sent(len(prompt.blocks) - 1)
            scale = _text_scale(opening.prompt, estimated, sent_thoughts)
        scale = min(max(scale, _SCALE_LIMITS[0]), _SCALE_LIMITS[1]) * tokenizers
        if cuts:
            scale = conversation.trim_scale = conversation.trim_scale or scale

        # Thinking that the provider dropped unbilled, and the requested model would have read.
        is_ours = model is not requested or conversation.ever_routed
        unread = [
            (t.block, t.reported or round(t.estimated * scale))
            for t in sent_thoughts
            if is_ours and not t.is_read
        ]
        self._sent = round(opening.prompt * tokenizers)
        self._window = compaction_window(context.caller, requested)

        encoded = [(r.block, round(r.tokens_saved * scale)) for r in context.rewrites]
        trimmed = [(block, -tokens) for block, tokens in encoded if block in cut_blocks]
        trimmed += [
            (cut.rewrite.block, round(cut.rewrite.tokens_saved * scale))
            for cut in cuts
            if cut.kind != "thinking"
        ]
        trimmed += [
            (t.block, t.reported or round(t.estimated * scale))
            for t in thoughts
            if t.block in cut_blocks
        ]
        self.removals = {
            Form.ORIGINAL: encoded + trimmed + unread,
            Form.ENCODED: trimmed + unread,
            Form.SENT: unread,
        }
        """The blocks in which each form has more than was billed, and how much more."""
        self._removed = {form: Removed(removals) for form, removals in self.removals.items()}
        self.saved_by_format: dict[str, int] = {}
        for rewrite, (_, tokens) in zip(context.rewrites, encoded, strict=True):
            self.saved_by_format[rewrite.format] = (
                self.saved_by_format.get(rewrite.format, 0) + tokens
            )

    @property
    def trimmed(self) -> int:
        return self._removed[Form.ENCODED].total - self._removed[Form.SENT].total

    def total(self, form: Form) -> int:
        return self._sent + self._removed[form].total

    def more_than_sent(self, form: Form, through_block: int) -> int:
        return self._removed[form].through(through_block)

    def beyond_compaction(self, form: Form) -> int:
        """Tokens that the client would have compacted away by now, had we not trimmed."""
        excess = self.total(Form.ORIGINAL) - self._window
        return 0 if form is Form.SENT else max(0, min(excess, self.trimmed))


def _thoughts(context: RequestContext, model: Model, requested: Model) -> list[_Thought]:
    prompt, known = context.prompt, context.conversation.thinking
    thoughts: dict[int, _Thought] = {}
    for block in prompt.thinking_blocks:
        section, tokens = prompt.section_of(block), prompt.blocks[block].tokens
        if earlier := thoughts.get(section):
            thoughts[section] = earlier._replace(estimated=earlier.estimated + tokens)
            continue
        producer, reported = known.get(section, (requested.id, 0))
        is_read = model.reads_thinking_of((context.known(producer) or requested).id)
        thoughts[section] = _Thought(block, tokens, reported, is_read)
    return list(thoughts.values())


def _text_scale(billed: int, estimated: int, thoughts: list[_Thought]) -> float:
    """Billed tokens per estimated one. Hidden thinking is left out, or it would inflate savings."""
    for thought in thoughts:
        if thought.reported or not thought.is_read:
            estimated -= thought.estimated
            billed -= thought.reported if thought.is_read else 0
    return billed / max(estimated, 1)
