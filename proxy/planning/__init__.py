"""Deciding what to send. Nothing here does I/O, and the time is passed in."""
