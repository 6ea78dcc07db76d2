"""Everything that the planner may look at for one request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from proxy.ledger.record import Lever
from proxy.planning.projection import Projection
from proxy.planning.shadow import Cache, ShadowCache
from proxy.planning.sharing import Sharing
from proxy.planning.state import DEFAULT_SCALE, Conversation, Tenant, View
from proxy.prompt.clients import Caller, Purpose
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Removed, Rewrite
from proxy.prompt.trims import Trim, Trimmed, as_sent
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.schema import Rules
from routing_rules.vocabulary import TIERS

AS_REQUESTED = len(TIERS)
"""A floor that only the requested model meets."""


class Ceiling(NamedTuple):
    """The highest tier that a budget allows."""

    rank: int
    budget: str


@dataclass
class RequestContext:
    prompt: Prompt
    caller: Caller
    purpose: Purpose
    conversation: Conversation
    answered_by: str
    """The model that gave the last answer in this request, or empty if that is not known."""
    tenant: Tenant
    shadow: ShadowCache
    sharing: Sharing
    ruleset: RuleSet
    arrived: float
    now: float
    rewrites: Sequence[Rewrite] = ()
    trims: Sequence[Trim] = ()
    barred: frozenset[Lever] = frozenset()
    """Levers to do without, on a retry."""
    ceiling: Ceiling | None = None

    @property
    def rules(self) -> Rules:
        return self.ruleset.rules

    @cached_property
    def requested(self) -> str:
        return self.rules.baseline_model(self.prompt.model)

    @cached_property
    def projection(self) -> Projection:
        conversation = self.conversation
        return Projection(self.tenant.stats(conversation), conversation, conversation.age + 1)

    @property
    def extends_last(self) -> bool:
        """Whether the conversation's last request is a prefix of this one, as the cache sees it."""
        outline = self.conversation.outline
        return outline is not None and outline.is_prefix_of(self.prompt)

    @cached_property
    def scale(self) -> float:
        """Billed tokens per estimated token."""
        return self.tenant.scales.get(self.conversation.model or self.requested, DEFAULT_SCALE)

    @cached_property
    def trimmed(self) -> Trimmed:
        return Trimmed(self.prompt, self.trims)

    @cached_property
    def edits(self) -> list[Rewrite]:
        return as_sent(self.rewrites, self.trimmed)

    @cached_property
    def _removed(self) -> Removed:
        return Removed((edit.block, edit.tokens_saved) for edit in self.edits)

    def size_as_sent(self, block: int) -> int:
        """Estimated tokens up to and including a block, after re-encoding and trimming."""
        return self.prompt.sizes[block] - self._removed.through(block)

    @cached_property
    def prompt_tokens(self) -> int:
        """The billed size to expect."""
        estimated = self.size_as_sent(len(self.prompt.blocks) - 1)
        outline = self.conversation.outline
        if outline and self.extends_last:
            added = estimated - outline.estimated_tokens
            return max(0, outline.billed_tokens + round(added * self.scale))
        return round(estimated * self.scale)

    def cache(self, view: View, model: str, trimmed: bool = False) -> Cache:
        keys = self.trimmed if trimmed or view == "actual" else self.prompt
        return self.shadow.of(self.tenant.id, view, model, keys.prefix_key)

    def known(self, model_id: str) -> Model | None:
        """A model whose ways the catalogue describes. Requests to any other are left alone."""
        catalogue = self.ruleset.catalogue
        model = catalogue.get(model_id)
        return model if model and model.id in catalogue.ids else None

    def rank(self, model: Model) -> int:
        """The highest tier that the rules give a model, or else its own."""
        tiers = [rank for rank, tier in enumerate(TIERS) if self.rules.tiers[tier] == model.id]
        if model.rank is not None and (not tiers or model is self.known(self.requested)):
            return model.rank
        return max(tiers, default=AS_REQUESTED)

    @property
    def is_held_out(self) -> bool:
        return self.conversation.arm == "holdout" and self.rules.holdout > 0

    def may_use(self, lever: Lever) -> bool:
        return not (
            self.caller.bypass
            or self.is_held_out
            or lever in self.barred
            or self.tenant.guard.is_cooling_down(lever, self.requested, self.now)
        )
