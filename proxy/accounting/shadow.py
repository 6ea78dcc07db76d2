"""The account of a shadow call: a cost of its own, with no baseline."""

from msgspec.structs import replace

from proxy.accounting.account import CallAccount
from proxy.accounting.unreported import Expected
from proxy.ledger.record import SHADOW, CallRecord, Decision, Outcome, Usage
from proxy.planning.context import RequestContext
from routing_rules.vocabulary import SHADOW_CALL


class ShadowAccount(CallAccount):
    """The account of a call that repeats a served request, or judges its answers."""

    def __init__(
        self,
        context: RequestContext,
        served: CallRecord,
        model: str,
        purpose: str,
        max_tokens: int,
        now: float,
    ) -> None:
        super().__init__(context.caller, context.ruleset, model, now)
        self._expected = Expected(Usage(cache_write_1h=served.usage.prompt), max_tokens)
        self.record = replace(
            self.record,
            kind="shadow",
            rule=SHADOW_CALL,
            conversation=served.conversation,
            workload=served.workload,
            task_class=served.task_class,
            requested_model=served.requested_model,
            decisions=(Decision(SHADOW, purpose, f"for a comparison on call {served.id}"),),
        )

    def expected(self, body_bytes: int) -> Expected:
        return self._expected

    def on_completion(self, outcome: Outcome, status: int, now: float) -> CallRecord:
        record = super().on_completion(outcome, status, now)
        record.baseline_usd = 0.0
        record.savings = {SHADOW: -record.actual_usd} if record.actual_usd else {}
        return record
