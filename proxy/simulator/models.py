"""The provider's models as of December 2026: what each costs, accepts and can read."""

from dataclasses import dataclass, replace
from typing import Literal

from proxy.simulator.assumptions import Assumptions
from proxy.simulator.wire import Refusal

EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True, slots=True)
class Prices:
    """Dollars per million tokens. Writes cost 1.25 times (5m) or twice (1h) the input price."""

    input: float
    output: float
    read: float


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    prices: Prices
    long_prompt_prices: Prices | None = None
    min_cacheable: int = 512
    window: int = 1_000_000
    max_output: int = 128_000
    hidden_tool_tokens: tuple[int, int] | None = None
    """With automatic and with forced tool choice."""

    thinks_by_default: bool = True
    thinking_types: tuple[str, ...] = ("adaptive",)
    shows_thinking: bool = False
    keeps_earlier_thinking: bool = True
    thinking_readers: frozenset[str] | None = frozenset()
    """The other models that can read this one's thinking. None means all of them."""
    thinking_stays_in_organization: bool = False
    prefix_check: Literal["strict", "lenient", "none"] = "strict"

    efforts: tuple[str, ...] = EFFORTS
    default_effort: str | None = "high"
    per_message_effort: bool = True
    forced_tool_choice: bool = False
    prefill: bool = False
    sampling: bool = False
    system_messages: bool = True
    compaction: bool = True
    standard_schemas_only: bool = False
    fast_mode: Literal["yes", "ignored", "no"] = "no"
    inference_geo: bool = True
    computer_tools: tuple[str, ...] = ("computer_toolset_20260801",)


def _ids(names: str) -> frozenset[str]:
    return frozenset(f"claude-{name}" for name in names.split())


_FROM_5_2 = _ids("fable-5-2 mythos-5-2")
_FROM_5_1 = _FROM_5_2 | _ids("fable-5-1 mythos-5-1")
_FROM_5 = _FROM_5_1 | _ids("fable-5 mythos-5")
_OLD_COMPUTER = ("computer_20251124",)

_FABLE_5_2 = Model(
    "claude-fable-5-2",
    Prices(8, 40, 0.20),
    thinking_readers=_FROM_5_2 | _ids("opus-5-6"),
    thinking_stays_in_organization=True,
    fast_mode="yes",
)
_FABLE_5_1 = Model(
    "claude-fable-5-1",
    Prices(10, 50, 0.25),
    thinking_readers=_FROM_5_1,
    prefix_check="lenient",
    computer_tools=("computer_toolset_20260801", *_OLD_COMPUTER),
)
_FABLE_5 = replace(
    _FABLE_5_1,
    id="claude-fable-5",
    prices=Prices(10, 50, 1.00),
    thinking_readers=_FROM_5,
    prefix_check="none",
    forced_tool_choice=True,
    per_message_effort=False,
)
_OPUS_5 = Model(
    "claude-opus-5",
    Prices(5, 25, 0.50),
    hidden_tool_tokens=(286, 406),
    thinking_types=("adaptive", "disabled"),
    thinking_readers=_FROM_5 | _ids("opus-5-5 opus-5-6 sonnet-5-6"),
    prefix_check="none",
    forced_tool_choice=True,
    fast_mode="yes",
    computer_tools=_FABLE_5_1.computer_tools,
)
_SONNET_5 = replace(
    _OPUS_5,
    id="claude-sonnet-5",
    prices=Prices(2, 10, 0.20),
    min_cacheable=1024,
    hidden_tool_tokens=(354, 474),
    thinking_readers=None,
    per_message_effort=False,
    system_messages=False,
    fast_mode="no",
)
_OPUS_4_7 = replace(
    _SONNET_5,
    id="claude-opus-4-7",
    prices=_OPUS_5.prices,
    min_cacheable=2048,
    hidden_tool_tokens=None,
    thinks_by_default=False,
    computer_tools=_OLD_COMPUTER,
)
_SONNET_4_6 = replace(
    _OPUS_4_7,
    id="claude-sonnet-4-6",
    prices=Prices(3, 15, 0.30),
    min_cacheable=1024,
    hidden_tool_tokens=(497, 589),
    thinking_types=("adaptive", "enabled", "disabled"),
    shows_thinking=True,
    efforts=("low", "medium", "high", "max"),
    sampling=True,
)
_HAIKU_4_5 = replace(
    _SONNET_4_6,
    id="claude-haiku-4-5-20251001",
    prices=Prices(1, 5, 0.10),
    min_cacheable=4096,
    window=200_000,
    max_output=64_000,
    hidden_tool_tokens=(496, 588),
    thinking_types=("enabled", "disabled"),
    keeps_earlier_thinking=False,
    efforts=(),
    default_effort=None,
    prefill=True,
    compaction=False,
    inference_geo=False,
    computer_tools=("computer_20250124",),
)

_CONFIRMED = (
    _FABLE_5_2,
    replace(_FABLE_5_2, id="claude-mythos-5-2"),
    Model(
        "claude-haiku-5-5",
        Prices(0.10, 0.50, 0.01),
        long_prompt_prices=Prices(0.50, 2.50, 0.05),
        thinking_types=("adaptive", "disabled"),
        thinking_readers=_FROM_5_2 | _ids("sonnet-5-5 sonnet-5-6 opus-5-5 opus-5-6"),
        thinking_stays_in_organization=True,
        prefix_check="lenient",
        default_effort="medium",
        forced_tool_choice=True,
    ),
    Model(
        "claude-opus-5-5",
        Prices(4, 20, 0.20),
        thinking_readers=_FROM_5_1 | _ids("opus-5-6 sonnet-5-6"),
        prefix_check="lenient",
        default_effort="medium",
        fast_mode="yes",
    ),
    Model(
        "claude-sonnet-5-5",
        Prices(2, 10, 0.10),
        thinking_types=("adaptive", "between_tools"),
        thinking_readers=_FROM_5_2 | _ids("sonnet-5-6 opus-5-5 opus-5-6"),
        thinking_stays_in_organization=True,
        prefix_check="lenient",
    ),
    _FABLE_5_1,
    replace(_FABLE_5_1, id="claude-mythos-5-1", prefix_check="strict"),
    _FABLE_5,
    replace(_FABLE_5, id="claude-mythos-5"),
    _OPUS_5,
    _SONNET_5,
    replace(_OPUS_4_7, id="claude-opus-4-8", min_cacheable=1024, system_messages=True),
    _OPUS_4_7,
    _SONNET_4_6,
    replace(
        _SONNET_4_6,
        id="claude-opus-4-6",
        prices=_OPUS_5.prices,
        min_cacheable=4096,
        fast_mode="ignored",
    ),
    replace(
        _HAIKU_4_5,
        id="claude-opus-4-5-20251101",
        prices=_OPUS_5.prices,
        hidden_tool_tokens=None,
        keeps_earlier_thinking=True,
        efforts=("low", "medium", "high"),
        default_effort="high",
        computer_tools=_OLD_COMPUTER,
    ),
    _HAIKU_4_5,
)

_ALIASES = {"claude-haiku-4-5": _HAIKU_4_5.id, "claude-opus-4-5": "claude-opus-4-5-20251101"}


class Models:
    """The line-up, with its unconfirmed cells filled in from the assumptions."""

    def __init__(self, assumptions: Assumptions, extra: tuple[Model, ...] = ()) -> None:
        opus = Model(
            "claude-opus-5-6",
            Prices(4, 20, 0.20),
            min_cacheable=assumptions.min_cacheable_5_6,
            thinking_readers=assumptions.opus_5_6_thinking_readers,
            default_effort="medium",
            fast_mode="yes" if assumptions.opus_5_6_has_fast_mode else "no",
            standard_schemas_only=True,
        )
        sonnet = Model(
            "claude-sonnet-5-6",
            Prices(2, 10, 0.10),
            min_cacheable=assumptions.min_cacheable_5_6,
            thinking_readers=assumptions.sonnet_5_6_thinking_readers,
            thinking_stays_in_organization=True,
            default_effort="medium",
            standard_schemas_only=True,
        )
        self.by_id = {model.id: model for model in (opus, sonnet, *_CONFIRMED, *extra)}

    def find(self, name: str) -> Model:
        model = self.by_id.get(_ALIASES.get(name, name))
        if model is None:
            raise Refusal(f"model: {name}", 404)
        return model

    def describe(self, name: str) -> dict[str, object]:
        model = self.find(name)
        return {
            "type": "model",
            "id": model.id,
            "display_name": f"{model.id} (simulated)",
            # The API's own stand-in for an unknown release date.
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "line": model.id.split("-")[1],
            "max_input_tokens": model.window,
            "max_tokens": model.max_output,
        }
