"""What the provider's documentation leaves open, or says in one place only."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Assumptions:
    hour_marker_on_short_entry: Literal["rewrites", "reads", "extends"] = "rewrites"
    """A 1h marker meets a 5m entry: it pays to write again, reads it, or makes it last an hour."""

    short_marker_on_hour_entry: Literal["renews", "reads", "misses"] = "renews"
    """A 5m marker meets a 1h entry: it renews the hour, renews five minutes, or cannot read it."""

    string_and_block_share_a_key: bool = True
    prewarm_renews: bool = True
    """Whether a read by a `max_tokens: 0` request renews the entry."""

    hit_renews_shorter_entries: bool = True
    lookback_positions: int = 20
    min_cacheable_5_6: int = 512

    settings_invalidate_tools_and_system: bool = True
    """Whether thinking, effort, betas and context management cost more than the messages' cache."""

    cache_neutral_betas: frozenset[str] = frozenset(
        {
            "afk-mode-2026-01-31",
            "fallback-credit-2026-06-01",
            "thinking-binding-controls-2026-08-01",
        }
    )

    hidden_tool_tokens: int = 0
    """What declaring tools adds to the prompt, on models with no published figure."""

    opus_5_6_thinking_readers: frozenset[str] = frozenset()
    sonnet_5_6_thinking_readers: frozenset[str] = frozenset({"claude-opus-5-6"})

    drop_block_supported: bool = True
    marker_moves_keep_signatures: bool = True
    lenient_models_refuse_edits: bool = True
    """Whether Fable 5.1 and the 5.5 models refuse stale thinking, or use and bill it."""

    opus_5_6_has_fast_mode: bool = False
    haiku_4_5_accepts_1m_beta: bool = False
