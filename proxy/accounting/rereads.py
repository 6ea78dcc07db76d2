"""What an agent pays to fetch again something that a trim cleared."""

from proxy.planning.lifetime import write_price
from proxy.planning.plan import Plan
from proxy.prompt.trims import results_in
from routing_rules.catalogue import Model


def reread_usd(plan: Plan, requested: Model) -> float:
    """The part of this request's baseline that only exists because of a trim.

    A repeat of a cleared call, or of its result, is taken to be caused by the trim. So is a read
    of a file after an edit of it has lost its input.
    """
    context = plan.context
    prompt, cleared = context.prompt, plan.variant.trimmed.cleared
    inputs = plan.variant.trimmed.inputs
    cleared_at: dict[bytes, int] = {}
    old = new = 0
    is_only_rereads = False
    for result in results_in(prompt) if cleared or inputs else ():
        marks = (result.call.call, result.block.content)
        sought = (*marks, result.call.file) if result.call.access == "read" else marks
        is_reread = any(cleared_at.get(mark, result.answer) < result.answer for mark in sought)
        if result.name in inputs and result.call.access == "edit":
            cleared_at[result.call.file] = inputs[result.name]
        if result.name in cleared:
            cleared_at.update(dict.fromkeys(marks, cleared[result.name]))
        elif is_reread:
            # Once it is back in context, further repeats are the agent's own habit.
            for mark in sought:
                cleared_at.pop(mark, None)
        if is_reread and result.answer < prompt.answers:
            old += result.block.tokens
        elif is_reread:
            new += result.block.tokens
            is_only_rereads = len(prompt.blocks_of_turn()) == 1
    if is_only_rereads:
        old = prompt.tokens - new  # The whole round trip was for this.
    prices = requested.prices_at(context.billed_tokens(plan.variant.content))
    if not prompt.client_markers and not plan.ttl:
        return (old + new) * context.scale * prices.input
    return (old * prices.cache_read + new * write_price(prices, plan.ttl)) * context.scale
