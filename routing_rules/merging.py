"""Lays one set of settings over another."""

from collections.abc import Mapping
from typing import Any

RawSettings = dict[str, Any]


def merge(parent: Mapping[str, Any], child: Mapping[str, Any]) -> RawSettings:
    """Merges mappings at every depth. Any other value of the child's replaces the parent's."""
    merged = dict(parent)
    for key, value in child.items():
        inherited = merged.get(key)
        both_mappings = isinstance(value, dict) and isinstance(inherited, dict)
        merged[key] = merge(merged[key], value) if both_mappings else value
    return merged
