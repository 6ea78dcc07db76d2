"""Choosing served requests for a shadow comparison, and running those in the background."""

import asyncio
import logging
import random
from collections.abc import Callable
from functools import partial

from proxy.evaluation.sampling import may_sample
from proxy.gateway.admission import Admission
from proxy.gateway.attempt import MeteredUpstream
from proxy.gateway.monitor import Monitor
from proxy.gateway.sender import PlannedAttempt
from proxy.gateway.shadow_sample import ShadowSample
from proxy.gateway.study_store import StudyStore
from proxy.http import CopiedResponse, Response, WholeResponse
from proxy.storage.base import StorageError
from routing_rules.loader import RuleSet

log = logging.getLogger(__name__)

_AT_ONCE = 4
_MOST_WAITING = 256
_MOST_WAITING_BYTES = 64 * 2**20
_DELIVERY_SECONDS = 0.01
"""A whole reply is written to the client only after the gateway has returned it."""
_CLOSING_SECONDS = 5


class ShadowSampler:
    """Holds sampled requests, with their answers and credentials, in memory until they are run."""

    def __init__(
        self,
        metered: MeteredUpstream,
        studies: StudyStore,
        rules: Callable[[], RuleSet],
        admission: Admission,
        monitor: Monitor,
    ) -> None:
        self._metered, self._studies, self._rules = metered, studies, rules
        self._admission, self._monitor = admission, monitor
        self._tasks: dict[asyncio.Task[None], int] = {}
        """Each with the bytes that it holds."""
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._is_closing = False

    def follow(self, served: PlannedAttempt, response: Response) -> Response:
        """Returns the response to send. A sample starts once the client has had it."""
        plan = served.account.plan
        share = plan.context.rules.shadow.share
        if not (share and random.random() < share and served.succeeded and may_sample(plan)):
            return response
        if not isinstance(response, WholeResponse):
            return CopiedResponse(response, partial(self._start, served, True))
        self._start(served, False, response.body)
        return response

    async def finish(self) -> None:
        """Waits for every sample that has been started."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def aclose(self) -> None:
        self._is_closing = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)
        for task in self._tasks:
            task.cancel()
        await self.finish()

    def _start(self, served: PlannedAttempt, is_streamed: bool, reply: bytes) -> None:
        size = 2 * len(served.account.plan.context.prompt.body) + len(reply)
        held = sum(self._tasks.values())
        if len(self._tasks) < _MOST_WAITING and held + size <= _MOST_WAITING_BYTES:
            task = asyncio.create_task(self._run(served, reply, is_streamed))
            self._tasks[task] = size
            task.add_done_callback(self._tasks.pop)

    async def _run(self, served: PlannedAttempt, reply: bytes, is_streamed: bool) -> None:
        await asyncio.sleep(_DELIVERY_SECONDS)
        async with self._slots:
            try:
                # The rules may have been edited while it waited.
                ruleset = (served.account.caller.own_rules or self._rules)()
                if ruleset.rules.shadow.share and not self._is_closing:
                    sample = ShadowSample(served, self._metered, self._studies, self._admission)
                    await sample.run(reply, is_streamed)
            except StorageError:
                self._monitor.storage_failed()
            except Exception:
                log.exception("the shadow comparison on call %s failed", served.account.record.id)
