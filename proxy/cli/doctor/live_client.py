"""The client for `doctor --live`, which makes paid calls within a spending limit."""

import asyncio
import json
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from proxy.accounting.receipt import Receipt
from proxy.exact import Json, loads_or_none
from proxy.http import Clock, Headers, Request, Transport, TransportError
from proxy.ledger.record import Usage
from proxy.planning.prices import usage_usd
from routing_rules.catalogue import Model
from routing_rules.loader import RuleSet
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.vocabulary import TIERS

THINKING_TOKENS = 600
"""The longest reply that any test asks for."""

_CALL_SECONDS = 120
_UNSEEN_TOKENS = 200
"""Room for what the provider adds to a prompt that has no tools."""
_REFUSED = (400, 403, 404)
_ERROR_CHARACTERS = 300


class Inconclusive(Exception):
    """One test has no clear result. The message says why."""


class Halted(Exception):
    """No further test can be made. The message says why."""


@dataclass(frozen=True, slots=True)
class LiveReply:
    message: Json
    usage: Usage
    refusal: str = ""

    def accepted(self) -> "LiveReply":
        if self.refusal:
            raise Inconclusive(f"a request was refused: {self.refusal}")
        return self


class LiveClient:
    def __init__(
        self,
        upstream: Transport,
        credential: tuple[str, str],
        ruleset: RuleSet,
        max_usd: float,
        clock: Clock = time.time,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        """`credential` is a header's name and value."""
        self.clock, self.sleep = clock, sleep
        self.calls = 0
        self.spent_usd = 0.0
        self.unaccounted_usd = 0.0
        """The most that calls can have cost whose usage never arrived."""
        found = (ruleset.catalogue.get(ruleset.rules.tiers[tier]) for tier in TIERS)
        served = {m.id: m for m in found if m and m.provider == DEFAULT_PROVIDER}
        self.models = list(served.values())
        """The tiers' models that this upstream serves, weakest first."""
        self.signed_histories: dict[str, list[Json]] = {}
        """By model, a conversation that holds its thinking. It is the costliest thing to get."""
        self._upstream = upstream
        self._credential = credential
        self._catalogue = ruleset.catalogue
        self._max_usd = max_usd
        self._tokens_per_word: dict[str, float] = {}

    async def ask(
        self,
        model: Model,
        messages: list[Json],
        *,
        max_tokens: int = 1,
        betas: Sequence[str] = (),
        **fields: Any,
    ) -> LiveReply:
        request = {"model": model.id, "max_tokens": max_tokens, "messages": messages, **fields}
        body = json.dumps(request).encode()
        worst = self._worst_case(model, body, max_tokens)
        if self.spent_usd + self.unaccounted_usd + worst > self._max_usd:
            raise Inconclusive("its next call could go over the sum. A higher --max-usd allows it")
        self.calls += 1
        self.unaccounted_usd += worst
        status, message = await self._send(body, betas)
        receipt = Receipt()
        receipt.read_message(message)
        if status == 200 and not receipt.usage.prompt:
            raise Halted("the upstream's reply has no usage, so its cost cannot be followed")
        self.unaccounted_usd -= worst
        if status == 200:
            self.spent_usd += receipt.usd(self._catalogue, model)
            return LiveReply(message, receipt.usage)
        said = f"{status} {self._error_text(message)}".strip()
        if status in (401, 402):
            raise Halted(f"the upstream does not take this key: {said}")
        if status not in _REFUSED:
            raise Inconclusive(f"the upstream failed: {said}")
        return LiveReply(message, Usage(), said)

    def filler(self, model: Model, tokens: float) -> str:
        """Text of about this many tokens that no cache holds. `calibrate` refines the size."""
        words = math.ceil(tokens / self._tokens_per_word.get(model.id, 1.0))
        return secrets.token_hex(6) + " a" * words

    def calibrate(self, model: Model, filler: str, tokens: int) -> None:
        self._tokens_per_word[model.id] = min(max(tokens / len(filler.split()), 0.25), 4.0)

    def _worst_case(self, model: Model, body: bytes, max_tokens: int) -> float:
        """The most that a call can cost: a token per byte, and all the output allowed."""
        # Hidden thinking is not in the body, but it was no longer than the reply that held it.
        hidden = THINKING_TOKENS if b'"signature"' in body or b"redacted_thinking" in body else 0
        tokens = len(body) + hidden + _UNSEEN_TOKENS
        if b'"1h"' in body:
            usage = Usage(cache_write_1h=tokens, output=max_tokens)
        else:
            usage = Usage(cache_write_5m=tokens, output=max_tokens)
        return usage_usd(model, usage) * self._catalogue.geo_multiplier("us")

    async def _send(self, body: bytes, betas: Sequence[str]) -> tuple[int, Json]:
        headers = Headers({"content-type": "application/json", "anthropic-version": "2023-06-01"})
        headers.add(*self._credential)
        if betas:
            headers["anthropic-beta"] = ",".join(betas)
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                response = await self._upstream.send(Request("POST", "/v1/messages", headers, body))
                raw = await response.read()
        except (TransportError, TimeoutError) as error:
            raise Halted(f"a call failed: {self._safe(str(error)) or 'no answer'}") from None
        message = loads_or_none(raw)
        return response.status, message if isinstance(message, dict) else {}

    def _error_text(self, message: Json) -> str:
        error = message.get("error")
        return self._safe(str(error.get("message", "") if isinstance(error, dict) else error or ""))

    def _safe(self, text: str) -> str:
        """An error's text, shortened and without the key, which some upstreams repeat."""
        return text.replace(self._credential[1].split()[-1], "[key]")[:_ERROR_CHARACTERS]


def user(content: str | list[Json]) -> Json:
    return {"role": "user", "content": content}


def assistant(content: str | list[Json]) -> Json:
    return {"role": "assistant", "content": content}


def marked(text: str, ttl: str = "5m") -> list[Json]:
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", "ttl": ttl}}]
