"""`tokenthrift simulate`: a local stand-in for the Anthropic API."""

import socket

import click

from proxy.cli.commands.options import DEFAULT_HOST, PORT


@click.command()
@click.option("--host", default=DEFAULT_HOST, show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT, default=8788, show_default=True, help="0 picks a free one.")
def command(host: str, port: int) -> None:
    """Run a simulated Anthropic API that needs no key and no network."""
    from aiohttp import web

    from proxy.simulator import Simulator, create_app

    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host} port {port}: {error}") from None
    app = create_app(Simulator(keep_bodies=False))
    url = f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}"
    click.echo(f"Simulated Anthropic API on {url}")
    click.echo("No model runs and nothing is charged. Any API key is accepted.")
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.5)
