"""What a request's task demands: its class, the rule that it matches, and the lowest tier."""

from functools import partial
from typing import Literal, NamedTuple

from proxy.ledger.record import Decision
from proxy.planning.context import AS_REQUESTED, RequestContext
from proxy.planning.state import Task
from proxy.prompt.turn import in_tool_loop, trouble_in, typed_before, typed_now
from routing_rules.classifier import Classification, classify
from routing_rules.floor import floor_for
from routing_rules.matching import Facts
from routing_rules.vocabulary import CLASS_RULES, TIERS, TaskClass

Escalation = Literal["", "failing_tools", "blind_retry", "user_complaint"]


class Demand(NamedTuple):
    """A request's task, and what it requires of the model."""

    task: Task
    is_new_turn: bool
    exact: bool = False
    """The floor is to be used as it is, whatever the cache would favour."""
    escalation: Escalation = ""
    decision: Decision | None = None


def demand_of(context: RequestContext) -> Demand:
    prompt, task = context.prompt, context.conversation.task
    if context.purpose.follows_parent:
        return Demand(task, is_new_turn=False)
    typed = typed_now(prompt)
    if not typed and not prompt.is_opening:
        return Demand(task, is_new_turn=False, escalation=_escalation_in_loop(context))

    rules, revision = context.rules, context.ruleset.revision
    hinted = context.purpose.task_class
    if hinted:
        found = Classification(hinted, {hinted: 1.0}, "the client's hint", False, False)
    else:
        found = classify(typed, typed_before(prompt), context.ruleset.classifier)
    floor = floor_for(rules, found, partial(facts_of, context, typed=typed))
    rank = AS_REQUESTED if floor.tier == "requested" else TIERS.index(floor.tier)
    name = floor.rule or CLASS_RULES[floor.task_class]
    if (
        found.inherited
        and not floor.exact
        and task.rules_revision == revision
        and task.floor > rank
    ):
        # "Go on" continues the work before it, with whatever raised that work's tier.
        name, rank = task.rule, task.floor
    complained = found.complaint and not prompt.is_opening
    goes_on = found.inherited or complained or in_tool_loop(prompt)
    started = task.started if goes_on else prompt.answers
    return Demand(
        Task(floor.task_class, name, rank, revision, started),
        is_new_turn=not in_tool_loop(prompt),
        exact=floor.exact or not rules.routing.weigh_cache,
        escalation="user_complaint" if complained else "",
        decision=Decision("class", floor.task_class, floor.class_reason),
    )


def facts_of(context: RequestContext, task_class: TaskClass, typed: str) -> Facts:
    prompt, headers = context.prompt, context.caller.headers
    return Facts(task_class, typed, headers, prompt.model, prompt.tool_names, context.prompt_tokens)


def _escalation_in_loop(context: RequestContext) -> Escalation:
    """Once for each run of failures of the stated length, so each model gets its own tries."""
    limits = context.rules.routing.escalate_after
    trouble = trouble_in(context.prompt)
    if trouble.failed_rounds and trouble.failed_rounds % limits.failed_rounds == 0:
        blind = trouble.blind_retries >= limits.blind_retries
        return "blind_retry" if blind else "failing_tools"
    return "blind_retry" if trouble.blind_retries == limits.blind_retries else ""
