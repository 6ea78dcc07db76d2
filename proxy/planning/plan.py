"""What is to be sent: the client's request, each lever's change to it, and what that will cost."""

from typing import NamedTuple

from proxy.ledger.record import Decision, TrimEvent, Usage
from proxy.planning.context import RequestContext
from proxy.planning.demand import Demand, Escalation
from proxy.planning.loss_limit import Bet
from proxy.planning.shadow import CacheForecast
from proxy.prompt.efforts import EffortChange, inserted_level, is_lower
from proxy.prompt.prompt import FIRST_MESSAGE
from proxy.prompt.render import can_drop_block
from proxy.prompt.trims import Trim
from proxy.prompt.variant import NO_EDIT, Edit, Variant
from routing_rules.catalogue import Model
from routing_rules.vocabulary import Effort

_LONGEST_CALL_SECONDS = 600


class Change(NamedTuple):
    """What one lever does to a request, and why."""

    lever: str
    edit: Edit = NO_EDIT
    reasons: tuple[Decision, ...] = ()
    is_new: bool = True
    """False if it only repeats what was sent before. Only a new change can be withdrawn."""
    persists: bool = False
    """Later requests must carry it too. It is on record, so a change of model does not undo it."""
    rule: str = ""
    escalation: Escalation = ""
    """With `rule`, from the lever that chooses the model."""
    trims: tuple[TrimEvent, ...] = ()
    stake_usd: float = 0.0
    """The most that it is expected to lose. The planner sets this field and the next."""
    is_limited: bool = False
    """The lever proposed something else, which the loss limit did not allow."""


class Plan(NamedTuple):
    """The request as it will be sent, with each change to it and its expected usage."""

    context: RequestContext
    demand: Demand
    variant: Variant
    """The client's request with every change applied."""
    model: Model | None
    """None for a model without a price."""
    forecast: CacheForecast
    usage: Usage
    """How the prompt is expected to be billed."""
    changes: tuple[Change, ...] = ()
    """In the order in which they were decided."""
    needs_drop_block: bool = False
    """Upstream has found earlier thinking bound to another history, and is told to drop it."""

    @property
    def is_routed(self) -> bool:
        return self.variant.model != self.context.requested

    @property
    def is_cold(self) -> bool:
        """Whether none of its messages will be read from the cache."""
        return self.forecast.hit < self.context.prompt.starts[FIRST_MESSAGE]

    @property
    def ttl(self) -> int:
        return self.variant.markers[-1].ttl if self.variant.markers else 0

    @property
    def new_changes(self) -> dict[str, Change]:
        return {change.lever: change for change in self.changes if change.is_new}

    @property
    def bets(self) -> list[Bet]:
        """Those that are open while the call is under way. They lapse if the process dies."""
        traffic, lapses = self.context.traffic, self.context.now + _LONGEST_CALL_SECONDS
        return [Bet(traffic, c.lever, c.stake_usd, lapses) for c in self.changes if c.stake_usd > 0]

    @property
    def new_trim(self) -> Trim | None:
        """The trim that has to be recorded before the request is sent."""
        return self.variant.trimmed.trims[-1] if any(c.trims for c in self.changes) else None

    @property
    def newest_effort(self) -> EffortChange | None:
        """The effort message that ends the request, if one does."""
        answers = self.context.prompt.answers
        return next((each for each in self.variant.efforts[-1:] if each.answers == answers), None)

    @property
    def new_effort(self) -> EffortChange | None:
        """The same, if it has yet to be recorded."""
        return None if self.newest_effort in self.context.efforts else self.newest_effort

    @property
    def lowered_effort(self) -> Effort | None:
        """The level in force, if it is ours and below the client's."""
        level = (
            inserted_level(self.context.prompt, self.as_sent().efforts)
            if self.variant.efforts
            else None
        )
        return level if level and is_lower(level, self.context.effort_on(self.model)) else None

    @property
    def route(self) -> Change:
        return next(change for change in self.changes if change.rule)

    @property
    def drops_thinking(self) -> bool:
        is_wanted = self.needs_drop_block or self.variant.trimmed.drop_block
        return is_wanted and can_drop_block(self.context.prompt, self.model)

    @property
    def decisions(self) -> list[Decision]:
        decisions = [self.demand.decision] if self.demand.decision else []
        route_first = sorted(self.changes, key=lambda change: not change.rule)
        decisions += [reason for change in route_first for reason in change.reasons]
        if self.needs_drop_block and self.drops_thinking:
            reason = "earlier thinking is bound to a different history"
            decisions.append(Decision("recovery", "drop_block", reason))
        return decisions

    def body(self) -> bytes:
        return self.as_sent().body()

    def as_sent(self) -> Variant:
        return self.variant.accepted_by(self.model, self.drops_thinking)
