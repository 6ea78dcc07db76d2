"""The names that rules, the classifier and the gateway share."""

from typing import Literal, get_args

Tier = Literal["haiku", "sonnet", "opus"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""Weakest first."""

TaskClass = Literal[
    "lookup", "format", "summarize", "chore", "code", "bugfix", "architecture", "debug"
]
TASK_CLASSES: tuple[TaskClass, ...] = get_args(TaskClass)
