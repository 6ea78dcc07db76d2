"""The rules, once a file has been laid over its parents. The defaults are the balanced preset."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from routing_rules.budgets import Budget, Gate, RateLimit
from routing_rules.exact_tools import returns_exact_text
from routing_rules.fields import (
    NOT_EMPTY,
    Count,
    Dollars,
    Globs,
    PositiveCount,
    Probability,
    Section,
    Text,
    doc,
)
from routing_rules.models import ModelEntry
from routing_rules.patterns import Pattern
from routing_rules.providers import Provider
from routing_rules.vocabulary import AUTO, TIERS, Effort, TaskClass, Tier

Format = Literal["auto", "json", "toon", "keep"]
_Candidate = Literal[
    "haiku", "haiku:low", "haiku:medium", "sonnet", "sonnet:low", "sonnet:medium", "sonnet:high",
    "opus", "opus:low", "opus:medium", "opus:high", "requested:low", "requested:medium",
    "requested:high",
]  # fmt: skip
_Expression = Annotated[str, Meta(min_length=1, max_length=4096)]
_Prose = Annotated[str, Meta(min_length=1, max_length=100_000)]
_LONGEST_CACHED_NAME = 256
CALLER_CONDITIONS = ("client", "key", "team", "project", "workload")
_T = TypeVar("_T")

_Schema = dict[str, Any]


class _GlobTable(Generic[_T]):
    """Looks a name up among globs, where the first match wins."""

    def __init__(self, table: Mapping[str, _T]) -> None:
        self._rows = [(Pattern.from_globs([glob]), value) for glob, value in table.items()]

    def get(self, name: str) -> _T | None:
        return next((value for glob, value in self._rows if glob.matches(name)), None)


class Confidence(Section, frozen=True):
    """How sure the classifier must be."""

    haiku: Annotated[Probability, doc("Go to Haiku only at this probability or more.")]
    opus: Annotated[Probability, doc("Stay on Opus from this probability.")]


class Escalation(Section, frozen=True):
    """The signs of trouble that send a conversation up a tier."""

    failed_rounds: Annotated[PositiveCount, doc("Rounds of tool calls in a row that failed.")]
    blind_retries: Annotated[PositiveCount, doc("Repeats of a call that had just failed.")]


class Routing(Section, frozen=True):
    """How the model is chosen."""

    enabled: Annotated[bool, doc("Whether a request may go to another model than it asks for.")]
    auto_baseline: Annotated[
        Text, doc("The tier or model ID that `auto` is compared with, and gets with routing off.")
    ]
    reply_model: Annotated[Literal["requested", "actual"], doc("The model that replies name.")]
    confidence: Confidence
    weigh_cache: Annotated[
        bool, doc("Count the cache that a switch loses. If false, go straight to the class's tier.")
    ]
    escalate_after: Escalation
    classifier: Annotated[
        Annotated[str, Meta(min_length=1, max_length=1024)] | None,
        doc("Your own trained weights: a path from this file's folder."),
    ] = None
    compaction: Annotated[
        Literal["warm", "requested"],
        doc("The model for compaction: the cheapest warm one from Sonnet up, or as requested."),
    ] = "warm"
    overrides: Annotated[
        bool, doc("Let the person choose the tier by typing `+opus`, or words to that effect.")
    ] = True
    lower_effort: Annotated[
        bool, doc("Use low effort for an easy turn that only a warm cache keeps from Haiku.")
    ] = True


class When(Section, frozen=True):
    """Conditions that must all hold. In a list, any item may match."""

    task_class: Annotated[tuple[TaskClass, ...], NOT_EMPTY, doc("The class of the task.")] = field(
        default=(), name="class"
    )
    prompt: Annotated[
        tuple[_Expression, ...], NOT_EMPTY, doc("An RE2 expression to find in what was typed.")
    ] = ()
    system: Annotated[
        tuple[_Expression, ...], NOT_EMPTY, doc("An RE2 expression to find in the system prompt.")
    ] = ()
    header: Annotated[
        dict[Text, Globs], NOT_EMPTY, doc("Request header names, each with a glob for its value.")
    ] = field(default_factory=dict)
    model: Annotated[Globs, doc("The tier of the requested model, or a glob for its name.")] = ()
    effort: Annotated[
        tuple[Effort, ...], NOT_EMPTY, doc("The client's effort, or else the model's default.")
    ] = ()
    tools: Annotated[Globs, doc("A glob for the name of any tool that the request offers.")] = ()
    min_tokens: Annotated[Count, doc("The prompt has at least this many tokens.")] = 0
    max_tokens: Annotated[Count, doc("The prompt has at most this many tokens; 0 is no limit.")] = 0
    client: Annotated[Globs, doc("A glob for the client, such as claude-code.")] = ()
    key: Annotated[Globs, doc("A glob for the name of the issued key.")] = ()
    team: Annotated[Globs, doc("A glob for the issued key's team.")] = ()
    project: Annotated[Globs, doc("A glob for the project.")] = ()
    workload: Annotated[Globs, doc("A glob for the workload's ID, or the name in its header.")] = ()

    def __post_init__(self) -> None:
        # Compiled now, so that no request waits for it.
        _ = self.prompt_patterns, self.header_patterns, self.model_pattern, self.tool_pattern
        _ = self.system_patterns, self.caller_patterns

    @property
    def varies_by_turn(self) -> bool:
        """Whether it is likely to hold for some of a conversation's turns and not for others."""
        return bool(self.task_class or self.prompt or self.min_tokens or self.max_tokens)

    @cached_property
    def prompt_patterns(self) -> tuple[Pattern, ...]:
        return tuple(map(Pattern, self.prompt))

    @cached_property
    def system_patterns(self) -> tuple[Pattern, ...]:
        return tuple(map(Pattern, self.system))

    @cached_property
    def caller_patterns(self) -> dict[str, Pattern]:
        given = {name: getattr(self, name) for name in CALLER_CONDITIONS}
        return {name: Pattern.from_globs(globs) for name, globs in given.items() if globs}

    @cached_property
    def model_tiers(self) -> frozenset[str]:
        """The tiers that `model` names."""
        return frozenset(name.lower() for name in self.model).intersection(TIERS)

    @cached_property
    def header_patterns(self) -> dict[str, Pattern]:
        return {name.lower(): Pattern.from_globs(globs) for name, globs in self.header.items()}

    @cached_property
    def model_pattern(self) -> Pattern | None:
        return Pattern.from_globs(self.model) if self.model else None

    @cached_property
    def tool_pattern(self) -> Pattern | None:
        return Pattern.from_globs(self.tools) if self.tools else None


class Rule(Section, frozen=True):
    """Sets `tier` or `min_tier`, or `effort`, or a tier and `effort`, for what it matches."""

    name: Annotated[
        str, Meta(min_length=1, max_length=64), doc("Shown in response headers and reports.")
    ]
    when: When = field(default_factory=When)
    tier: Annotated[
        Literal[Tier, "requested"] | None, doc("Exactly this tier, or the requested model.")
    ] = None
    min_tier: Annotated[Tier | None, doc("A floor under the gateway's own choice.")] = None
    effort: Annotated[
        Literal["low", "medium", "high"] | None,
        doc("Lower the turn's effort to this level, even with routing off. It is never raised."),
    ] = None


class Example(Section, frozen=True):
    """A request, and the tier that it should get on a cold cache. `rules check` runs it."""

    prompt: Annotated[_Prose, doc("What the person types.")]
    tier: Annotated[Literal[Tier, "requested"], doc("The tier that it should get.")]
    rule: Annotated[Text | None, doc("The rule that should decide, or `class:NAME`.")] = None
    system: Annotated[_Prose, doc("The system prompt.")] = ""
    tools: Annotated[tuple[Text, ...], doc("The names of the tools that are offered.")] = ()
    previous_prompt: Annotated[_Prose, doc("What the person typed before.")] = ""
    model: Annotated[Text, doc("The requested model or tier; opus unless given.")] = "opus"
    effort: Annotated[Effort | None, doc("The client's effort level.")] = None
    headers: Annotated[dict[Text, Text], doc("Request headers.")] = field(default_factory=dict)
    client: Annotated[Text, doc("The client, such as claude-code.")] = "other"
    key: Annotated[Text, doc("The name of the issued key.")] = ""
    team: Annotated[Text, doc("The issued key's team.")] = ""
    project: Annotated[Text, doc("The project.")] = ""
    workload: Annotated[Text, doc("The workload's ID or name.")] = ""


class Keepalive(Section, frozen=True):
    """Reads that keep a cache entry alive through a pause."""

    enabled: Annotated[bool, doc("Whether the gateway makes such calls.")]
    policy: Annotated[
        Literal["auto", "fixed"], doc("auto: while it is likely to pay. fixed: `max_count` times.")
    ]
    max_count: Annotated[Count, doc("The most calls for one pause and model.")]
    max_usd: Annotated[Dollars, doc("The most dollars for one pause and model.")]
    max_memory_mb: Annotated[Count, doc("Memory for the requests that are held for this.")]


class Cache(Section, frozen=True):
    """Prompt caching."""

    markers: Annotated[bool, doc("Add cache markers where the client sets too few.")]
    ttl: Annotated[
        Literal["auto", "client", "1h"],
        doc("auto: an hour where it pays. client: never raise a TTL. 1h: always an hour."),
    ]
    keepalive: Keepalive
    share_wait_seconds: Annotated[
        float,
        Meta(ge=0, le=60),
        doc("How long a request may wait for a parallel one to cache a shared prefix; 0 is off."),
    ]


class Formats(Section, frozen=True):
    """Shorter encodings for JSON tool results."""

    enabled: Annotated[bool, doc("Whether tool results are re-encoded.")]
    toon_min_rows: Annotated[PositiveCount, doc("The fewest rows for which TOON is tried.")]
    toon_min_saving: Annotated[
        Probability, doc("The share of compact JSON's tokens that TOON must save.")
    ]
    user_text: Annotated[bool, doc("Also rewrite a user text block that is wholly JSON.")]
    tools: Annotated[
        dict[Text, Format], doc("Tool name globs, each with a format. The first match wins.")
    ] = field(default_factory=dict)

    def format_for(self, tool_name: str) -> Format:
        """A tool's format: as configured, or `keep` for file, shell and edit tools, or `auto`."""
        if len(tool_name) > _LONGEST_CACHED_NAME:
            return "keep"  # longer than the API allows
        return self._choose(tool_name)

    @cached_property
    def _choose(self) -> Callable[[str], Format]:
        table = _GlobTable(self.tools)

        @lru_cache(maxsize=4096)
        def choose(tool_name: str) -> Format:
            return table.get(tool_name) or ("keep" if returns_exact_text(tool_name) else "auto")

        return choose


class Trim(Section, frozen=True):
    """Keeping repeated and stale tool results out of the prompt. The model no longer sees them."""

    enabled: Annotated[bool, doc("Whether new trims are made.")]
    repeats: Annotated[bool, doc("Replace a result that is already in context by a reference.")]
    min_tokens: Annotated[PositiveCount, doc("Smaller results and inputs are left alone.")]
    budget_tokens: Annotated[
        Count,
        doc("From 75% of this size, clear large batches at any cost; 0 is the model's window."),
    ]
    keep_messages: Annotated[
        int, Meta(ge=4, le=10**9), doc("The latest messages, which always stay.")
    ]
    keep_hot_files: Annotated[
        Count, doc("Keep the last read of a file in use, if read or edited this often; 0 is off.")
    ]
    keep_tools: Annotated[tuple[Text, ...], doc("Globs for tools whose calls and results stay.")]
    # False in the rules of a bundle that is older than this key.
    inputs: Annotated[bool, doc("Clear the inputs of old calls too, such as written files.")] = (
        False
    )
    when: Annotated[When, doc("Trim only the requests that match, as in a rule.")] = field(
        default_factory=When
    )

    def keeps(self, tool_name: str) -> bool:
        return bool(self.keep_tools) and self._kept.matches(tool_name)

    @cached_property
    def _kept(self) -> Pattern:
        return Pattern.from_globs(self.keep_tools)


class Shadow(Section, frozen=True):
    """Repeating a share of requests on cheaper candidates, to find those that do as well."""

    share: Annotated[Probability, doc("The share of requests that are repeated; 0 is off.")] = 0.0
    max_usd_a_day: Annotated[Dollars, doc("The most that shadow calls cost in a UTC day.")] = 5.0
    margin: Annotated[
        float,
        Meta(ge=0.001, le=0.5),
        doc("How much worse a candidate may be: 0.05 is 5 answers in 100."),
    ] = 0.05
    candidates: Annotated[
        tuple[_Candidate, ...], doc("If empty: each lower tier, and `requested:low`.")
    ] = ()
    judge: Annotated[
        Literal[Tier, "requested", "none"], doc("The model that compares two answers in prose.")
    ] = "requested"
    promote: Annotated[
        bool, doc("Send a workload to the cheapest candidate that passes, and to none that fails.")
    ] = False
    recheck: Annotated[
        Probability, doc("The part of `share` that goes on checking a candidate that has passed.")
    ] = 0.2
    when: Annotated[When, doc("Repeat only the requests that match, as in a rule.")] = field(
        default_factory=When
    )


class Logins(Section, frozen=True):
    """Callers with an OAuth token, which a subscription and a federated API client both have."""

    billing: Annotated[
        Literal["auto", "api", "subscription"],
        doc("auto: billed, unless upstream's replies show a subscription."),
    ] = "auto"
    tenant: Annotated[
        Literal["auto", "token", "workspace", "single"],
        doc("Which tokens are one tenant. auto: a workspace's on loopback, and else each alone."),
    ] = "auto"


class Rules(Section, frozen=True, kw_only=True):
    """Rules for the tokenthrift gateway. Whatever is left out comes from `extends`."""

    version: Annotated[Literal[1], doc("The version of this format.")]
    extends: Annotated[
        Annotated[str, Meta(min_length=1, max_length=1024)] | None,
        doc("A preset, or a path from this file's folder. The default is balanced."),
    ] = None
    observe: Annotated[bool, doc("Make no new change, and only meter the traffic.")]
    tiers: Annotated[dict[Tier, Text], doc("The model ID of each tier.")]
    classes: Annotated[dict[TaskClass, Tier], doc("The tier of each class of task.")]
    aliases: Annotated[
        dict[Text, Tier], doc("Globs for other providers' model names, each with a tier.")
    ] = field(default_factory=dict)
    routing: Routing
    rules: Annotated[
        tuple[Rule, ...], doc("The first match wins. These come before those of `extends`.")
    ] = ()
    cache: Cache
    rewrites: Annotated[bool, doc("If false, no prompt text is newly re-encoded or trimmed.")]
    formats: Formats
    trim: Trim
    holdout: Annotated[
        Probability, doc("The share of conversations that go through unchanged, for comparison.")
    ]
    models: Annotated[
        dict[Text, ModelEntry], doc("Changes and additions to the model catalogue, by model ID.")
    ] = field(default_factory=dict)
    providers: Annotated[
        dict[Text, Provider], doc("Places other than `--upstream` that serve models, by name.")
    ] = field(default_factory=dict)
    upstreams: Annotated[
        dict[Text, Annotated[tuple[Text, ...], NOT_EMPTY]],
        doc("Model globs, each with the providers to try in order. The first match wins."),
    ] = field(default_factory=dict)
    budgets: Annotated[dict[Text, Budget], doc("Dollar limits, by name.")] = field(
        default_factory=dict
    )
    rate_limits: Annotated[dict[Text, RateLimit], doc("Request-rate limits, by name.")] = field(
        default_factory=dict
    )
    gates: Annotated[dict[Text, Gate], doc("What pauses a conversation, by name.")] = field(
        default_factory=dict
    )
    shadow: Shadow = field(default_factory=Shadow)
    logins: Logins = field(default_factory=Logins)
    examples: Annotated[
        tuple[Example, ...], doc("Requests with their expected tiers. They are not inherited.")
    ] = ()

    def alias_for(self, name: str) -> Tier | None:
        """The tier that a foreign model name stands for."""
        return self._aliases.get(name)

    def baseline_model(self, name: str) -> str:
        """What a request gets when nothing is routed, and is compared with when it is."""
        is_auto = name.lower() == AUTO
        name = self.routing.auto_baseline if is_auto else self.alias_for(name) or name
        return next((model for tier, model in self.tiers.items() if tier == name), name)

    @cached_property
    def _aliases(self) -> _GlobTable[Tier]:
        return _GlobTable(self.aliases)


def json_schema() -> _Schema:
    """The schema of a file, which unlike the finished rules may leave anything out."""
    definitions = msgspec.json.schema(Rules)["$defs"]
    for name, definition in definitions.items():
        definition.pop("required", None)
        definition["properties"] = {
            key: _as_written(value) for key, value in definition["properties"].items()
        }
        if name not in ("Rules", "Rule", "When", "Example"):
            definition["type"] = ["object", "null"]  # all of its lines may be commented out
    definitions["Rule"]["anyOf"] = [_giving("tier"), _giving("min_tier"), _giving("effort")]
    definitions["Rule"]["not"] = _giving("tier", "min_tier")
    definitions["Example"]["required"] = ["prompt", "tier"]
    root = definitions.pop("Rules")
    for key in ("rules", "examples"):
        root["properties"][key]["anyOf"].append({"type": "null"})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "tokenthrift rules, version 1",
        "$defs": definitions,
    }


def _giving(*keys: str) -> _Schema:
    return {"required": list(keys), "properties": {key: {"type": "string"} for key in keys}}


def _as_written(schema: _Schema) -> _Schema:
    # What a key defaults to depends on the file's parent.
    schema = {key: value for key, value in schema.items() if key != "default"}
    if schema.get("type") == "array":
        about = {"description": schema.pop("description")} if "description" in schema else {}
        return {**about, "anyOf": [schema["items"], schema]}
    if schema.get("type") == "object":
        schema["additionalProperties"] = _as_written(schema["additionalProperties"])
        if "minProperties" not in schema:
            schema["type"] = ["object", "null"]
        # Editors offer keys that are listed as properties, but not those in `propertyNames`.
        if keys := schema.get("propertyNames", {}).get("enum"):
            schema["properties"] = dict.fromkeys(keys, schema["additionalProperties"])
    return schema
