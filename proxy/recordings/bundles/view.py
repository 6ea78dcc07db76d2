"""A reproduction, for the terminal."""

from rich.console import Group, RenderableType

from proxy.recordings.bundles.reproduction import Reproduction
from proxy.reporting.display import counted, dollars, plain, table

_DIFFERENCES_SHOWN = 20


def render(result: Reproduction) -> RenderableType:
    traffic = f"{counted(result.requests, 'request')}, {counted(result.keepalives, 'keep-alive')}"
    bill = f"{dollars(result.actual_usd)}, against a baseline of {dollars(result.baseline_usd)}"
    lines: list[RenderableType] = [
        plain(f"Conversation  {', '.join(result.conversations)}"),
        plain(f"Rules         {', '.join(result.rules)}"),
        plain(f"Booked        {traffic}: {bill}"),
    ]
    tally = f"{result.matched} of {counted(result.checked, 'request')}"
    if result.matches:
        lines.append(plain(f"The decisions match: {tally} reproduced.", "green"))
    elif result.checked:
        lines.append(plain(f"The decisions differ: {tally} reproduced.", "red"))
        rows = table("Request", "Call", "What", "Recorded", "Replayed", figures=())
        for d in result.differences[:_DIFFERENCES_SHOWN]:
            rows.add_row(*map(plain, (str(d.request), d.call, d.what, d.recorded, d.replayed)))
        lines.append(rows)
        if (more := len(result.differences) - _DIFFERENCES_SHOWN) > 0:
            lines.append(plain(f"--json lists the other {more}."))
    else:
        lines.append(plain("No request could be checked.", "red"))
    return Group(*lines, *(plain(note, "dim") for note in result.notes))
