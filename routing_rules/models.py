"""What is known of a model: as people write it down, and as the gateway uses it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from routing_rules.fields import Count, Dollars, PositiveCount, Section, Text, doc
from routing_rules.providers import DEFAULT_PROVIDER
from routing_rules.vocabulary import Effort

ThinkingType = Literal["adaptive", "enabled", "disabled", "between_tools"]
_Factor = Annotated[float, Meta(ge=0.1, le=100)]


class Prices(Struct, frozen=True):
    """Dollars per token."""

    input: float
    output: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float


class PriceList(Section, frozen=True, kw_only=True):
    """Dollars per million tokens."""

    input: Annotated[Dollars, doc("Input that is not cached.")]
    output: Annotated[Dollars, doc("Output, thinking included.")]
    cache_read: Annotated[Dollars, doc("Input read from the cache.")]
    cache_write_5m: Annotated[Dollars | None, doc("1.25 times `input` unless given.")] = None
    cache_write_1h: Annotated[Dollars | None, doc("Twice `input` unless given.")] = None

    def per_token(self) -> Prices:
        write_5m = self.input * 1.25 if self.cache_write_5m is None else self.cache_write_5m
        write_1h = self.input * 2 if self.cache_write_1h is None else self.cache_write_1h
        per_million = (self.input, self.output, self.cache_read, write_5m, write_1h)
        return Prices(*(price / 1e6 for price in per_million))


class LongContextPrices(PriceList, frozen=True, kw_only=True):
    """Dollars per million tokens for the whole of a request with a long prompt."""

    above: Annotated[PositiveCount, doc("The longest prompt, in tokens, at the usual prices.")]


class Capabilities(Section, frozen=True, kw_only=True):
    """Caching aside, the defaults promise nothing: an unconfirmed feature counts as refused."""

    rank: Annotated[
        Literal[0, 1, 2, 3] | None,
        doc("0 Haiku, 1 Sonnet, 2 Opus, 3 Fable. With none it is never routed to or from."),
    ] = None
    window: Annotated[PositiveCount, doc("The context window, in tokens.")] = 200_000
    max_output: Annotated[PositiveCount, doc("The highest `max_tokens`.")] = 64_000
    max_media: Annotated[Count, doc("The most images and PDF pages in a request.")] = 100
    min_cacheable: Annotated[Count, doc("The shortest prefix that is cached, in tokens.")] = 4096
    cache_markers: Annotated[bool, doc("Caches at markers. If false, none are added.")] = True
    one_hour_ttl: Annotated[bool, doc("Accepts a cache TTL of an hour.")] = True
    keepalive: Annotated[bool, doc("A call with `max_tokens: 0` renews its cache.")] = True
    token_scale: Annotated[_Factor, doc("Tokens counted for each one that Haiku 4.5 counts.")] = 1.0
    thinks_by_default: Annotated[bool, doc("Thinks when `thinking` is omitted.")] = False
    thinking_types: Annotated[tuple[ThinkingType, ...], doc("Accepted `thinking` types.")] = ()
    thinking_off_limits_effort: Annotated[
        bool, doc("With thinking off, effort must stay at `high` or below.")
    ] = False
    checks_thinking_prefix: Annotated[
        bool, doc("May refuse a thinking block when what precedes it has changed.")
    ] = False
    keeps_earlier_thinking: Annotated[
        bool, doc("Reads the thinking of earlier user turns. If false, it is dropped unbilled.")
    ] = True
    portable_thinking: Annotated[bool, doc("Every model can read its thinking.")] = False
    reads_thinking: Annotated[
        tuple[Text, ...], doc("Other models whose thinking it reads, portable thinking aside.")
    ] = ()
    efforts: Annotated[tuple[Effort, ...], doc("Accepted effort levels.")] = ()
    default_effort: Annotated[Effort, doc("The level when a request gives none.")] = "high"
    per_message_effort: Annotated[bool, doc("Accepts a change of effort in `messages`.")] = False
    forced_tool_choice: Annotated[bool, doc("Accepts `tool_choice` of `any` or `tool`.")] = False
    standard_schemas_only: Annotated[
        bool, doc("Refuses non-standard keywords in strict tools and output formats.")
    ] = False
    prefill: Annotated[bool, doc("Accepts a final assistant message.")] = False
    sampling: Annotated[bool, doc("Accepts `temperature`, `top_p` and `top_k`.")] = False
    system_messages: Annotated[bool, doc("Accepts the system role in `messages`.")] = False
    compaction: Annotated[bool, doc("Accepts server-side compaction.")] = False
    fast: Annotated[bool, doc("Accepts `speed: fast`.")] = False
    fast_multiplier: Annotated[_Factor, doc("What fast mode multiplies prices by.")] = 1.0
    inference_geo: Annotated[bool, doc("Accepts `inference_geo`.")] = False
    fallbacks: Annotated[bool, doc("Accepts a `fallbacks` list.")] = False
    tool_types: Annotated[tuple[Text, ...], doc("Accepted Anthropic-defined tool types.")] = ()
    computer_tools: Annotated[tuple[Text, ...], doc("Accepted computer-use tool types.")] = ()


class ModelEntry(Capabilities, frozen=True, kw_only=True):
    """A model's prices and capabilities."""

    like: Annotated[Text | None, doc("A model to copy whatever is not given here from.")] = None
    prices: Annotated[PriceList, doc("Dollars per million tokens.")]
    long_context: Annotated[
        LongContextPrices | None, doc("Prices for long prompts, or null if they cost no more.")
    ] = None


class Model(Capabilities, frozen=True, kw_only=True):
    """A model, ready for pricing and routing."""

    id: str
    prices: Prices
    long_context: tuple[tuple[int, Prices], ...] = ()
    """Prices for prompts above each length, longest first."""
    provider: str = DEFAULT_PROVIDER
    """Whose prices and cache rules these are."""
    priced_as: str = ""
    """If its own prices are not known, the model whose prices stand in for them."""

    def prices_at(self, prompt_tokens: int) -> Prices:
        """The prices of a request whose prompt, cached or not, has this many tokens."""
        for above, prices in self.long_context:
            if prompt_tokens > above:
                return prices
        return self.prices

    def reads_thinking_of(self, model_id: str) -> bool:
        """Whether thinking from that model reaches this one. If not, the API drops it unbilled."""
        return model_id == self.id or model_id in self.reads_thinking
