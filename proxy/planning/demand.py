"""What a request's task demands: its class, the rule that it matches, and the lowest tier."""

from typing import Literal, NamedTuple

from proxy.ledger.record import Decision
from proxy.planning.situation import AS_REQUESTED, Situation
from proxy.planning.state import Task
from proxy.prompt.turn import in_tool_loop, trouble_in, typed_before, typed_now
from routing_rules.classifier import Classification, classify, lowest_tier
from routing_rules.matching import Facts, first_match
from routing_rules.vocabulary import TIERS

Escalation = Literal["", "failing_tools", "blind_retry", "user_complaint"]


class Demand(NamedTuple):
    task: Task
    is_new_turn: bool
    exact: bool = False
    """The floor is to be used as it is, whatever the cache would favour."""
    escalation: Escalation = ""
    decision: Decision | None = None


def demand_of(situation: Situation) -> Demand:
    prompt, task = situation.prompt, situation.conversation.task
    typed = typed_now(prompt)
    if not typed and not prompt.is_opening:
        return Demand(task, is_new_turn=False, escalation=_escalation_in_loop(situation))

    rules, revision = situation.rules, situation.ruleset.revision
    hinted = situation.purpose.task_class
    if hinted:
        found = Classification(hinted, {hinted: 1.0}, "the client's hint", False, False)
    else:
        found = classify(typed, typed_before(prompt), situation.ruleset.classifier)
    confidence = rules.routing.confidence
    verdict = lowest_tier(found, rules.classes, confidence.haiku, confidence.opus)
    facts = Facts(
        verdict.task_class,
        typed,
        situation.caller.headers,
        prompt.model,
        prompt.tool_names,
        situation.prompt_tokens,
    )
    rule = first_match(rules, facts)
    name, floor, exact = f"class:{verdict.task_class}", TIERS.index(verdict.tier), False
    if rule and rule.tier:
        floor = AS_REQUESTED if rule.tier == "requested" else TIERS.index(rule.tier)
        name, exact = rule.name, True
    elif rule and rule.min_tier:
        name, floor = rule.name, max(floor, TIERS.index(rule.min_tier))
    elif found.inherited and task.rules_revision == revision and task.floor > floor:
        # "Go on" continues the work before it, with whatever raised that work's tier.
        name, floor = task.rule, task.floor
    complained = found.complaint and not prompt.is_opening
    return Demand(
        Task(verdict.task_class, name, floor, revision),
        is_new_turn=not in_tool_loop(prompt),
        exact=exact or not rules.routing.weigh_cache,
        escalation="user_complaint" if complained else "",
        decision=Decision("class", verdict.task_class, verdict.reason),
    )


def _escalation_in_loop(situation: Situation) -> Escalation:
    """Once for each run of failures of the stated length, so each model gets its own tries."""
    limits = situation.rules.routing.escalate_after
    trouble = trouble_in(situation.prompt)
    if trouble.failed_rounds and trouble.failed_rounds % limits.failed_rounds == 0:
        blind = trouble.blind_retries >= limits.blind_retries
        return "blind_retry" if blind else "failing_tools"
    return "blind_retry" if trouble.blind_retries == limits.blind_retries else ""
