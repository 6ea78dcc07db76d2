"""The calls that compare one candidate with the requested model on one served request."""

import asyncio
import random
from contextlib import suppress

from proxy.accounting.shadow import ShadowAccount
from proxy.evaluation import judge
from proxy.evaluation.answers import UNAVAILABLE, Answer, read_answer
from proxy.evaluation.candidates import Candidate, Unfit, request_for
from proxy.evaluation.costs import CacheShares, usd_in_service
from proxy.evaluation.grading import UNGRADED, Grade, grade
from proxy.evaluation.sampling import as_requested, candidates_of
from proxy.evaluation.studies import Result
from proxy.evaluation.worst_case import most_usd
from proxy.gateway.admission import Admission
from proxy.gateway.attempt import Attempt, AttemptCallbacks, MeteredUpstream
from proxy.gateway.sender import PlannedAttempt, with_betas
from proxy.gateway.study_store import StudyStore
from proxy.http import Headers, Request, TransportError
from proxy.offload import offload_if
from proxy.prompt.variant import Variant
from routing_rules.catalogue import Model

_TIMEOUT_SECONDS = 600
_TOKENIZER_MARGIN = 1.5
"""How many more tokens another model may count in the prompt that was served."""


class ShadowSample:
    """One comparison. Its answers are in memory only, and reach no client."""

    _requested: Model
    _request: Variant

    def __init__(
        self,
        served: PlannedAttempt,
        metered: MeteredUpstream,
        studies: StudyStore,
        admission: Admission,
    ) -> None:
        self._served, self._plan, self._record = served, served.account.plan, served.account.record
        self._metered, self._studies, self._admission = metered, studies, admission
        self._context = context = self._plan.context
        self._max_tokens: int = context.prompt.setting("max_tokens")
        self._is_over_limit = False
        self._judge: Model | None = None

    async def run(self, reply: bytes, is_streamed: bool) -> None:
        """Raises `StorageError`."""
        plan, context, record = self._plan, self._context, self._record
        requested, served = context.known(context.requested), read_answer(200, reply, is_streamed)
        is_as_planned = record.outcome == "ok" and record.model == plan.variant.model
        if not (requested and plan.model and is_as_planned and record.usage.prompt):
            return
        if served.status == "unavailable" or not (request := as_requested(plan, requested)):
            return
        self._requested, self._request, self._judge = requested, request, self._judge_for(requested)
        if (chosen := await self._choose()) is None:
            return
        candidate, model, variant = chosen

        # Whichever of the two the client was given is not asked for again.
        form = (plan.model.id, plan.lowered_effort)
        spare_usd = self._most_usd(plan.context.prompt.body, requested)
        answer = reference = served
        if form != (model.id, candidate.effort):
            answer = await self._ask(variant, model, f"the candidate {candidate.name}", spare_usd)
        if form != (requested.id, None) and answer.status != "unavailable":
            reference = await self._ask(request, requested, "the requested model")
        if reference.status == "failed" and not reference.usage:
            return
        if found := await self._grade(reference, answer):
            shares, catalogue = CacheShares.reported(record.usage), context.ruleset.catalogue
            pairs = ((reference, requested), (answer, model), (served, plan.model))
            costs = (usd_in_service(each, on, shares, catalogue) for each, on in pairs)
            await self._studies.add(context, requested, Result(candidate, model.id, found, *costs))

    async def second_answer(self) -> Answer:
        return await self._ask(self._request, self._requested, "the requested model again")

    async def ask_judge(self, body: bytes) -> Answer:
        assert self._judge is not None
        headers = self._served.request.headers.copy()
        headers.popall("anthropic-beta", None)
        logins = (beta for beta in self._context.caller.betas if beta.startswith("oauth-"))
        usd = most_usd(body, judge.MAX_TOKENS, self._judge, self._context.ruleset.catalogue)
        headers = with_betas(headers, logins)
        return await self._call(headers, body, self._judge.id, "the judge", judge.MAX_TOKENS, usd)

    def _judge_for(self, requested: Model) -> Model | None:
        rules, name = self._context.rules, self._context.rules.shadow.judge
        if name == "none":
            return None
        return requested if name == "requested" else self._context.known(rules.tiers[name])

    async def _choose(self) -> tuple[Candidate, Model, Variant] | None:
        context, requested, shadow = self._context, self._requested, self._context.rules.shadow
        study = await self._studies.study(context, requested)
        candidates = candidates_of(context, requested)
        is_recheck, tokens = random.random() < shadow.recheck, self._record.usage.prompt
        for candidate in study.to_sample(candidates, shadow.margin, context.now, is_recheck):
            if model := context.known(dict(candidates)[candidate]):
                with suppress(Unfit):
                    asked = (self._request, requested, context.caller.betas, tokens)
                    return candidate, model, request_for(candidate, model, *asked)
        return None

    async def _grade(self, reference: Answer, answer: Answer) -> Grade | None:
        found = await grade(self._context.prompt, reference, answer, self, self._judge)
        # Answers that agree need no further call, so a limit must not hide those that do not.
        return Grade("agreement", 1, 0) if found == UNGRADED and self._is_over_limit else found

    def _most_usd(self, body: bytes, model: Model) -> float:
        tokens = round(self._record.usage.prompt * _TOKENIZER_MARGIN)
        return most_usd(body, self._max_tokens, model, self._context.ruleset.catalogue, tokens)

    async def _ask(
        self, variant: Variant, model: Model, purpose: str, spare_usd: float = 0.0
    ) -> Answer:
        body = await offload_if(self._context.prompt.is_large, variant.body)
        headers = with_betas(self._served.request.headers.copy(), variant.betas)
        usd = self._most_usd(body, model)
        return await self._call(
            headers, body, variant.model, purpose, self._max_tokens, usd, spare_usd
        )

    async def _call(
        self,
        headers: Headers,
        body: bytes,
        model: str,
        purpose: str,
        max_tokens: int,
        usd: float,
        spare_usd: float = 0.0,
    ) -> Answer:
        """Makes a call that costs at most `usd`, if the daily cap and every budget allow it."""
        context, now = self._context, self._metered.clock()
        if not await self._studies.reserve(usd, spare_usd, context.rules.shadow.max_usd_a_day, now):
            self._is_over_limit = True
            return UNAVAILABLE
        account = ShadowAccount(context, self._record, model, purpose, max_tokens, now)
        reservation = self._admission.reservation(context.caller)
        try:
            if not await reservation.admit_own_call(self._record.conversation, usd):
                self._is_over_limit = True
                return UNAVAILABLE
            request = Request("POST", self._served.request.target, headers, body)
            attempt = Attempt(self._metered, AttemptCallbacks(), request, account, reservation)
            return await _answer_to(attempt)
        finally:
            reservation.release()
            spent = account.record.actual_usd + account.record.unreported_usd
            await self._studies.refund(usd - spent, now)


async def _answer_to(attempt: Attempt[ShadowAccount]) -> Answer:
    with suppress(TimeoutError, TransportError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await attempt.start()
            response = await attempt.deliver()
            return read_answer(response.status, await response.read(), response.is_event_stream)
    return UNAVAILABLE
