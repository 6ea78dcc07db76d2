"""Noticing rot and rework in conversations. docs/context.md has the terms."""
