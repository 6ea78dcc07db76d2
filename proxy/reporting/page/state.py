"""What the page is told of the running gateway, which the ledger cannot say."""

from dataclasses import dataclass

from routing_rules.loader import RulesError, RuleSet


@dataclass(frozen=True, slots=True)
class RulesStatus:
    source: str
    in_force: RuleSet | None
    """None for a key's file that has never loaded."""
    refused: RulesError | None = None
    """What is wrong with the files as they now are."""


@dataclass(frozen=True, slots=True)
class GatewayState:
    rules: tuple[RulesStatus, ...] = ()
    """The gateway's own, and then those of the issued keys that this process has seen."""
    uses_keys: bool = False

    @property
    def in_force(self) -> list[RuleSet]:
        return [status.in_force for status in self.rules if status.in_force]
