"""What is remembered between requests, of which `updates` is the one writer.

All of it is stored, by field name, and none of it is prompt text. A field that has been renamed
gives its stored `name`.
"""

from typing import Literal

from msgspec import Struct, field

from proxy.planning.circuit_breaker import CircuitBreaker
from proxy.planning.context_history import ContextHistory
from proxy.planning.loss_limit import Bet, LossLimit, TrafficKind
from proxy.planning.traffic_stats import GAP_EDGES, Mean, TrafficStats, Wait, prior
from proxy.prompt.efforts import EffortChange
from proxy.prompt.prompt import Prompt
from routing_rules.classifier.overrides import Choice
from routing_rules.vocabulary import Effort, TaskClass

DEFAULT_SCALE = 1.5
"""Billed tokens per o200k token, until reported usage says otherwise."""

View = Literal["client", "marked", "kept", "actual"]
"""The provider's cache as it would be: with the client alone; with our markers too; with our
lifetimes too; and as it is, with routing."""


class Entry(Struct, array_like=True, gc=False):
    """One cached prefix."""

    key: bytes
    block: int
    tokens: int
    ttl: int
    expires: float
    readable_at: float


class Lease(Struct):
    """A conversation's cached prefix on one model, and the plan for keeping it alive."""

    tokens: int
    uncached_tokens: int
    ttl: int
    used_at: float
    renewed_at: float
    planned: int = 0
    """Keep-alives still to send, unless the conversation moves on."""
    sent: int = 0
    spent_usd: float = 0.0
    is_clients_hour: bool = False
    """The client asked for the hour itself."""
    is_ended: bool = False
    """The next request has been sent. The lease is kept only to say what its keep-alives spared."""


class PromptSummary(Struct):
    """Hashes and sizes of a prompt, enough to say where the next one differs."""

    end_block: int
    end_key: bytes
    fingerprints: bytes
    system_digests: bytes
    settings: tuple[int, int]
    betas: tuple[str, ...]
    answers: int
    estimated_tokens: int
    billed_tokens: int
    requested: str = ""
    marks_end: bool = False
    """The client had a cache marker on or after the last thing that the user role said."""

    def is_prefix_of(self, prompt: Prompt) -> bool:
        end = self.end_block
        return end < len(prompt.blocks) and prompt.prefix_key(end) == self.end_key


class Task(Struct):
    """The user turn in progress."""

    task_class: TaskClass | None = None
    rule: str = ""
    floor: int = 0
    rules_revision: str = ""
    started: int = 0
    """How many answers came before it. "Go on" continues a task, and starts none."""
    choice: Choice | None = None
    """The person chose the tier."""
    effort: Effort | None = None
    """Set by the rule."""
    is_planning: bool = False


class Choices(Struct):
    """The tiers that the person has chosen."""

    for_session: Choice | None = None
    for_task: Choice | None = None
    """For its subagents, and for the conversation that goes on with it after a compaction."""
    has_tools: bool = False
    """The person's conversation offers tools, so a request without any is the client's own."""


class TurnStart(Struct, rename={"last_prompt": "outline"}):
    """A conversation as it stood before its latest user turn, in case that turn was a fork."""

    last_prompt: PromptSummary
    task: Task
    model: str
    age: int
    last_at: float
    pause: float
    """How long the person seemed to have taken."""
    opening: str
    """A hash of how the turn's text starts."""


class Thread(Struct):
    """What the provider holds of a server-held thread, and its next request will not show."""

    open_calls: dict[str, str] = {}
    """By ID, the tool of each call in the last reply."""
    tokens_saved: dict[str, int] = {}
    """By format: the billed tokens that re-encoding has kept out of it."""
    answers: int = 0


class Conversation(Struct):
    """One line of requests, each of which extends the one before."""

    id: str
    lane: str = ""
    """Shared by the conversations of one client session and agent."""
    requests: int = 0
    age: int = 0
    """Requests since the prefix last changed, which is how long its cache has been of use."""
    is_unstable: bool = False
    """The prefix has changed on two requests running."""
    attended: bool = False
    arm: Literal["", "holdout", "treated"] = ""
    messages_key: bytes = field(default=b"", name="tip")
    """The key of its last request's messages."""
    last_at: float = 0.0
    waiting: Wait | None = None
    gaps: dict[Wait, list[float]] = field(
        default_factory=lambda: {"tool": [0.0] * len(GAP_EDGES), "turn": [0.0] * len(GAP_EDGES)}
    )
    last_prompt: PromptSummary | None = field(default=None, name="outline")
    reuse_guess: bytes = field(default=b"", name="bet")
    """The kind of request whose end we guessed would be read again, until the next one tells."""
    model: str = ""
    task: Task = field(default_factory=Task)
    ever_routed: bool = False
    ever_marked: bool = False
    client_ever_marked: bool = False
    drop_block: bool = False
    trim_scale: float = 0.0
    """Billed tokens per estimated one, fixed at the first trim so that the baseline is steady."""
    thinking: dict[int, tuple[str, int]] = {}
    """By section: the model that produced an answer's thinking, and its tokens where reported."""
    cache_entries: dict[View, dict[str, list[Entry]]] = field(default={}, name="footprints")
    """By model, the entries that its last request used. The shadow cache indexes these objects."""
    leases: dict[str, Lease] = {}
    saves: int = 0
    """With `requests`, it tells which of two processes' copies is the later."""
    history: ContextHistory = field(default_factory=ContextHistory, name="trail")
    turn_start: TurnStart | None = None
    fork_openings: dict[str, int] = {}
    """By the hash of a turn's first words: how often, in a row, such a turn proved to be a fork."""
    choices: Choices = field(default_factory=Choices)
    """Used only if the client names no session."""
    efforts: list[EffortChange] = []
    adds_effort_beta: bool = False
    workload: str = ""
    kind: TrafficKind | None = None
    """Fixed at its first request, so that a bet and its return are counted together."""
    shared_tokens: int | None = None
    """The start of its prompt that other conversations had cached before it began."""
    is_presumed_warm: bool = False
    """Its entries have expired by our clock, which upstream has lately shown to be wrong."""
    way_back: Bet | None = None
    """Open while it is on another model than the requested one."""
    thread: Thread | None = None

    @property
    def tools(self) -> bytes:
        """The fingerprint of its last request's tools."""
        return self.last_prompt.fingerprints[:4] if self.last_prompt else b""

    def entries_on(self, model: str, view: View = "actual") -> list[Entry]:
        return self.cache_entries.get(view, {}).get(model, [])


class Tenant(Struct):
    """What has been learned of one credential's traffic."""

    id: str
    attended: TrafficStats = field(default_factory=lambda: prior(attended=True))
    unattended: TrafficStats = field(default_factory=lambda: prior(attended=False))
    scales: dict[str, float] = {}
    """By model: billed tokens per estimated token."""
    ends_reused: Mean = field(default_factory=lambda: Mean(4.0, 4.0))
    breaker: CircuitBreaker = field(default_factory=CircuitBreaker, name="guard")
    clock_doubts: float = 0.0
    """Entries that upstream has read long after their expiry, since one last expired on time."""
    loss_limit: LossLimit = field(default_factory=LossLimit)

    def stats(self, conversation: Conversation) -> TrafficStats:
        return self.attended if conversation.attended else self.unattended
