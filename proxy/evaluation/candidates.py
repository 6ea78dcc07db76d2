"""The cheaper ways to serve a request, and the request as each of them would get it."""

from typing import Literal, NamedTuple

import msgspec

from proxy.planning.candidates import SIZE_MARGIN, why_unfit
from proxy.prompt.efforts import (
    EFFORT_BETA,
    EFFORT_BETAS,
    EffortChange,
    anchor_at,
    client_level,
    has_new_input,
    is_lower,
    takes_effort_messages,
)
from proxy.prompt.needs import needs_of
from proxy.prompt.variant import Edit, Variant
from routing_rules.catalogue import Catalogue, Model
from routing_rules.schema import Rules
from routing_rules.vocabulary import TIERS, Tier

LowerEffort = Literal["low", "medium", "high"]


class Candidate(NamedTuple):
    """A tier and an effort, as a rule would set them. With no effort, the client's stays."""

    tier: Tier | Literal["requested"]
    effort: LowerEffort | None = None

    @property
    def name(self) -> str:
        return f"{self.tier}:{self.effort}" if self.effort else self.tier

    @classmethod
    def named(cls, name: str) -> "Candidate":
        """The reverse of `name`. Raises `ValueError`."""
        try:
            candidate = msgspec.convert(name.strip().lower().split(":", 1), cls)
        except msgspec.ValidationError:
            raise ValueError(
                f"{name!r} is not a candidate. Give haiku, sonnet, opus or requested, and"
                " optionally an effort of low, medium or high, as in sonnet:low"
            ) from None
        if candidate == cls("requested"):
            raise ValueError("`requested` is a candidate only with an effort, as in requested:low")
        return candidate

    def model(self, requested: Model, rules: Rules, catalogue: Catalogue) -> Model | None:
        return requested if self.tier == "requested" else catalogue.get(rules.tiers[self.tier])


class Unfit(Exception):
    """A candidate would not get this request in service. The reason never quotes the request."""


def candidates_for(requested: Model) -> list[Candidate]:
    """Each tier below the requested model, weakest first, and that model at low effort."""
    lower = [Candidate(tier) for tier in TIERS[: requested.rank or 0]]
    takes_low = requested.per_message_effort and "low" in requested.efforts
    return [*lower, Candidate("requested", "low")] if takes_low else lower


def request_for(
    candidate: Candidate,
    model: Model,
    request: Variant,
    requested: Model,
    betas: frozenset[str],
    prompt_tokens: int,
) -> Variant:
    """The request for a candidate whose model is `model`. Raises `Unfit`.

    Send its `body()`, with its `betas` added to the client's `betas`. `prompt_tokens` is the size
    of the prompt as the provider counts it.
    """
    prompt = request.content.prompt
    if model.id != requested.id:
        if model.rank is None or requested.rank is None or model.rank >= requested.rank:
            raise Unfit("it is not below the requested model")
        needs = needs_of(prompt, betas, round(prompt_tokens * SIZE_MARGIN))
        if reason := why_unfit(model, requested, needs):
            raise Unfit(reason)
        request = Edit(model=model.id).apply(request).accepted_by(model, drop_block=False)
    elif candidate.effort is None:
        raise Unfit("it is the requested model")
    if candidate.effort is None:
        return request
    if not takes_effort_messages(prompt, model) or candidate.effort not in model.efforts:
        raise Unfit("the gateway cannot lower its effort")
    if not is_lower(candidate.effort, client_level(prompt) or model.default_effort):
        raise Unfit("the request's effort is no higher")
    return _at_effort(request, candidate.effort, betas)


def _at_effort(request: Variant, level: LowerEffort, betas: frozenset[str]) -> Variant:
    """A message keeps the cached history, but takes effect only after new input."""
    prompt = request.content.prompt
    has_messages = request.efforts or any(each.sets_effort for each in prompt.unusual_messages)
    if has_new_input(prompt, prompt.answers) and (has_messages or not prompt.is_opening):
        earlier = [change for change in request.efforts if change.answers < prompt.answers]
        change = EffortChange(prompt.answers, anchor_at(prompt, prompt.answers), level)
        added = () if EFFORT_BETAS & {*betas, *request.betas} else (EFFORT_BETA,)
        return request._replace(efforts=(*earlier, change), betas=request.betas + added)
    if has_messages:
        raise Unfit("its effort cannot be changed inside this tool loop")
    config = prompt.setting("output_config")
    config = (config if isinstance(config, dict) else {}) | {"effort": level}
    return Edit(parameters=(("output_config", msgspec.json.encode(config)),)).apply(request)
