"""The server-side review of tool calls that Claude Code's auto mode asks for."""

from typing import Any

from proxy.simulator.blocks import objects
from proxy.simulator.wire import Json, field


def review(safeguards: list[Any], content: list[Json]) -> list[Json]:
    """One result for each safeguard. No classifier runs, so no call is flagged."""
    verdicts = {
        block["id"]: {"type": "evaluated", "outcome": "not_flagged"}
        for block in content
        if block["type"] == "tool_use"
    }
    return [
        {
            "type": field(safeguard, "type", str, path, required=True),
            "status": {"type": "available", "tool_uses": verdicts},
        }
        for safeguard, path in objects(safeguards, "safeguards")
    ]
