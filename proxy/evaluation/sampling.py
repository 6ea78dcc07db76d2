"""Which live requests may be repeated as shadow calls, and in what forms."""

from proxy.evaluation.candidates import Candidate, candidates_for
from proxy.evaluation.repeatable import why_not_sampled
from proxy.evaluation.studies import Candidates
from proxy.planning.context import RequestContext
from proxy.planning.facts import facts_of
from proxy.planning.plan import Plan
from proxy.prompt.efforts import EffortChange, anchor_at, has_new_input, inserted_level
from proxy.prompt.turn import typed_now
from proxy.prompt.variant import Variant
from routing_rules.catalogue import Model
from routing_rules.matching import holds


def candidates_of(context: RequestContext, requested: Model) -> Candidates:
    rules, catalogue = context.rules, context.ruleset.catalogue
    listed = [Candidate.named(name) for name in rules.shadow.candidates]
    found = [
        (candidate, model)
        for candidate in dict.fromkeys(listed or candidates_for(requested))
        if (model := candidate.model(requested, rules, catalogue))
    ]
    found.sort(key=lambda pair: (context.rank(pair[1]), pair[0].effort is None))
    return [(candidate, model.id) for candidate, model in found]


def may_sample(plan: Plan) -> bool:
    context, task = plan.context, plan.demand.task
    caller, prompt = context.caller, context.prompt
    return (
        not (caller.may_be_subscription or caller.pin or task.choice or context.ceiling)
        and not {"bypass", "holdout"} & set(context.restrictions("routing"))
        and context.purpose.role in ("main", "subagent", "side_call")
        and bool(context.workload)
        and context.is_listed
        and why_not_sampled(prompt) is None
        and holds(
            context.rules.shadow.when,
            facts_of(context, task.task_class or "code", typed_now(prompt)),
        )
    )


def as_requested(plan: Plan, requested: Model) -> Variant | None:
    """The request as it was sent, on the client's model and at the client's effort.

    None inside a tool loop whose effort was lowered, since thinking is signed over that.
    """
    context, prompt = plan.context, plan.context.prompt
    variant = plan.variant._replace(model=context.requested)
    earlier = tuple(change for change in variant.efforts if change.answers < prompt.answers)
    own = context.effort_on(requested)
    if inserted_level(prompt, variant.efforts) not in (None, own):
        if not has_new_input(prompt, prompt.answers):
            return None
        restored = EffortChange(prompt.answers, anchor_at(prompt, prompt.answers), own)
        variant = variant._replace(efforts=(*earlier, restored) if earlier else ())
    return variant.accepted_by(requested, plan.drops_thinking)
