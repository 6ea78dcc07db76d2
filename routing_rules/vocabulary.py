"""The names that rules, the classifier and the gateway share."""

from typing import Literal, get_args

Tier = Literal["haiku", "sonnet", "opus"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""Weakest first."""

AUTO = "auto"
"""The model name that leaves the choice to the gateway."""

TaskClass = Literal[
    "lookup", "format", "summarize", "chore", "code", "bugfix", "architecture", "debug"
]
TASK_CLASSES: tuple[TaskClass, ...] = get_args(TaskClass)

BUILT_IN_RULES = (
    "budget",
    "bypass",
    "compaction",
    "continuing",
    "escalation",
    "fallback",
    "fork",
    "holdout",
    "keepalive",
    "observe",
    "pin",
    "pre-warm",
    "resting",
    "routing-off",
    "safety-check",
    "thread",
    "unknown-model",
    "unread",
)
"""What the ledger names as the rule when neither an ordered rule nor the class chose the model."""
CLASS_RULES = {task_class: f"class:{task_class}" for task_class in TASK_CLASSES}
