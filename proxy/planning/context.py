"""Everything that the planner may look at for one request."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace
from propcache import cached_property

from proxy.planning.forks import shares_prefix
from proxy.planning.loss_limit import Bet, Position
from proxy.planning.prefixes import PrefixReuse, PrefixTracker
from proxy.planning.projection import Projection
from proxy.planning.shadow import Cache, ShadowCache
from proxy.planning.state import DEFAULT_SCALE, Choices, Conversation, Tenant, Thread, View
from proxy.planning.trimmed_size import Thought, size_after_trim
from proxy.prompt.clients import Caller, Purpose
from proxy.prompt.efforts import EffortChange, client_level, is_lower
from proxy.prompt.prompt import Prompt
from proxy.prompt.render import Rewrite
from proxy.prompt.trims import Trim, Trimmed
from proxy.prompt.turn import thinking_kept_from
from proxy.prompt.variant import Content
from proxy.prompt.workloads import named_workload, workload_id
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.schema import Rules
from routing_rules.vocabulary import AUTO, TIERS, Effort, Tier

AS_REQUESTED = len(TIERS)
"""A floor that only the requested model meets."""

Restrictions = tuple[Literal["bypass", "holdout", "withdrawn", "observe", "cooldown", "limit"], ...]
"""Why a lever may start nothing new, with the weightiest reason first. Empty if it may."""


class Ceiling(NamedTuple):
    """The highest tier that a budget allows."""

    rank: int
    budget: str


class Evidence(NamedTuple):
    """What shadow calls have shown of a request's workload, if the rules act on it."""

    tier: Tier | Literal["requested"] | None = None
    effort: Effort | None = None
    """With `tier`: the cheapest candidate that passes."""
    failed: tuple[str, ...] = ()
    """Tiers."""

    @property
    def name(self) -> str:
        return ":".join(filter(None, (self.tier, self.effort)))


class Rewrites(NamedTuple):
    """The re-encoded payloads that the store has a record of."""

    standing: Sequence[Rewrite] = ()
    """Decided by an earlier request."""
    new: Mapping[bytes, Rewrite] = {}
    """Decided for this one, by the key of their record."""

    @property
    def all(self) -> tuple[Rewrite, ...]:
        return (*self.standing, *self.new.values())


class RequestContext(Struct, frozen=True, dict=True):
    """One request, and what is known when it is planned. Only `updates` changes the state in it."""

    prompt: Prompt
    caller: Caller
    purpose: Purpose
    conversation: Conversation
    answered_by: str
    """The model that gave the last answer in this request, or empty if that is not known."""
    tenant: Tenant
    shadow: ShadowCache
    prefixes: PrefixTracker
    ruleset: RuleSet
    arrived: float
    now: float
    ceiling: Ceiling | None = None
    evidence: Evidence = Evidence()
    reuse: PrefixReuse = PrefixReuse()
    rewrites: Rewrites = Rewrites()
    trims: Sequence[Trim] = ()
    """Those that earlier requests recorded."""
    efforts: Sequence[EffortChange] = ()
    """The effort messages that earlier requests inserted, and that this one contains."""
    choices: Choices = field(default_factory=Choices)
    withdrawn: frozenset[str] = frozenset()
    """Levers to do without, on a retry."""
    is_answered: bool = False

    @cached_property
    def rules(self) -> Rules:
        return self.ruleset.rules

    @cached_property
    def requested(self) -> str:
        return self.rules.baseline_model(self.prompt.model)

    @cached_property
    def workload(self) -> str:
        named = named_workload(self.caller)
        if self.prompt.thread == "continue":  # Only the provider has its system prompt and tools.
            return named or self.conversation.workload
        return workload_id(self.prompt, named)

    @cached_property
    def thread(self) -> Thread:
        """What this request continues. It is empty for one that holds its own history."""
        held = self.conversation.thread if self.prompt.thread == "continue" else None
        return held or Thread()

    def at(self, now: float) -> "RequestContext":
        """The context for a plan that is made at this moment."""
        if self.extends_last:
            return replace(self, now=now)
        return replace(self, now=now, reuse=self.prefixes.reuse_of(self.tenant, self.prompt, now))

    def answered(self) -> "RequestContext":
        """The context once the conversation's state has moved on to this request."""
        later = replace(self, is_answered=True)
        vars(later)["recorded"] = self.recorded  # It takes a pass over the history.
        return later

    def restrictions(self, lever: str) -> Restrictions:
        """The one place where a bypass, the holdout, `observe` and cooldowns switch levers off."""
        why: Restrictions = ("bypass",) if self.caller.bypass else ()
        if self.conversation.arm == "holdout" and self.rules.holdout > 0:
            why += ("holdout",)
        if lever in self.withdrawn:
            why += ("withdrawn",)
        if self.rules.observe:
            why += ("observe",)
        if self.tenant.breaker.is_cooling_down(lever, self.requested, self.now):
            why += ("cooldown",)
        return why

    @cached_property
    def traffic(self) -> str:
        """The name under which the loss limit counts this request."""
        model = self.known(self.requested)
        name = model.id if model and self.is_listed else "other models"
        return f"{self.conversation.kind} on {name}"

    def position(self, lever: str, credited_with: Sequence[str] = ()) -> Position:
        """Where a lever stands against the loss limit."""
        return self.tenant.loss_limit.position(
            self.traffic,
            lever,
            self.now,
            prompt_usd=self._cold_prompt_usd,
            credited_with=credited_with,
            own=self.own_way_back,
        )

    @property
    def own_way_back(self) -> Bet | None:
        """Like messages under other tools or another system prompt have a cache of their own."""
        last = self.conversation.last_prompt
        return self.conversation.way_back if last and shares_prefix(self.prompt, last) else None

    @cached_property
    def _cold_prompt_usd(self) -> float:
        model, tokens = self.known(self.requested), self.prompt_tokens
        return tokens * model.prices_at(tokens).cache_write_5m if model else 0.0

    @cached_property
    def projection(self) -> Projection:
        conversation = self.conversation
        age = conversation.age if self.is_answered else conversation.age + 1
        return Projection(self.tenant.stats(conversation), conversation, age)

    @property
    def extends_last(self) -> bool:
        """Whether the conversation's last request is a prefix of this one, as the cache sees it."""
        last = self.conversation.last_prompt
        return last is not None and last.is_prefix_of(self.prompt)

    @cached_property
    def scale(self) -> float:
        """Billed tokens per estimated token."""
        return self.tenant.scales.get(self.conversation.model or self.requested, DEFAULT_SCALE)

    @cached_property
    def recorded(self) -> Content:
        """The prompt with the rewrites and trims that are on record."""
        return Content(self.prompt, self.rewrites.all, Trimmed(self.prompt, self.trims))

    @property
    def prompt_tokens(self) -> int:
        return self.billed_tokens(self.recorded)

    def billed_tokens(self, content: Content) -> int:
        """The size to expect on the bill."""
        if self._has_new_trim(content):
            return size_after_trim(self.recorded, self.prompt_tokens, content, self._thinking)
        last = self.conversation.last_prompt
        if last and self.extends_last:
            added = content.tokens - last.estimated_tokens
            return max(0, last.billed_tokens + round(added * self.scale))
        return round(content.tokens * self.scale)

    def _has_new_trim(self, content: Content) -> bool:
        trims = content.trimmed.trims
        return bool(trims) and len(trims) > len(self.recorded.trimmed.trims)

    @cached_property
    def _thinking(self) -> list[Thought]:
        """That which the conversation's model reads, and whose size upstream has reported."""
        model = self.known(self.conversation.model or self.requested)
        kept_from = thinking_kept_from(self.prompt, model) if model else 0
        return [
            Thought(self.prompt.starts[section] + thought[0], thought[1], billed)
            for section in self.prompt.answer_sections
            for producer, billed in [self.conversation.thinking.get(section, ("", 0))]
            if billed
            and section >= kept_from
            and (thought := self.prompt.sections[section].thought)
            if model and model.reads_thinking_of((self.known(producer) or model).id)
        ]

    def effort_on(self, model: Model | None) -> Effort:
        """The level that the client's own request would run at."""
        return client_level(self.prompt) or (model.default_effort if model else "high")

    @cached_property
    def raises_effort(self) -> bool:
        """Whether the client asks for more than its model's default."""
        # Clients send `high` to a model that they do not know.
        model = None if self.prompt.model.lower() == AUTO else self.known(self.requested)
        return is_lower(model.default_effort if model else "high", self.effort_on(model))

    def cache(self, view: View, model: str, key_at: Callable[[int], bytes]) -> Cache:
        return self.shadow.of(self.tenant.id, view, model, key_at)

    def known(self, model_id: str) -> Model | None:
        """A model that the catalogue describes. Requests to any other are left alone."""
        return self.ruleset.catalogue.described(model_id)

    @cached_property
    def is_listed(self) -> bool:
        """False for a new Claude, of which only enough is assumed for markers and formats."""
        model = self.known(self.requested)
        return model is not None and model.id in self.ruleset.catalogue.ids

    def rank(self, model: Model) -> int:
        """The highest tier that the rules give a model, or else its own."""
        given = self._tier_ranks.get(model.id)
        if model.rank is not None and (
            given in (None, model.rank) or model is self.known(self.requested)
        ):
            return model.rank
        return AS_REQUESTED if given is None else given

    @cached_property
    def _tier_ranks(self) -> dict[str, int]:
        return {self.rules.tiers[tier]: rank for rank, tier in enumerate(TIERS)}
