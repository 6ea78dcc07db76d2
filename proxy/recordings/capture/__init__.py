"""Keeping requests on disk, prompts included, for `replay`, `export`, `handoff` and `recall`."""

FOLDER = "captures"
DEFAULT_DAYS = 14
MAX_DAYS = 3650
