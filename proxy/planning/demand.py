"""What a request's task demands: its class, the rule that it matches, and the lowest tier.

The class gives a first floor. Work that was agreed to can raise it, and the person can overrule it.
"""

from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from proxy.ledger.record import Correction, Decision
from proxy.planning.context import AS_REQUESTED, Evidence, RequestContext
from proxy.planning.facts import facts_of, setting_of
from proxy.planning.person import (
    KEEPING_RULES,
    choices_after,
    is_persons_turn,
    overrides_for,
    reason_to_keep,
    with_choice,
)
from proxy.planning.state import Choices, Task
from proxy.prompt.notices import is_in_plan_mode, words_in_results
from proxy.prompt.turn import in_tool_loop, last_answer, trouble_in, typed_before, typed_now
from routing_rules.classifier import Classification, classify, proposed_work
from routing_rules.classifier.overrides import overrides_in, without_tags
from routing_rules.floor import TierFloor, floor_for
from routing_rules.vocabulary import AUTO, CLASS_RULES, PROMOTED, RULED_OUT, TIERS

Escalation = Literal["", "failing_tools", "blind_retry", "user_complaint"]


class Demand(NamedTuple):
    """A request's task, and what it requires of the model."""

    task: Task
    is_new_turn: bool
    exact: bool = False
    """The floor is to be used as it is, whatever the cache would favour."""
    escalation: Escalation = ""
    decision: Decision | None = None
    choices: Choices | None = None
    """The person's choices from now on, if this turn is one of theirs."""
    correction: Correction | None = None
    may_lower_effort: bool = False


def demand_of(context: RequestContext) -> Demand:
    prompt, task = context.prompt, context.conversation.task
    if context.purpose.follows_parent:
        return Demand(task, is_new_turn=False)
    typed = typed_now(prompt)
    if typed or prompt.is_opening:
        demand = _for_typed(context, typed)
    else:
        is_planning = _is_planning(context)
        if is_planning and not (task.is_planning or task.choice):
            task = _kept(context, task, "plan-mode")
        task = replace(task, is_planning=is_planning)
        demand = Demand(task, is_new_turn=False, escalation=_escalation_in_loop(context))
    task = demand.task
    for words in filter(None, words_in_results(prompt)) if not task.choice else ():
        task = _raised_by(context, task, words)
    return demand._replace(task=task)


def _for_typed(context: RequestContext, typed: str) -> Demand:
    prompt, earlier = context.prompt, context.conversation.task
    found, floor = _classified(context, typed)
    words = overrides_for(context, typed, found)
    is_planning = words.choice != "auto" and _is_planning(context)
    corrects = (found.complaint or words.corrects) and not prompt.is_opening
    goes_on = found.inherited or corrects or in_tool_loop(prompt)
    task = replace(_task(context, floor), is_planning=is_planning)
    task.started = earlier.started if goes_on else prompt.answers
    # "Go on" continues the work before it, with whatever raised that work's tier.
    is_current = earlier.rules_revision == task.rules_revision and words.choice != "auto"
    may_raise = earlier.rule in KEEPING_RULES or not (floor.exact or earlier.choice)
    if found.inherited and is_current and may_raise:
        task = _higher(task, replace(earlier, task_class=task.task_class))
    if found.is_reply and (proposal := proposed_work(last_answer(prompt))):
        task = _higher(task, _task(context, _classified(context, proposal)[1]))

    keep = reason_to_keep(context, words, is_planning, floor)
    continues = found.inherited or corrects or not typed
    choices, choice = choices_after(context, words, keep, continues=continues)
    if choice:
        task = with_choice(context, task, choice)
    elif keep:
        task = _kept(context, task, keep)
    return Demand(
        task,
        is_new_turn=not in_tool_loop(prompt),
        exact=(floor.exact and not keep) or not context.rules.routing.weigh_cache,
        escalation="user_complaint" if found.complaint and corrects else "",
        decision=Decision("class", task.task_class or floor.task_class, floor.class_reason),
        choices=choices if is_persons_turn(context) else None,
        correction=_correction(context) if corrects else None,
        may_lower_effort=not (choice or keep or corrects or context.raises_effort),
    )


def _is_planning(context: RequestContext) -> bool:
    was = context.conversation.task.is_planning
    return context.purpose.role == "main" and is_in_plan_mode(context.prompt, was)


def _classified(context: RequestContext, text: str) -> tuple[Classification, TierFloor]:
    if hinted := context.purpose.task_class:
        found = Classification(hinted, {hinted: 1.0}, "the client's hint", False, False)
    else:
        earlier = map(without_tags, typed_before(context.prompt))
        found = classify(
            without_tags(text), earlier, context.ruleset.classifier, setting_of(context)
        )
    floor = floor_for(context.rules, found, partial(facts_of, context, typed=text))
    return found, floor if floor.rule else _by_evidence(floor, context.evidence)


def _by_evidence(floor: TierFloor, evidence: Evidence) -> TierFloor:
    """What has been measured on a workload outranks what its words suggest."""
    if evidence.tier:
        return floor._replace(tier=evidence.tier, effort=evidence.effort, rule=PROMOTED, exact=True)
    if floor.tier in evidence.failed:
        return floor._replace(tier="requested", rule=RULED_OUT)
    return floor


def _task(context: RequestContext, floor: TierFloor) -> Task:
    rank = AS_REQUESTED if floor.tier == "requested" else TIERS.index(floor.tier)
    rule = floor.rule or CLASS_RULES[floor.task_class]
    return Task(floor.task_class, rule, rank, context.ruleset.revision, effort=floor.effort)


def _higher(task: Task, other: Task) -> Task:
    """The task with the other's floor, if that is higher."""
    if other.floor <= task.floor:
        return task
    named = replace(task, task_class=other.task_class, rule=other.rule)
    return replace(named, floor=other.floor, effort=other.effort)


def _raised_by(context: RequestContext, task: Task, words: str) -> Task:
    """Anybody can write a tool result, so it lowers nothing, and goes no higher than requested."""
    said = overrides_in(words)
    if said.corrects or said.wants_thought or said.choice in ("opus", "strongest"):
        return _kept(context, task, "correction" if said.corrects else "more-thought")
    found, floor = _classified(context, words)
    if said.choice == "sonnet":
        task = _higher(task, replace(task, floor=TIERS.index("sonnet")))
    # Leaving a model in mid-turn is dear, so a mere doubt that Opus is needed is not enough.
    if (
        floor.tier == "opus"
        and not floor.rule
        and context.rules.classes.get(found.task_class) != "opus"
    ):
        floor = floor._replace(task_class="code", tier="sonnet")
    return task if found.is_reply else _higher(task, _task(context, floor))


def _kept(context: RequestContext, task: Task, rule: str) -> Task:
    """The task on the requested model. `auto` names none, and so gets the strongest tier."""
    is_auto = context.prompt.model.lower() == AUTO
    return replace(task, rule=rule, floor=len(TIERS) - 1 if is_auto else AS_REQUESTED, effort=None)


def _correction(context: RequestContext) -> Correction | None:
    conversation, last = context.conversation, context.conversation.last_prompt
    model = context.known(context.answered_by or conversation.model)
    if model is None or last is None or last.answers >= context.prompt.answers:
        return None
    tier = TIERS[min(context.rank(model), len(TIERS) - 1)]
    return Correction(conversation.task.task_class or "", conversation.task.rule, tier)


def _escalation_in_loop(context: RequestContext) -> Escalation:
    """Once for each run of failures of the stated length, so each model gets its own tries."""
    limits = context.rules.routing.escalate_after
    trouble = trouble_in(context.prompt)
    if trouble.failed_rounds and trouble.failed_rounds % limits.failed_rounds == 0:
        blind = trouble.blind_retries >= limits.blind_retries
        return "blind_retry" if blind else "failing_tools"
    return "blind_retry" if trouble.blind_retries == limits.blind_retries else ""
