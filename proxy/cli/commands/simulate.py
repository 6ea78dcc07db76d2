"""`tokenthrift simulate`: a local stand-in for the Anthropic API."""

import json
import socket
from pathlib import Path

import click

from proxy.cli.commands.options import DEFAULT_HOST, PORT
from proxy.cli.commands.shared import private_output


@click.command()
@click.option("--host", default=DEFAULT_HOST, show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT, default=8788, show_default=True, help="0 picks a free one.")
@click.option(
    "--write-requests",
    "requests_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="First write made-up requests to this new file, to try `evaluate` on.",
)
def command(host: str, port: int, requests_file: Path | None) -> None:
    """Run a simulated Anthropic API that needs no key and no network."""
    from aiohttp import web

    from proxy.simulator import PlantedQuality, Simulator, create_app
    from proxy.simulator.example_workloads import EXAMPLES, example_lines

    if requests_file:
        lines = "".join(json.dumps(line) + "\n" for line in example_lines()).encode()
        if requests_file.is_file() and requests_file.read_bytes() not in (b"", lines):
            raise click.ClickException(f"{requests_file} holds something else. Name a new file.")
        with private_output(requests_file) as write:
            write(lines)

    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host} port {port}: {error}") from None
    app = create_app(Simulator(keep_bodies=False, responder=PlantedQuality(EXAMPLES)))
    url = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
    click.echo(f"Simulated Anthropic API on {url}")
    click.echo("No model runs and nothing is charged. Any API key is accepted.")
    if requests_file:
        click.echo("The requests are made up, and so is each model's quality on them. Try:")
        click.echo(f"ANTHROPIC_API_KEY=any tokenthrift evaluate {requests_file} --upstream {url}")
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.5)
