"""Rot and rework in conversations, and the holdout comparison. docs/context.md has the terms."""
