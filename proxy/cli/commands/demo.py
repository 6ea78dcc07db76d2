"""`tokenthrift demo`"""

import asyncio
import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from proxy.cli.commands.options import DEFAULT_HOST, DEFAULT_PORT, PORT, rules_option
from proxy.cli.commands.shared import user_errors

if TYPE_CHECKING:
    from proxy.cli.demo import DemoSetup

_TRICKLE_GAP_SECONDS = 3
_TRICKLE_WORKLOADS = 4

_NEXT_STEPS = f"""
To use it for real:
  tokenthrift run -- claude
or, for any other agent:
  tokenthrift serve
  export ANTHROPIC_BASE_URL=http://{DEFAULT_HOST}:{DEFAULT_PORT}"""


@click.command("demo")
@rules_option
@click.option("--json", "as_json", is_flag=True, help="Print every figure, unrounded, as JSON.")
@click.option(
    "--keep",
    is_flag=True,
    help="Leave the gateway and its page running, with about an hour of slow traffic.",
)
@click.option(
    "--port",
    type=PORT,
    default=0,
    show_default="a free one",
    help="The gateway's loopback port.",
)
# No TOKENTHRIFT_DATA_DIR here: that folder holds the real ledger.
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    show_default="a temporary one",
    help="A new or empty folder to keep the demo's ledger in.",
)
def command(rules_source: str, as_json: bool, keep: bool, port: int, data_dir: Path | None) -> None:
    """See it work on a simulator, with no key and no network."""
    from proxy.cli.demo import DemoError

    if data_dir and any(data_dir.glob("*")):
        raise click.ClickException(
            f"{data_dir} is not empty, and simulated dollars must not mix with another ledger."
            " Fix: give --data-dir a new or empty folder"
        )
    _check_port(port)
    with ExitStack() as stack:
        folder = data_dir or Path(stack.enter_context(TemporaryDirectory(prefix="tokenthrift-")))
        with user_errors(DemoError):
            asyncio.run(_demo(folder, rules_source, port, as_json, keep))


def _check_port(port: int) -> None:
    """Fails on a busy port before the ledger is made, so a retry finds its folder empty."""
    try:
        socket.create_server((DEFAULT_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        problem = f"cannot listen on {DEFAULT_HOST}:{port} ({cause}). Fix: use another --port"
        raise click.ClickException(problem) from None


async def _demo(data_dir: Path, rules: str, port: int, as_json: bool, keep: bool) -> None:
    from rich.console import Console

    from proxy.cli.demo import DemoClock, running_demo, workload
    from proxy.cli.demo.environment import compare
    from proxy.reporting.display import json_text

    end = time.time()
    steps = workload(end)
    async with running_demo(data_dir, DemoClock(steps[0].at), rules, port) as demo:
        with Console(stderr=True).status(f"Playing {len(steps)} requests, twice"):
            result = await compare(demo, data_dir, steps, end)
        if as_json:
            click.echo(json_text(result.to_json()))
        else:
            Console().print(result)
            click.echo(_NEXT_STEPS)
        if keep:
            await _keep_running(demo, announce_on_stderr=as_json)


async def _keep_running(demo: "DemoSetup", announce_on_stderr: bool) -> None:
    from proxy.cli.demo import workload

    running = asyncio.current_task()
    assert running
    with suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
    click.echo(
        f"\nThe demo's page is at {demo.server.url}/ and its metrics at /metrics. Ctrl-C stops it.",
        err=announce_on_stderr,
    )
    with suppress(asyncio.CancelledError):
        for seed in range(1, _TRICKLE_WORKLOADS + 1):
            await demo.trickle(workload(time.time(), seed), _TRICKLE_GAP_SECONDS)
        await asyncio.Event().wait()
