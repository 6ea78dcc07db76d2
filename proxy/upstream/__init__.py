"""Reaching the providers."""

DEFAULT_UPSTREAM = "https://api.anthropic.com"
