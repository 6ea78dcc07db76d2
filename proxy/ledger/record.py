"""What is kept of one upstream call. It holds no prompt text and no credential."""

from typing import Literal

from msgspec import Struct

from proxy.ledger.observation import Observation

LEVERS = ("cache_markers", "cache_lifetime", "formats", "trimming", "routing")
"""Those that every report lists, even at $0. Any other appears once it has saved or lost."""

SHADOW = "shadow"
"""The name under which `savings` has the cost of a shadow call."""

Role = Literal["main", "subagent", "fork", "side_call", "compaction", "safety_check"]
MissCause = Literal[
    "expired",
    "model_changed",
    "tools_changed",
    "system_changed",
    "history_changed",
    "settings_changed",
    "out_of_lookback",
    "unexplained",
]
CooldownCause = Literal["refusal", "loss", "upstream"]
"""Upstream refused a change; it lost too much; or upstream did not work as documented."""
Outcome = Literal["ok", "incomplete", "error", "retried"]
"""`incomplete`: cut short or abandoned, so more may have been billed than is booked.
`retried`: refused, and the gateway sent the request again; the client never saw this call."""


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens by price class. The four prompt classes do not overlap."""

    input: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @property
    def cache_write(self) -> int:
        return self.cache_write_5m + self.cache_write_1h

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write_5m + self.cache_write_1h


class Charge(Struct, frozen=True, omit_defaults=True):
    """The billed tokens of one step of a call."""

    usage: Usage
    model: str = ""
    """Empty for the model that the request went to."""


class Bill(Struct, frozen=True, omit_defaults=True):
    """All that a call's cost depends on, but for the prices."""

    charges: tuple[Charge, ...]
    opening: Usage | None = None
    """The prompt as it was sent, before any server-side tool made it grow."""
    is_fast: bool = False
    is_batch: bool = False
    geo: str = ""
    searches: int = 0
    without: dict[str, Usage] = {}
    """By lever, in order: the opening without it or later ones."""


class Option(Struct, frozen=True, omit_defaults=True):
    """One choice that the planner weighed."""

    name: str
    usd: float | None = None
    """Its expected cost, or None if it was ruled out."""
    terms: dict[str, float] = {}
    """The parts of `usd`, by name."""
    note: str = ""


class Decision(Struct, frozen=True, omit_defaults=True):
    topic: str
    """A lever's name, or `class`, `keepalive`, `loss_limit` or `recovery`."""
    choice: str
    reason: str
    options: tuple[Option, ...] = ()


class CacheMiss(Struct, frozen=True):
    cause: MissCause
    where: str
    """Such as `system[2]` or `messages[14]`; for an expiry, how long the pause was."""
    tokens: int
    usd: float
    """What those tokens cost beyond reading them."""


class TrimEvent(Struct, frozen=True):
    strategy: Literal["reference", "restore", "cold_cache", "payback", "budget"]
    """A repeat became a reference, or came back in full; or why old results were cleared."""
    results: int
    tokens: int
    """Removed from the prompt, thinking included; negative for a restore."""
    usd: float
    """What it cost on this call, against not trimming. Later calls' savings are on those calls."""


class Correction(Struct, frozen=True):
    """The routing of an answer that the person went on to doubt or reject."""

    task_class: str
    rule: str
    tier: str


class Approval(Struct, frozen=True, omit_defaults=True):
    """Somebody's permission for a conversation to go on past a gate."""

    id: str
    gate: str
    reason: str
    """Why the gate paused it."""
    by: str
    at: float
    note: str = ""


class CallRecord(Struct, kw_only=True, omit_defaults=True):
    id: str
    at: float
    """When the call started, in seconds since the epoch."""
    kind: Literal["request", "keepalive", "shadow"] = "request"
    outcome: Outcome = "ok"
    status: int = 200
    """Upstream's status, or 0 if it never answered."""

    tenant: str
    """A salted hash of the credential and workspace, or for a login of its workspace alone."""
    conversation: str
    client: str = "other"
    """One of `proxy.prompt.clients.CLIENTS`."""
    project: str = ""
    """The issued key's project, or else the client's own tag: any text."""
    stand_in: str = ""
    """Without a project: the name that the context figures give the conversation's folder."""
    key: str = ""
    """The name of the issued key, if one was used."""
    team: str = ""
    workload: str = ""
    """An ID, or the client's own name for it: any text. Empty if the request could not be read."""
    approvals: tuple[Approval, ...] = ()
    """Those that this call was the first to go ahead on."""
    role: Role = "main"
    subscription: bool = False
    """Drawn from a plan's limits, so the dollars are notional and reported apart."""
    arm: Literal["", "holdout", "treated"] = ""
    """Set while the rules hold a share of conversations out, for comparison."""
    session: str = ""
    """With `arm`: a salted hash that all the calls assigned together share."""
    tool_search_off: bool = False
    """Claude Code sent all its MCP tools up front, which a custom base URL causes."""

    rules_revision: str = ""
    task_class: str = ""
    rule: str = ""
    requested_model: str = ""
    """As the client wrote it: any text."""
    model: str = ""
    tier: str = ""
    """`model`'s tier, or empty if it has none."""
    escalation: Literal[
        "", "failing_tools", "blind_retry", "user_complaint", "overloaded", "refused"
    ] = ""
    correction: Correction | None = None
    """Set on the call that carries the person's correction."""
    effort: str = ""
    """The level that the gateway lowered this call's effort to, if it did."""
    withdrawn: tuple[str, ...] = ()
    """Levers blamed for a refusal, because this call succeeded without them."""
    limited: tuple[str, ...] = ()
    """Levers that the loss limit held back on this call."""
    upstream_fault: str = ""
    """How upstream's cache did not work as documented, if that has started a cooldown."""
    dropped_thinking: bool = False
    """Sent with `drop_block`, after upstream found thinking bound to a different conversation."""
    decisions: tuple[Decision, ...] = ()

    usage: Usage = Usage()
    predicted_cache_read: int | None = None
    miss: CacheMiss | None = None
    tokens_saved: dict[str, int] = {}
    """Prompt tokens that re-encoding kept out of this call, by format (`json`, `toon`)."""
    trims: tuple[TrimEvent, ...] = ()
    """Those first made on this call."""
    tokens_trimmed: int = 0
    """Prompt tokens that all trims so far kept out of this call."""
    reread_usd: float = 0.0
    """What fetching cleared results again cost this call. It is already taken off `savings`."""
    context: Observation | None = None

    priced: bool = True
    """False for a model without a price. All dollars are then zero."""
    priced_as: str = ""
    """Set if the dollars are an estimate: the model whose prices stood in for a new one's."""
    bill: Bill | None = None
    """Kept for as long as the call is unpriced or estimated, so that it can be repriced."""
    actual_usd: float = 0.0
    unreported_usd: float = 0.0
    """A high estimate of what upstream may have billed and not reported. It is in no total."""
    baseline_usd: float = 0.0
    savings: dict[str, float] = {}
    """By lever: signed, and summing to `baseline_usd - actual_usd`."""
    keepalive_return_usd: float = 0.0
    """The rewrite that earlier keep-alives spared this call. It is part of `savings`."""
    effort_estimate_usd: float = 0.0
    """What the lower effort is estimated to have saved. It is in no other figure."""
    would_save: dict[str, float] = {}
    """Under `observe`: what each other preset would have saved, by name."""

    added_seconds: float = 0.0
    """From the request's arrival until it was sent upstream."""
    duration_seconds: float = 0.0
