"""The names that rules, the classifier and the gateway share."""

import re
from typing import Literal, get_args

Tier = Literal["haiku", "sonnet", "opus"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""Weakest first."""

_TIER_WORD = re.compile(rf"(?<![a-z])({'|'.join(TIERS)})(?![a-z])")

AUTO = "auto"
"""The model name that leaves the choice to the gateway."""

TaskClass = Literal[
    "lookup",
    "format",
    "summarize",
    "chore",
    "code",
    "bugfix",
    "architecture",
    "debug",
    "label",
    "extract",
    "translate",
    "question",
    "high_stakes",
]
TASK_CLASSES: tuple[TaskClass, ...] = get_args(TaskClass)
STAY_AS_REQUESTED: tuple[TaskClass, ...] = ("question", "high_stakes")
"""With the tier `opus`, these keep the requested model even if it is stronger than Opus."""

Effort = Literal["low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
"""Lowest first."""

CLIENTS = (
    "claude-code",
    "claude-agent-sdk",
    "opencode",
    "codex",
    "aider",
    "langchain",
    "pydantic-ai",
    "openai-agents",
    "vercel-ai-sdk",
    "litellm",
    "anthropic-sdk",
    "openai-sdk",
    "other",
)
"""The clients that the gateway tells apart."""

SHADOW_CALL, PROMOTED, RULED_OUT = "shadow:call", "shadow:promoted", "shadow:ruled-out"
BATCH = "batch:result"
BUILT_IN_RULES = (
    BATCH,
    "budget",
    "bypass",
    "chosen-model",
    "compaction",
    "continuing",
    "correction",
    "escalation",
    "fallback",
    "fork",
    "holdout",
    "keepalive",
    "more-thought",
    "observe",
    "override",
    "pin",
    "plan-mode",
    "pre-warm",
    "resting",
    "routing-off",
    "safety-check",
    SHADOW_CALL,
    PROMOTED,
    RULED_OUT,
    "thread",
    "unknown-model",
    "unread",
)
"""What the ledger names as the rule when neither an ordered rule nor the class chose the model."""
CLASS_RULES = {task_class: f"class:{task_class}" for task_class in TASK_CLASSES}


def tier_in(model_name: str) -> str:
    """The tier that a name spells out, as `claude-3-opus-20240229` does, or else nothing."""
    found = _TIER_WORD.search(model_name.lower())
    return found[0] if found else ""
