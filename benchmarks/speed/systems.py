"""What is compared: how each system is installed, configured and started."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

MODEL = "claude-opus-5-6"
DUMMY_KEY = "sk-dummy-key-for-the-benchmark"

QUIET = {
    "DO_NOT_TRACK": "1",
    "HEADROOM_BEACON": "off",
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_UPDATE_CHECK": "off",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_REQUIREMENTS = {"litellm": "litellm[proxy]==1.108.22", "headroom": "headroom-ai[proxy]==0.42.0"}


class Place(NamedTuple):
    port: str
    upstream: str
    home: Path
    peers: Path


@dataclass(frozen=True)
class System:
    name: str
    command: Callable[[Place], list[str]]
    peer: str | None = None
    """The environment of its own that it needs."""


def install(systems: Iterable[System], peers: Path) -> None:
    for peer in sorted({system.peer for system in systems if system.peer}):
        folder, requirement = peers / peer, _REQUIREMENTS[peer]
        receipt = folder / "installed.txt"
        if receipt.exists() and receipt.read_text() == requirement:
            continue
        click.echo(f"Installing {requirement} in {folder}", err=True)
        for step in (
            ["venv", "--allow-existing", "--python", sys.executable, str(folder)],
            ["pip", "install", "--compile-bytecode", "--python", str(folder), requirement],
        ):
            if subprocess.run(["uv", "--quiet", *step]).returncode:
                raise click.ClickException(f"could not install {requirement}")
        receipt.write_text(requirement)


def _relay(place: Place) -> list[str]:
    return [sys.executable, "-P", str(Path(__file__).with_name("relay.py")), *place[:2]]


def _tokenthrift(place: Place, options: tuple[str, ...] = ()) -> list[str]:
    program = str(Path(sys.executable).with_name("tokenthrift"))
    return [program, "serve", "--port", place.port, "--upstream", place.upstream, *options]


def _litellm(place: Place, injects_markers: bool = False) -> list[str]:
    route: dict[str, object] = {
        "model": f"anthropic/{MODEL}",
        "api_base": place.upstream,
        "api_key": DUMMY_KEY,
    }
    if injects_markers:
        route["cache_control_injection_points"] = [
            {"location": "message", "role": "system"},
            {"location": "message", "index": -1},
        ]
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "general_settings": {"master_key": DUMMY_KEY},
        "litellm_settings": {"telemetry": False},
    }
    config = place.home / "litellm.yaml"
    config.write_text(json.dumps(settings))
    program = str(place.peers / "litellm/bin/litellm")
    return [program, "--config", str(config), "--host", "127.0.0.1", "--port", place.port]


def _headroom(place: Place, mode: str = "cache") -> list[str]:
    # Its ML compressor needs a download, and a response cache or a rate limit would skew the load.
    off = ["--disable-kompress", "--no-cache", "--no-rate-limit", "--no-telemetry"]
    program = str(place.peers / "headroom/bin/headroom")
    address = ["--host", "127.0.0.1", "--port", place.port, "--anthropic-api-url", place.upstream]
    return [program, "proxy", *address, "--mode", mode, *off]


RELAY = System("Bare relay", _relay)
TOKENTHRIFT = System("tokenthrift", _tokenthrift)
LITELLM = System("LiteLLM", _litellm, "litellm")
HEADROOM = System("Headroom", _headroom, "headroom")
TWO_WORKERS = System("tokenthrift, 2 workers", partial(_tokenthrift, options=("--workers", "2")))

TIMED = (RELAY, TOKENTHRIFT, LITELLM, HEADROOM)
BILLED = (
    RELAY,
    System("`lossless`", partial(_tokenthrift, options=("--rules", "lossless"))),
    System("`balanced`", _tokenthrift),
    System("LiteLLM, injecting markers", partial(_litellm, injects_markers=True), "litellm"),
    HEADROOM,
    System("Headroom, token mode", partial(_headroom, mode="token"), "headroom"),
)
