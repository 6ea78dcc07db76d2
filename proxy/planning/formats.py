"""Whether a payload that has not been seen before is re-encoded."""

from collections.abc import Iterator
from typing import NamedTuple

from proxy.planning.context import RequestContext
from proxy.prompt.blocks import Payload
from proxy.prompt.prompt import Prompt
from proxy.prompt.turn import tool_called
from serializers import Policy


class Found(NamedTuple):
    block: int
    payload: Payload


def payloads_in(prompt: Prompt) -> Iterator[Found]:
    for number in prompt.notable:
        for payload in prompt.blocks[number].payloads:
            yield Found(number, payload)


def policy_for(context: RequestContext, block: int) -> Policy | None:
    """None leaves it as it is, for good."""
    prompt, formats = context.prompt, context.rules.formats
    if (
        not (formats.enabled and context.rules.rewrites)
        or context.rules.observe
        or block < prompt.starts[prompt.newest_turn]  # It has been upstream in this form.
        or context.purpose.role == "safety_check"
        or context.known(context.requested) is None
        or not context.may_use("formats")
    ):
        return None
    if prompt.blocks[block].kind == "text":
        choice = "auto" if formats.user_text else "keep"
    else:
        tool = tool_called(prompt, block)
        # In a server-held thread the call is not shown, so it could have been a file read.
        choice = "keep" if tool is None else formats.format_for(tool)
    if choice == "keep":
        return None
    return Policy(choice, formats.toon_min_rows, formats.toon_min_saving)  # type: ignore[arg-type]
