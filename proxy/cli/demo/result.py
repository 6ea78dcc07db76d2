"""The demo's result, as JSON and for the terminal."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from proxy.cli.demo.environment import DemoSetup, cost_without_gateway
from proxy.cli.demo.script import DemoRequest
from proxy.reporting.display import dollars, plain, table
from proxy.reporting.report import Report
from proxy.reporting.report_view import render
from proxy.storage.opening import open_books

SIMULATED = (
    "This is simulated: a made-up workload, billed at list prices by a local stand-in for the API."
    " No model ran, and your own saving will differ."
)


@dataclass(frozen=True, slots=True)
class DemoResult:
    rules: str
    report: Report
    billed_usd: float
    """The simulator's own bill behind the gateway."""
    direct_usd: float
    """A second simulator's bill for the same work, with no gateway."""

    def to_json(self) -> dict[str, Any]:
        bills = {"with_gateway_usd": self.billed_usd, "without_gateway_usd": self.direct_usd}
        return self.report.to_json() | {"simulated": True, "rules": self.rules, "simulator": bills}

    def __rich__(self) -> RenderableType:
        totals = self.report.billed.totals
        check = table("The ledger, checked", figures=("Ledger", "Simulator's bill"))
        check.add_row("Without the gateway", dollars(totals.baseline_usd), dollars(self.direct_usd))
        check.add_row("With the gateway", dollars(totals.actual_usd), dollars(self.billed_usd))
        heading = plain(f"Three days of a small team's agents, under the {self.rules} rules")
        return Group(heading, Text(), render(self.report), Text(), check, Text(), Text(SIMULATED))


async def compare(
    demo: DemoSetup, data_dir: Path, steps: list[DemoRequest], end: float
) -> DemoResult:
    """Plays the steps through the gateway, and then directly."""
    await demo.play(steps)
    await demo.idle_until(end)
    direct_usd = await cost_without_gateway(steps)
    report = await asyncio.to_thread(_read_report, data_dir)
    return DemoResult(demo.server.rules().name, report, demo.simulator.total_usd, direct_usd)


def _read_report(data_dir: Path) -> Report:
    with open_books(data_dir) as ledger:
        return Report.read(ledger, by="project")
