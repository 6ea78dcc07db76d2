"""The request phase: from a request's bytes to the context in which it is planned."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from proxy.gateway.admission import Reservation
from proxy.gateway.conversations import ConversationStore, Recalled
from proxy.gateway.effort_log import EffortLog
from proxy.gateway.hooks import CaptureHooks
from proxy.gateway.rewriter import Rewriter
from proxy.gateway.sender import with_betas
from proxy.gateway.study_store import StudyStore
from proxy.gateway.trim_log import TrimLog
from proxy.http import Clock, Request
from proxy.offload import offload_if
from proxy.planning import updates
from proxy.planning.context import RequestContext
from proxy.prompt.clients import Caller, identify_purpose
from proxy.prompt.efforts import EFFORT_BETA, EFFORT_BETAS
from proxy.prompt.prompt import Prompt
from proxy.prompt.reader import LongReadError, PromptReader
from proxy.prompt.spans import UnreadableError
from proxy.prompt.trims import Trimmed
from proxy.prompt.variant import Content, Variant
from proxy.prompt.workloads import is_slow_to_identify, named_workload, workload_id
from routing_rules.loader import RuleSet


class ContextBuilder:
    """Reads a request, and looks up all that the planner may need to know about it."""

    def __init__(
        self,
        reader: PromptReader,
        conversations: ConversationStore,
        rewriter: Rewriter,
        trims: TrimLog,
        efforts: EffortLog,
        studies: StudyStore,
        hooks: CaptureHooks,
        clock: Clock,
    ) -> None:
        self._reader, self._conversations = reader, conversations
        self._rewriter, self._trims, self._efforts = rewriter, trims, efforts
        self._studies, self._hooks, self._clock = studies, hooks, clock

    async def read(self, body: bytes, caller: Caller) -> Prompt | None:
        """None for a body that the gateway does not understand."""
        tenant, lane = caller.tenant, caller.session + caller.agent
        try:
            with suppress(LongReadError):
                return self._reader.read(body, tenant, lane, only_if_quick=True)
            return await asyncio.to_thread(self._reader.read, body, tenant, lane)
        except (UnreadableError, RecursionError):
            return None

    async def build(
        self,
        prompt: Prompt,
        caller: Caller,
        ruleset: RuleSet,
        reservation: Reservation,
        arrived: float,
    ) -> RequestContext:
        """Raises `NotAdmittedError` if a budget or a gate stops the request."""
        if not named_workload(caller) and is_slow_to_identify(prompt):
            await asyncio.to_thread(workload_id, prompt)  # It is remembered.
        conversations = self._conversations
        tenant = await conversations.tenants.get(caller.tenant)
        conversation, answered_by, purpose = await self._recall(prompt, caller)
        context = RequestContext(
            prompt=prompt,
            caller=caller,
            purpose=purpose,
            conversation=conversation,
            answered_by=answered_by,
            tenant=tenant,
            shadow=conversations.shadow,
            prefixes=conversations.prefixes,
            ruleset=ruleset,
            arrived=arrived,
            now=self._clock(),
            choices=await conversations.choices(caller, conversation, prompt),
        )
        if ceiling := await reservation.admit(context):
            context = replace(context, ceiling=ceiling)
        if ruleset.rules.shadow.promote:
            context = replace(context, evidence=await self._studies.evidence(context))
        await conversations.learn_of_shared_prefix(context)
        context = self._hooks.on_request(context)
        updates.note_arrival(context)
        rewrites = await self._rewriter.decide(context)
        trims = await self._trims.read(prompt, context.now)
        requested = context.known(context.requested)
        efforts = await self._efforts.read(prompt, context.conversation, requested, context.now)
        return replace(context, rewrites=rewrites, trims=trims, efforts=efforts)

    async def with_recorded_edits(
        self, request: Request, body: bytes, caller: Caller, ruleset: RuleSet
    ) -> Request:
        """The request with the edits that earlier ones committed to, and nothing new."""
        prompt = await self.read(body, caller)
        if prompt is None:
            return request
        rewrites = await self._rewriter.recorded(prompt, self._clock())
        conversation = (await self._recall(prompt, caller)).conversation
        trimmed = Trimmed(prompt, await self._trims.read(prompt, self._clock()))
        requested = ruleset.catalogue.get(model := ruleset.rules.baseline_model(prompt.model))
        efforts = tuple(await self._efforts.read(prompt, conversation, requested, self._clock()))
        needs_beta = (efforts or conversation.adds_effort_beta) and not caller.betas & EFFORT_BETAS
        variant = Variant(
            Content(prompt, rewrites, trimmed),
            model,
            prompt.client_markers,
            efforts=efforts,
            betas=(EFFORT_BETA,) if needs_beta else (),
        ).accepted_by(requested, conversation.drop_block or trimmed.drop_block)
        headers = with_betas(request.headers.copy(), variant.betas)
        return Request(request.method, request.target, headers, variant.body())

    async def _recall(self, prompt: Prompt, caller: Caller) -> Recalled:
        purpose = await offload_if(prompt.is_large, partial(identify_purpose, caller, prompt))
        return await self._conversations.recall(caller, purpose, prompt)
