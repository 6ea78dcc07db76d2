"""Loading and saving what shadow calls have shown, and what they have cost today."""

import logging

from lru import LRU

from proxy.evaluation.sampling import candidates_of
from proxy.evaluation.studies import KEY_PREFIX, Result, Studies, Study
from proxy.evaluation.verdicts import Verdict
from proxy.gateway import states
from proxy.gateway.monitor import Monitor
from proxy.gateway.tenants import REMEMBERED_TENANTS
from proxy.ledger.period import DAY
from proxy.planning.context import Evidence, RequestContext
from proxy.storage.store import SqlStore
from routing_rules.catalogue import Model

log = logging.getLogger(__name__)


class StudyStore:
    """The one writer of studies. Each change is a transaction, so all nodes add to one tally."""

    def __init__(self, store: SqlStore, monitor: Monitor) -> None:
        self._store, self._monitor = store, monitor
        self._known: LRU[str, tuple[bytes | None, Studies]] = LRU(REMEMBERED_TENANTS)

    async def study(self, context: RequestContext, requested: Model) -> Study:
        """While the database is down, it is as this process last saw it."""
        tenant, key = context.tenant.id, _key(context)
        if tenant not in self._known or self._store.shared:
            found = await states.load(self._store, self._monitor, [key])
            if found is not None:
                self._remember(tenant, found.get(key))
        studies = self._known[tenant][1] if tenant in self._known else Studies()
        return studies.find(context.workload, requested.id) or Study(context.workload, requested.id)

    async def evidence(self, context: RequestContext) -> Evidence:
        shadow, requested = context.rules.shadow, context.known(context.requested)
        if not (shadow.promote and shadow.share and requested):
            return Evidence()
        study = await self.study(context, requested)
        return study.evidence(candidates_of(context, requested), shadow.margin, context.now)

    async def add(self, context: RequestContext, requested: Model, result: Result) -> None:
        """Raises `StorageError`."""
        shadow, name, now = context.rules.shadow, result.candidate.name, context.now
        candidates = candidates_of(context, requested)
        news: list[Verdict] = []

        def merge(stored: bytes | None) -> bytes:
            studies = Studies.decoded(stored)
            study = studies.open(context.workload, requested.id, now)
            before = study.trials[name].verdict(shadow.margin) if name in study.trials else None
            study.add(result, shadow.margin, now)
            choice = study.evidence(candidates, shadow.margin, now).name
            study.key, study.promoted = context.caller.key, choice if shadow.promote else ""
            after = study.trials[name].verdict(shadow.margin)
            is_news = after != before and after.outcome != "not enough data"
            news[:] = [after] if is_news else []
            return studies.encoded()

        merged = await self._store.merge_states({_key(context): merge}, now)
        self._remember(context.tenant.id, merged[_key(context)])
        for outcome, reason, _ in news:
            log.info(
                "shadow: %s %s on the workload %r: %s", name, outcome, context.workload, reason
            )

    async def reserve(self, usd: float, cap_usd: float, now: float) -> bool:
        """Counts `usd` against the day's cap, if it fits. Raises `StorageError`."""
        fits = False

        def merge(stored: bytes | None) -> bytes:
            nonlocal fits
            spent = states.decode(stored, float) or 0.0
            fits = spent + usd <= cap_usd
            return states.encode(spent + usd if fits else spent)

        await self._store.merge_states({_day_key(now): merge}, now)
        return fits

    async def refund(self, usd: float, reserved_at: float) -> None:
        """Raises `StorageError`. The whole reservation then stands, as it does after `kill -9`."""

        def merge(stored: bytes | None) -> bytes:
            return states.encode((states.decode(stored, float) or 0.0) - usd)

        await self._store.merge_states({_day_key(reserved_at): merge}, reserved_at)

    def _remember(self, tenant: str, stored: bytes | None) -> None:
        if tenant not in self._known or self._known[tenant][0] != stored:
            self._known[tenant] = stored, Studies.decoded(stored)


def _key(context: RequestContext) -> bytes:
    return KEY_PREFIX + context.tenant.id.encode()


def _day_key(now: float) -> bytes:
    return f"shadow-spend:{now // DAY:.0f}".encode()
