"""The calls that compare one candidate with the requested model on one served request."""

import asyncio
import random
from contextlib import suppress

from proxy.accounting.shadow import ShadowAccount
from proxy.evaluation import judge
from proxy.evaluation.answers import UNAVAILABLE, Answer, read_answer
from proxy.evaluation.candidates import Candidate, Unfit, request_for
from proxy.evaluation.costs import CacheShares, usd_in_service
from proxy.evaluation.grading import grade
from proxy.evaluation.sampling import as_requested, candidates_of
from proxy.evaluation.studies import Result, Study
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
        self._started_at = metered.clock()
        self._held_usd = 0.0
        """The part of the daily cap that is set aside for this sample, and not yet spent."""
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
        study = await self._studies.study(context, requested)
        if (chosen := self._choose(study)) is None:
            return
        candidate, model, variant = chosen

        # Whichever of the two the client was given is not asked for again.
        form = (plan.model.id, plan.lowered_effort)
        asks_candidate = form != (model.id, candidate.effort)
        asks_requested = form != (requested.id, None)
        body, usd = context.prompt.body, self._grading_usd(study, served)
        usd += self._most_usd(body, model) if asks_candidate else 0.0
        usd += self._most_usd(body, requested, record.usage.output) if asks_requested else 0.0
        # Only answers that differ need further calls, so those are provided for from the start.
        if not await self._hold(usd):
            return
        answer = reference = served
        try:
            if asks_candidate:
                answer = await self._ask(variant, model, f"the candidate {candidate.name}")
            if asks_requested and answer.status != "unavailable":
                reference = await self._ask(request, requested, "the requested model")
            if reference.status == "failed" and not reference.usage:
                return
            found = await grade(context.prompt, reference, answer, self, self._judge)
        finally:
            await self._studies.refund(self._held_usd, self._started_at)
        if found:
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

    def _choose(self, study: Study) -> tuple[Candidate, Model, Variant] | None:
        context, requested, shadow = self._context, self._requested, self._context.rules.shadow
        candidates = candidates_of(context, requested)
        is_recheck, tokens = random.random() < shadow.recheck, self._record.usage.prompt
        for candidate in study.to_sample(candidates, shadow.margin, context.now, is_recheck):
            if model := context.known(dict(candidates)[candidate]):
                with suppress(Unfit):
                    asked = (self._request, requested, context.caller.betas, tokens)
                    return candidate, model, request_for(candidate, model, *asked)
        return None

    def _grading_usd(self, study: Study, served: Answer) -> float:
        """The most that a second answer costs, or the judge's verdicts where those are usual."""
        context = self._context
        usd = self._most_usd(context.prompt.body, self._requested)
        if not (self._judge and study.needs_judge):
            return usd
        body, _ = judge.judge_requests(context.prompt, served, served, self._judge)
        verdict_usd = most_usd(body, judge.MAX_TOKENS, self._judge, context.ruleset.catalogue)
        return max(usd, 2 * verdict_usd)

    def _most_usd(self, body: bytes, model: Model, output_tokens: int = 0) -> float:
        tokens = round(self._record.usage.prompt * _TOKENIZER_MARGIN)
        max_tokens = output_tokens or self._max_tokens
        return most_usd(body, max_tokens, model, self._context.ruleset.catalogue, tokens)

    async def _hold(self, usd: float) -> bool:
        """Sees that at least `usd` of the daily cap is set aside for this sample."""
        if usd > self._held_usd:
            cap_usd = self._context.rules.shadow.max_usd_a_day
            if not await self._studies.reserve(usd - self._held_usd, cap_usd, self._started_at):
                return False
            self._held_usd = usd
        return True

    async def _ask(self, variant: Variant, model: Model, purpose: str) -> Answer:
        body = await offload_if(self._context.prompt.is_large, variant.body)
        headers = with_betas(self._served.request.headers.copy(), variant.betas)
        usd = self._most_usd(body, model)
        return await self._call(headers, body, variant.model, purpose, self._max_tokens, usd)

    async def _call(
        self, headers: Headers, body: bytes, model: str, purpose: str, max_tokens: int, usd: float
    ) -> Answer:
        """Makes a call that costs at most `usd`, if the daily cap and every budget allow it."""
        if not await self._hold(usd):
            return UNAVAILABLE
        context, now = self._context, self._metered.clock()
        account = ShadowAccount(context, self._record, model, purpose, max_tokens, now)
        reservation = self._admission.reservation(context.caller)
        try:
            if not await reservation.admit_own_call(self._record.conversation, usd):
                return UNAVAILABLE
            request = Request("POST", self._served.request.target, headers, body)
            attempt = Attempt(self._metered, AttemptCallbacks(), request, account, reservation)
            return await _answer_to(attempt)
        finally:
            reservation.release()
            self._held_usd -= account.record.actual_usd + account.record.unreported_usd


async def _answer_to(attempt: Attempt[ShadowAccount]) -> Answer:
    with suppress(TimeoutError, TransportError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            await attempt.start()
            response = await attempt.deliver()
            return read_answer(response.status, await response.read(), response.is_event_stream)
    return UNAVAILABLE
