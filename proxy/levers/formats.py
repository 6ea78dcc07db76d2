"""The lever that re-encodes JSON payloads as compact JSON or TOON.

Each payload's form is committed before the plan is made, by `proxy.gateway.rewriter`, which asks
`policy_for` about those that it has not seen before.
"""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.ledger.record import Decision
from proxy.planning.context import RequestContext, Restrictions
from proxy.planning.plan import Change
from proxy.planning.planner import Lever, Search
from proxy.prompt.blocks import Payload
from proxy.prompt.prompt import Prompt
from proxy.prompt.turn import tool_called
from proxy.prompt.variant import Edit, Variant
from serializers import Policy


class Formats(Lever):
    name = "formats"
    title = "Shorter formats"
    remedy = "To stop re-encoding, set `formats.enabled: false`."

    def propose(self, context: RequestContext, request: Variant, search: Search) -> Change | None:
        new = context.rewrites.new.values()
        if not new:
            return self._standing(context)
        saved = sum(rewrite.tokens_saved for rewrite in new)
        forms = ", ".join(rewrite.format for rewrite in new)
        reason = Decision(
            self.name, forms, f"about {saved} fewer o200k tokens, checked by decoding"
        )
        return Change(self.name, Edit(rewrites=context.rewrites.all), (reason,), persists=True)

    def when_restricted(
        self, context: RequestContext, request: Variant, search: Search, why: Restrictions
    ) -> Change | None:
        """What is on record is sent, unless upstream has just refused it."""
        if "withdrawn" in why:
            return self._standing(context)
        return self.propose(context, request, search)

    def _standing(self, context: RequestContext) -> Change | None:
        edit = Edit(rewrites=tuple(context.rewrites.standing))
        return Change(self.name, edit, is_new=False, persists=True) if edit.rewrites else None


class PayloadAt(NamedTuple):
    block: int
    payload: Payload


def payloads_in(prompt: Prompt) -> Iterator[PayloadAt]:
    for number in prompt.with_payloads:
        for payload in prompt.blocks[number].payloads:
            yield PayloadAt(number, payload)


def policy_for(context: RequestContext, block: int) -> Policy | None:
    """How to encode a payload that has no record yet. None leaves it as it is, for good."""
    prompt, formats = context.prompt, context.rules.formats
    if (
        not (formats.enabled and context.rules.rewrites)
        or block < prompt.starts[prompt.newest_turn]  # It has been upstream in this form.
        or context.purpose.role == "safety_check"
        or context.known(context.requested) is None
        or context.restrictions(Formats.name)
    ):
        return None
    if prompt.blocks[block].kind == "text":
        choice = "auto" if formats.user_text else "keep"
    else:
        remembered = context.thread.open_calls.get(prompt.blocks[block].tool_id)
        tool = tool_called(prompt, block) or remembered
        # A call that was never seen could have been a file read.
        choice = "keep" if tool is None else formats.format_for(tool)
    if choice == "keep":
        return None
    return Policy(choice, formats.toon_min_rows, formats.toon_min_saving)  # type: ignore[arg-type]
