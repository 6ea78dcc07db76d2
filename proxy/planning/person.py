"""The person's say in routing: a tier that they choose, and what keeps the requested model."""

from msgspec.structs import replace

from proxy.planning.context import AS_REQUESTED, RequestContext
from proxy.planning.state import Choices, Task
from proxy.prompt.notices import ran_model_command
from routing_rules.classifier import Classification
from routing_rules.classifier.overrides import Choice, Overrides
from routing_rules.floor import TierFloor
from routing_rules.overruling import overrides_that_count
from routing_rules.vocabulary import TIERS

KEEPING_RULES = ("correction", "more-thought", "plan-mode", "chosen-model")
"""Those that keep the requested model for one task."""


def is_persons_turn(context: RequestContext) -> bool:
    return context.purpose.role == "main" and not _is_helper_call(context)


def overrides_for(context: RequestContext, typed: str, found: Classification) -> Overrides:
    """Those in the typed text that count. A subagent's prompt was written by a model."""
    is_own = is_persons_turn(context)
    return overrides_that_count(context.ruleset, typed, found) if is_own else Overrides()


def choices_after(
    context: RequestContext, words: Overrides, keep: str, *, continues: bool
) -> tuple[Choices, Choice | None]:
    """The person's choices from this turn on, and the one that applies to it.

    `keep` is from `reason_to_keep`.
    """
    before, conversation, role = context.choices, context.conversation, context.purpose.role
    none = Choices(has_tools=before.has_tools or bool(context.prompt.tool_names))
    # A thread could never leave the model again, and a side call is no part of a task.
    if context.prompt.thread or not (role == "subagent" or is_persons_turn(context)):
        return none, None
    if words.choice == "auto" or not context.rules.routing.overrides:
        return none, None
    held = None if keep == "chosen-model" else before.for_session
    if words.choice:
        held = words.choice if words.holds else held
        return replace(none, for_session=held, for_task=words.choice), words.choice
    is_known = conversation.last_prompt is not None and role == "main"
    earlier = conversation.task.choice if is_known else before.for_task
    for_task = earlier if (continues and keep != "chosen-model") or role == "subagent" else None
    choice = for_task or held
    # A weaker tier gives way when the person asks for a better answer.
    if choice and (words.corrects or words.wants_thought) and _is_below_requested(context, choice):
        for_task = choice = None
    return replace(none, for_session=held, for_task=for_task), choice


def with_choice(context: RequestContext, task: Task, choice: Choice) -> Task:
    requested = context.known(context.requested)
    if choice == "strongest" and requested and context.rank(requested) >= len(TIERS) - 1:
        floor = AS_REQUESTED
    else:
        floor = TIERS.index(choice) if choice in TIERS else len(TIERS) - 1
    return replace(task, rule="override", floor=floor, choice=choice, effort=None)


def reason_to_keep(
    context: RequestContext, words: Overrides, is_planning: bool, floor: TierFloor
) -> str:
    """The name of the rule that keeps the requested model for this task, if one does."""
    prompt, last = context.prompt, context.conversation.last_prompt
    if context.purpose.role not in ("main", "subagent"):
        return ""
    has_switched = last is not None and last.requested not in ("", prompt.model)
    if has_switched or ran_model_command(prompt):
        return "chosen-model"
    if words.corrects:
        return "correction"
    if words.wants_thought or (context.raises_effort and not floor.is_about_effort):
        return "more-thought"
    return "plan-mode" if is_planning else ""


def _is_helper_call(context: RequestContext) -> bool:
    """Such as a client's call to digest a web page, whose words are not the person's."""
    has_session = bool(context.caller.root_session)
    return has_session and context.choices.has_tools and not context.prompt.tool_names


def _is_below_requested(context: RequestContext, choice: Choice) -> bool:
    requested = context.known(context.requested)
    return (
        choice in TIERS and requested is not None and TIERS.index(choice) < context.rank(requested)
    )
