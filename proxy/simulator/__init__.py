"""A local stand-in for the Anthropic API, written from its published behaviour.

It is what the gateway is tested against, so it shares no model table, price or cache logic with it.
"""

from typing import TYPE_CHECKING

from proxy.simulator.assumptions import Assumptions
from proxy.simulator.books import Call
from proxy.simulator.calibration import Adjustment, TokenCounter, hidden_thinking
from proxy.simulator.faults import Fault
from proxy.simulator.provider import Simulator
from proxy.simulator.quality import PlantedQuality, PlantedWorkload, Skill
from proxy.simulator.replies import Reply, default_responder
from proxy.simulator.request import ParsedRequest

if TYPE_CHECKING:
    from aiohttp import web

__all__ = [
    "Adjustment",
    "Assumptions",
    "Call",
    "Fault",
    "ParsedRequest",
    "PlantedQuality",
    "PlantedWorkload",
    "Reply",
    "Simulator",
    "Skill",
    "TokenCounter",
    "create_app",
    "default_responder",
    "hidden_thinking",
]


def create_app(simulator: Simulator) -> "web.Application":
    """Serves a simulator over HTTP."""
    from proxy.simulator import app  # A replay has no use for aiohttp, which is slow to import.

    return app.create_app(simulator)
