"""What makes a gate pause a conversation.

A pause's ID follows from its cause, so the same request, sent again to any node, finds the
approval that was given for it.
"""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from proxy.prompt.prompt import Prompt
from proxy.prompt.turn import ROUNDS_EXAMINED, tool_called, trouble_in
from proxy.server.budgets.claims import Application, digest
from proxy.storage.meters import Meter
from proxy.storage.pauses import Pause
from routing_rules.budgets import Gate
from routing_rules.errors import printable

_LONGEST_TOOL_NAME = 128


def tripped_by(
    prompt: Prompt, tenant: str, gates: Mapping[str, Gate], blank: Pause
) -> Iterator[Pause]:
    results = _newest_results(prompt)
    if not results:
        return
    # Parallel calls are one step, and need one approval.
    step = sorted(prompt.blocks[number].tool_id for number in results)
    for name, gate in gates.items():
        reasons = []
        if pattern := gate.tool_pattern:
            called = {(tool_called(prompt, n) or "")[:_LONGEST_TOOL_NAME] for n in results}
            if matched := sorted(filter(pattern.matches, called - {""})):
                reasons.append(f"it ran {printable(', '.join(matched[:5]))}")
        failed = trouble_in(prompt).failed_rounds if gate.failed_rounds else 0
        if failed and (failed % gate.failed_rounds == 0 or failed == ROUNDS_EXAMINED):
            reasons.append(f"{failed} rounds of tool calls failed in a row")
        if reasons:
            pause_id = digest(tenant, name, *step)
            yield replace(blank, id=pause_id, gate=name, reason=" and ".join(reasons))


def tripped_by_spend(application: Application, used: Mapping[Meter, float]) -> Iterator[Pause]:
    for claim in application.gates:
        step, blank = claim.limit.spend_usd, application.blank
        if blank and step and (passed := used[claim.meter] // step * step):
            pause_id = digest(blank.subject, claim.name, repr(passed))
            yield replace(blank, id=pause_id, gate=claim.name, reason=f"it has spent ${passed:g}")


def needs_history(prompt: Prompt, gates: Iterable[Gate]) -> bool:
    """Whether a server-held thread hides something that a gate would look at."""
    if prompt.thread != "continue" or not (results := _newest_results(prompt)):
        return False
    all_failed = all(prompt.blocks[number].failed for number in results)
    return any(gate.after_tool or (gate.failed_rounds and all_failed) for gate in gates)


def _newest_results(prompt: Prompt) -> list[int]:
    numbers = range(prompt.starts[prompt.newest_turn], len(prompt.blocks))
    return [number for number in numbers if prompt.blocks[number].kind == "tool_result"]
