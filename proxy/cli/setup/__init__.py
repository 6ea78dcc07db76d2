"""Switching the gateway on for Claude Code, and off again, for `tokenthrift setup`."""


class SetupError(Exception):
    """The set-up cannot go on. The message names the cause and the fix."""
