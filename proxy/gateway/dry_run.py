"""Under `observe`: what the other presets would have saved, by running their planners dry."""

import dataclasses
import logging
from collections.abc import Sequence
from functools import cache, partial

from lru import LRU
from msgspec.structs import astuple, replace

from proxy.accounting.account import PlannedAccount
from proxy.accounting.keepalive import KeepaliveAccount, KeepaliveTarget
from proxy.accounting.receipt import Receipt
from proxy.gateway.states import conversation_bytes
from proxy.ledger.record import Usage
from proxy.levers import REGISTERED
from proxy.levers.formats import payloads_in, policy_for
from proxy.offload import offload_if
from proxy.planning import updates
from proxy.planning.context import RequestContext, Rewrites
from proxy.planning.forks import branch_of
from proxy.planning.keepalive import keepalive_usd
from proxy.planning.planner import plan
from proxy.planning.state import Conversation, Tenant
from proxy.prompt.efforts import contained_in
from proxy.prompt.render import Rewrite
from proxy.prompt.trims import Trim, trims_bytes
from proxy.sized_cache import SizedCache
from routing_rules.loader import PRESETS, RuleSet, load_rules
from serializers import choose

log = logging.getLogger(__name__)

_INLINE_CHARACTERS = 32 * 1024
_CONVERSATIONS_BYTES = 80 * 2**20
_TRIMS_BYTES = 16 * 2**20


class DryRun:
    """Each preset's own copy of the state. It is not stored, so a restart begins it anew."""

    def __init__(self) -> None:
        self._tenants: LRU[str, Tenant] = LRU(2_000)
        self._conversations: SizedCache[str, Conversation] = SizedCache(
            _CONVERSATIONS_BYTES, conversation_bytes
        )
        self._trims: SizedCache[str, Sequence[Trim]] = SizedCache(_TRIMS_BYTES, trims_bytes)
        self._savings: LRU[bytes, tuple[str, int]] = LRU(100_000)

    async def add_estimates(self, real: PlannedAccount) -> None:
        """Fills in `would_save` on the record of a call that was only observed."""
        observed = real.plan.context
        try:
            rewrites: Rewrites | None = None
            for preset in _presets() if observed.rules.observe else ():
                context = self._under(preset, observed)
                # The presets agree on formats.
                rewrites = rewrites or Rewrites(await self._rewrites(context))
                saved, trims = _saving(replace(context, rewrites=rewrites), real)
                real.record.would_save[preset.name] = saved
                self._trims[context.conversation.id] = trims
                if observed.purpose.role != "fork":  # It has grown, so it is measured again.
                    self._conversations[context.conversation.id] = context.conversation
        except Exception:
            log.exception("call %s is booked without what it would have saved", real.record.id)

    def _under(self, preset: RuleSet, observed: RequestContext) -> RequestContext:
        tenant_id = f"{observed.tenant.id}/{preset.name}"
        conversation_id = f"{observed.conversation.id}/{preset.name}"
        tenant = self._tenants.get(tenant_id) or Tenant(tenant_id)
        conversation = self._conversations.get(conversation_id) or Conversation(conversation_id)
        parent_id = f"{observed.purpose.parent}/{preset.name}"
        if parent := self._conversations.get(parent_id):
            conversation = branch_of(parent, conversation_id)
            self._trims[conversation_id] = self._trims.get(parent_id) or ()
        self._tenants[tenant_id], self._conversations[conversation_id] = tenant, conversation
        if observed.purpose.role == "fork":
            conversation = branch_of(conversation, conversation_id)
        updates.copy_scale(tenant, observed.ruleset.catalogue.ids, observed.scale)
        return replace(
            observed,
            tenant=tenant,
            conversation=conversation,
            answered_by=conversation.model,
            ruleset=dataclasses.replace(preset, catalogue=observed.ruleset.catalogue),
            trims=self._trims.get(conversation_id) or observed.trims,
            efforts=contained_in(observed.prompt, conversation.efforts) or observed.efforts,
            withdrawn=frozenset(),
        )

    async def _rewrites(self, context: RequestContext) -> list[Rewrite]:
        rewrites = list(context.rewrites.all)
        applied = {(rewrite.block, rewrite.span) for rewrite in rewrites}
        for block, payload in payloads_in(context.prompt):
            if payload.key not in self._savings and (policy := policy_for(context, block)):
                text = context.prompt.string_at(block, payload.span)
                is_large = len(text) > _INLINE_CHARACTERS
                if found := await offload_if(is_large, partial(choose, text, policy)):
                    saved = found.tokens_before - found.tokens_after
                    self._savings[payload.key] = (found.format, saved)
            saving = self._savings.get(payload.key)
            if saving and (block, payload.span) not in applied:
                rewrites.append(Rewrite(block, payload.span, b"", *saving))
        return rewrites


@cache
def _presets() -> list[RuleSet]:
    return [load_rules(name) for name in PRESETS if name != "observe"]


def _saving(context: RequestContext, real: PlannedAccount) -> tuple[float, Sequence[Trim]]:
    """Keep-alives are charged in full when planned, and refunded if the conversation returns."""
    saved = _planned_keepalives_usd(context) - _keep_alive_until_now(context)
    updates.note_arrival(context)
    dry = plan(context.at(context.now), REGISTERED)
    removed = (real.plan.variant.content.tokens - dry.variant.content.tokens) * dry.context.scale
    total = (real.receipt.opening or Usage()).prompt - round(removed)
    account, usage = PlannedAccount(dry), _resized(dry.usage, max(total, 0))
    account.receipt = Receipt.of(usage, real.record.usage.output, real.receipt.stop_reason)
    account.on_attempt()
    account.on_response_start(context.now)
    record = account.on_completion("ok", 200, context.now + real.record.duration_seconds)
    saved += record.baseline_usd - record.actual_usd - _planned_keepalives_usd(context)
    return saved, (*context.trims, dry.new_trim) if dry.new_trim else context.trims


def _resized(predicted: Usage, total: int) -> Usage:
    """The predicted split, on a size that follows from the reported one."""
    read = min(predicted.cache_read, total)
    unread = predicted.prompt - predicted.cache_read
    _, _, short, long, _ = (n * (total - read) // max(unread, 1) for n in astuple(predicted))
    return Usage(total - read - short - long, read, short, long)


def _planned_keepalives_usd(context: RequestContext) -> float:
    return sum(
        lease.planned * keepalive_usd(model, lease)
        for model_id, lease in context.conversation.leases.items()
        if (model := context.known(model_id))
    )


def _keep_alive_until_now(context: RequestContext) -> float:
    spent = 0.0
    for model, lease in context.conversation.leases.items():
        target = KeepaliveTarget.of(context, model)
        while (due := target.due) is not None and due <= context.arrived:
            account = KeepaliveAccount(target, context.ruleset, due)
            read = Usage(input=lease.uncached_tokens, cache_read=lease.tokens)
            account.receipt = Receipt.of(read, 0, "max_tokens")
            account.on_attempt()
            spent += account.on_completion("ok", 200, due).actual_usd
    return spent
