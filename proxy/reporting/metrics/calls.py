"""The ledger as Prometheus series. docs/metrics.md lists them."""

from collections.abc import Iterable
from importlib.metadata import version
from itertools import product
from typing import get_args

import prometheus_client

from proxy.ledger.record import LEVERS, CallRecord, CooldownCause, MissCause, Usage
from proxy.reporting.metrics.context import ContextMetrics
from proxy.reporting.metrics.limits import LimitMetrics
from proxy.reporting.metrics.series import NONE, OTHER, Names, Registry, Tally
from proxy.reporting.metrics.trials import TrialMetrics
from proxy.reporting.metrics.workloads import WorkloadLabels
from routing_rules.vocabulary import (
    BATCH,
    BUILT_IN_RULES,
    CLASS_RULES,
    EFFORTS,
    TASK_CLASSES,
    TIERS,
)

MAX_PROJECTS = 100
MAX_UNDECLARED_RULES = 100

_BILLING = ("api", "subscription")
_OUTCOMES = ("ok", "incomplete", "error")
_TOKEN_TYPES = Usage.__struct_fields__
_ESCALATIONS = ("failing_tools", "blind_retry", "user_complaint", "overloaded", "refused")
_ERROR_STATUSES = (400, 401, 402, 403, 404, 408, 409, 413, 429, 500, 502, 503, 504, 529)
_PRESETS = ("lossless", "balanced", "aggressive")
_PREDICTION_TOLERANCE = 0.05

_PROMPT_BUCKETS = (1e3, 2.5e3, 5e3, 1e4, 2.5e4, 5e4, 7.5e4, 1e5, 1.5e5, 2e5, 3e5, 5e5, 1e6)
_ADDED_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_DURATION_BUCKETS = (0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)


class _Dollars:
    """Every series in dollars. Subscription traffic has its own set, so no sum can mix the two."""

    def __init__(self, registry: Registry, prefix: str, names: dict[str, Names]) -> None:
        def usd(name: str, meaning: str, **labels: Iterable[str]) -> Tally:
            return registry.tally(f"{prefix}{name}_usd", meaning, **labels)

        self._spend = usd("spend", "What upstream calls cost, keep-alives included.")
        self._baseline = usd("baseline", "What the requests would have cost if sent directly.")
        self.spend_by = {
            label: usd(f"{label}_spend", f"Spend by {label}.", **{label: values.labels})
            for label, values in names.items()
        }
        self.spend_by["workload"] = usd(
            "workload_spend", "Spend by workload.", workload=(NONE, OTHER)
        )
        self._savings = registry.signed(f"{prefix}savings", "Savings by lever", lever=LEVERS)
        self._would_save = registry.signed(
            f"{prefix}would_save", "What a preset would have saved", preset=_PRESETS
        )
        self._misses = usd("cache_miss", "The extra cost of misses.", cause=get_args(MissCause))
        self._keepalive_spend = usd("keepalive_spend", "What keep-alives cost.")
        self._keepalive_return = usd("keepalive_return", "Cache writes that keep-alives spared.")
        self._effort_estimate = usd(
            "effort_estimate",
            "An estimate of what lower effort saved, from the ratios in Anthropic's cost guide for"
            " Opus 5.5, which we did not reproduce. It is in no other series.",
        )

    def observe(self, record: CallRecord, labels: dict[str, str]) -> None:
        self._spend.add(record.actual_usd)
        self._baseline.add(record.baseline_usd)
        for label, value in labels.items():
            self.spend_by[label].add(record.actual_usd, value)
        for lever, usd in record.savings.items():
            self._savings.add(usd, lever)
        for preset, usd in record.would_save.items():
            self._would_save.add(usd, preset)
        if record.miss:
            self._misses.add(record.miss.usd, record.miss.cause)
        if record.kind == "keepalive":
            self._keepalive_spend.add(record.actual_usd)
        self._keepalive_return.add(record.keepalive_return_usd)
        self._effort_estimate.add(record.effort_estimate_usd)


class Metrics:
    def __init__(self, known_models: Iterable[str], clients: Iterable[str]) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = Registry()
        self._models = Names(known_models)
        self._rules = Names((*BUILT_IN_RULES, *CLASS_RULES.values()), MAX_UNDECLARED_RULES)
        self._names = {
            "model": self._models,
            "class": Names(TASK_CLASSES),
            "client": Names(clients),
            "project": Names((), MAX_PROJECTS),
            "team": Names((), MAX_PROJECTS),
        }
        self._workloads = WorkloadLabels(self._remove_workload)
        self._billed = _Dollars(self._registry, "", self._names)
        self._notional = _Dollars(self._registry, "notional_", self._names)
        self._context = ContextMetrics(self._registry)
        self._declare_traffic()
        self._declare_cache()
        self._declare_health()
        self.limits = LimitMetrics(self._registry)
        self.trials = TrialMetrics(self._registry)

    def observe(self, record: CallRecord) -> None:
        billing = _BILLING[record.subscription]
        labels = {
            "model": self._models[record.model],
            "class": self._names["class"][record.task_class],
            "client": self._names["client"][record.client],
            "project": self._names["project"][record.project],
            "team": self._names["team"][record.team],
            "workload": self._workloads.label_for(record),
        }
        (self._notional if record.subscription else self._billed).observe(record, labels)
        for kind in _TOKEN_TYPES:
            self._tokens.add(getattr(record.usage, kind), billing, labels["model"], kind)
        self._observe_cache(record)
        self._context.observe(record)
        if not record.priced:
            self._unpriced.add(1)
        if record.priced_as:
            self._estimated.add(1)
        if record.outcome in ("error", "retried") and record.rule != BATCH:
            self._upstream_errors.add(1, _error_status(record.status))
        if record.outcome == "retried":
            self._retries.add(1)
        if record.kind == "keepalive":
            hit = record.usage.cache_read > 0 and record.miss is None
            self._keepalives.add(1, "error" if record.outcome != "ok" else "hit" if hit else "miss")
        elif record.kind == "request" and record.outcome != "retried":
            self._observe_request(record, billing)

    def rules_reloaded(self, ok: bool, rule_names: Iterable[str], models: Iterable[str]) -> None:
        """Call it for the rules loaded at start-up too, so that their series exist."""
        self._rule_loads.add(1, "ok" if ok else "failed")
        self._rules_ok.set(ok)
        if not ok:
            return
        for name in rule_names:
            self._rule_hits.add(0, self._rules.declare(name))
        for model in map(self._models.declare, models):
            self._billed.spend_by["model"].add(0, model)
            self._notional.spend_by["model"].add(0, model)
            for billing, kind in product(_BILLING, _TOKEN_TYPES):
                self._tokens.add(0, billing, model, kind)

    def passed_through(self, status: int) -> None:
        """A request that is relayed but not booked. The status is 0 if upstream never answered."""
        self._passed_through.add(1, f"{status // 100}xx" if 200 <= status < 600 else NONE)

    def storage_failed(self) -> None:
        self._storage_failures.add(1)

    def lever_rested(self, lever: str, cause: CooldownCause) -> None:
        self._rests.add(1, lever, cause)

    def render(self) -> tuple[bytes, str]:
        """The body for `/metrics`, and its content type."""
        self._context.spread_schemas()
        body = prometheus_client.generate_latest(self._registry)
        return body, prometheus_client.CONTENT_TYPE_PLAIN_0_0_4

    def _remove_workload(self, label: str) -> None:
        for dollars in (self._billed, self._notional):
            dollars.spend_by["workload"].remove(label)

    def _observe_request(self, record: CallRecord, billing: str) -> None:
        self._requests.add(1, billing, record.outcome)
        self._tiers.add(1, record.tier if record.tier in TIERS else NONE)
        self._rule_hits.add(1, self._rules[record.rule])
        if record.rule != BATCH:
            self._added.observe(max(record.added_seconds, 0))
            self._duration.observe(max(record.duration_seconds, 0))
        if record.usage.prompt > 0:
            self._prompt_size.observe(record.usage.prompt)
        if record.escalation:
            self._escalations.add(1, record.escalation)
        if wrong := record.correction:
            task_class, rule = self._names["class"][wrong.task_class], self._rules[wrong.rule]
            self._corrections.add(1, task_class, rule, wrong.tier if wrong.tier in TIERS else NONE)
        if record.effort:
            self._lowered.add(1, record.effort if record.effort in EFFORTS else OTHER)
        if record.dropped_thinking:
            self._dropped_thinking.add(1)
        if record.tool_search_off:
            self._tool_search_off.add(1)
        for lever in record.withdrawn:
            self._withdrawals.add(1, lever)

    def _observe_cache(self, record: CallRecord) -> None:
        for name, tokens in record.tokens_saved.items():
            self._saved_tokens.add(tokens, name)
        if record.miss:
            self._misses.add(1, record.miss.cause)
        # A call that reported no usage says nothing about the prediction.
        if record.predicted_cache_read is not None and record.usage.prompt > 0:
            error = record.predicted_cache_read - record.usage.cache_read
            direction = "over" if error > 0 else "under"
            close = abs(error) <= _PREDICTION_TOLERANCE * record.usage.prompt
            self._predictions.add(1, "close" if close else direction)
            self._predicted.add(record.predicted_cache_read)
            self._prediction_error.add(abs(error), direction)

    def _declare_traffic(self) -> None:
        tally = self._registry.tally
        self._requests = tally("requests", "Client requests.", billing=_BILLING, outcome=_OUTCOMES)
        self._tokens = tally(
            "tokens",
            "Tokens as upstream reported them.",
            billing=_BILLING,
            model=self._models.labels,
            type=_TOKEN_TYPES,
        )
        self._tiers = tally("tier_requests", "Requests by tier served.", tier=(*TIERS, NONE))
        self._rule_hits = tally("rule_hits", "Requests by rule.", rule=self._rules.labels)
        self._escalations = tally("escalations", "Moves up a tier.", cause=_ESCALATIONS)
        labels = dict.fromkeys(("class", "rule", "tier"), ())
        self._corrections = tally("corrections", "Answers that a person corrected.", **labels)
        # Every class with every rule would be thousands of series, nearly all of them zero.
        for (task_class, rule), tier in product(CLASS_RULES.items(), TIERS):
            self._corrections.add(0, task_class, rule, tier)
        self._lowered = tally(
            "lowered_effort_requests",
            "Requests by the effort that they were lowered to.",
            effort=EFFORTS[:-1],
        )
        self._unpriced = tally("unpriced_calls", "Calls to a model without a price.")
        self._estimated = tally(
            "estimated_calls", "Calls to a new model, at its family's latest prices."
        )
        self._tool_search_off = tally(
            "tool_search_off_requests", "Requests from a client whose tool search was off."
        )
        self._passed_through = tally(
            "passthrough_requests",
            "Requests relayed with no ledger record.",
            status=("2xx", "3xx", "4xx", "5xx", NONE),
        )

    def _declare_cache(self) -> None:
        tally, histogram = self._registry.tally, self._registry.histogram
        self._misses = tally("cache_misses", "Cache misses.", cause=get_args(MissCause))
        self._keepalives = tally("keepalives", "Keep-alive calls.", result=("hit", "miss", "error"))
        self._saved_tokens = tally(
            "saved_tokens", "Prompt tokens that re-encoding kept out.", format=("json", "toon")
        )
        self._predictions = tally(
            "cache_predictions", "Predictions of cache reads.", result=("close", "over", "under")
        )
        self._predicted = tally("cache_predicted_tokens", "Cache reads that were predicted.")
        self._prediction_error = tally(
            "cache_prediction_error_tokens",
            "The gap between predicted and reported cache reads.",
            direction=("over", "under"),
        )
        self._prompt_size = histogram("prompt_size_tokens", "Prompt sizes.", _PROMPT_BUCKETS)

    def _declare_health(self) -> None:
        registry = self._registry
        tally, gauge, histogram = registry.tally, registry.gauge, registry.histogram
        statuses = (*map(str, _ERROR_STATUSES), NONE, OTHER)
        self._upstream_errors = tally("upstream_errors", "Calls that failed.", status=statuses)
        self._retries = tally("retries", "Refused calls that the gateway sent again.")
        self._withdrawals = tally("withdrawals", "Changes blamed for a refusal.", lever=LEVERS)
        self._rests = tally(
            "lever_rests",
            "Cooldowns that levers have started.",
            lever=LEVERS,
            cause=get_args(CooldownCause),
        )
        self._dropped_thinking = tally(
            "dropped_thinking_requests", "Requests sent with drop_block, to drop earlier thinking."
        )
        self._storage_failures = tally("storage_failures", "Failed uses of the database.")
        self._rule_loads = tally("rules_loads", "Loads of the rules.", result=("ok", "failed"))
        self._rules_ok = gauge("rules_last_load_successful", "0 while a bad edit stands.")
        self._rules_ok.set(1)
        gauge("start_time_seconds", "When the counters were zero.").set_to_current_time()
        gauge("build_info", "Always 1.", "version").labels(version("tokenthrift")).set(1)
        self._added = histogram(
            "added_latency_seconds", "From a request's arrival until it was sent.", _ADDED_BUCKETS
        )
        self._duration = histogram(
            "request_duration_seconds", "How long requests took.", _DURATION_BUCKETS
        )


def _error_status(status: int) -> str:
    return str(status) if status in _ERROR_STATUSES else OTHER if status else NONE
