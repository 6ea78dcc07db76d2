"""The view of the rules in force, with what each decided."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from proxy.ledger.period import Period
from proxy.ledger.totals import Totals
from proxy.reporting.page.address import Address
from proxy.reporting.page.billing import Billing
from proxy.reporting.page.redaction import masked, redacted_problem, without_header_values
from proxy.reporting.page.state import GatewayState
from proxy.reporting.page.tables import SpendTable
from proxy.storage.books import SqlBooks
from routing_rules.errors import Place
from routing_rules.loader import RuleSet
from routing_rules.summary import conditions_of, outcome_of, sections_of
from routing_rules.vocabulary import BUILT_IN_RULES, CLASS_RULES


class RefusedEdit(NamedTuple):
    source: str
    place: Place
    problem: str
    fix: str
    revision: str
    """Of the rules that stay in force. Empty if there are none."""


def refused_edits(state: GatewayState) -> list[RefusedEdit]:
    return [
        RefusedEdit(
            status.source,
            error.place,
            redacted_problem(error.problem),
            masked(error.fix),
            status.in_force.revision if status.in_force else "",
        )
        for status in state.rules
        if (error := status.refused)
    ]


class RuleRow(NamedTuple):
    name: str
    detail: str
    totals: Totals


@dataclass(frozen=True, slots=True)
class RulesInForce:
    ruleset: RuleSet
    rules: list[RuleRow]
    classes: list[RuleRow]
    settings: dict[str, list[str]]

    @classmethod
    def of(cls, ruleset: RuleSet, spend: Mapping[str, Totals]) -> Self:
        rules, unclaimed = ruleset.rules, dict(spend)

        def row(name: str, detail: str) -> RuleRow:
            # The ledger knows a rule by its name, so only the first of a name has figures.
            return RuleRow(name, masked(detail), unclaimed.pop(name, Totals()))

        return cls(
            ruleset,
            [
                row(r.name, f"{conditions_of(without_header_values(r.when))} → {outcome_of(r)}")
                for r in rules.rules
            ],
            [
                row(CLASS_RULES[task_class], f"{tier}, {rules.tiers[tier]}")
                for task_class, tier in rules.classes.items()
            ],
            {
                title: [*map(masked, lines)]
                for title, lines in sections_of(ruleset).items()
                if lines and title not in ("Routing", "Rules")
            },
        )


@dataclass(frozen=True, slots=True)
class RulesPage:
    billing: Billing
    files: list[RulesInForce]
    """The gateway's rules, and then each key's own."""
    others: SpendTable
    """What no rule in force decided: built-in reasons, and rules that have been removed."""
    removed: set[str]

    @classmethod
    def read(cls, ledger: SqlBooks, address: Address, period: Period, state: GatewayState) -> Self:
        billing = Billing.read(ledger, address, period)
        spend = ledger.groups(billing.selection, "rule")
        files = [RulesInForce.of(ruleset, spend) for ruleset in state.in_force]
        listed = {row.name for file in files for row in (*file.rules, *file.classes)}
        others = {name: sums for name, sums in spend.items() if name not in listed}
        table = SpendTable.of(address, "other-rules", others, Totals.sum(others.values()))
        return cls(billing, files, table, others.keys() - {"", *BUILT_IN_RULES})
