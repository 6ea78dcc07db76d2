"""The options of `serve` for access and time-outs. None takes a secret as its value."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from proxy.cli.commands.options import env_option
from proxy.cli.commands.shared import user_errors
from proxy.limits import DEFAULT_TIMEOUTS, Timeouts

_SHORTEST, _LONGEST = 0.1, 86_400
_HELP = {
    "client": "How long a client may stall, in sending or in reading, or sit idle.",
    "upstream": "How long upstream may take to begin a reply.",
    "stream": "How long upstream's stream may be silent.",
    "drain": "How long open requests may go on after SIGTERM.",
}


def access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `access`."""

    @env_option(
        "--access",
        "mode",
        type=click.Choice(["keys", "pass-through"], case_sensitive=False),
        show_default="keys if there is a provider key",
        help="Whether clients use keys from `tokenthrift keys`, or their own provider keys.",
    )
    @env_option(
        "--provider-key-file",
        metavar="FILE",
        help="Holds the key to send upstream. Or set TOKENTHRIFT_PROVIDER_KEY.",
    )
    @env_option(
        "--admin-token-file",
        metavar="FILE",
        help="Holds the token for the page and the metrics. Or set TOKENTHRIFT_ADMIN_TOKEN.",
    )
    @env_option(
        "--allow-host",
        metavar="NAME",
        multiple=True,
        help="A name that clients call the gateway by, besides localhost. Repeat it for more.",
    )
    @functools.wraps(command)
    def with_access(
        mode: Any,
        provider_key_file: str | None,
        admin_token_file: str | None,
        allow_host: tuple[str, ...],
        **others: Any,
    ) -> None:
        from proxy.server.access.browsers import host_name
        from proxy.server.access.settings import ADMIN_TOKEN, PROVIDER_KEY, Access, AccessError
        from routing_rules.providers import Secret

        def secret(variable: str, file: str | None) -> Secret | None:
            is_set = bool(os.environ.get(variable, "").strip())
            if is_set and file:
                raise click.UsageError(f"{variable} is set, and so is its file. Give only one.")
            return Secret(file=file) if file else Secret(env=variable) if is_set else None

        names = [name.strip() for given in allow_host for name in given.split(",")]
        access = Access(
            mode,
            secret(PROVIDER_KEY, provider_key_file),
            secret(ADMIN_TOKEN, admin_token_file),
            tuple(host_name(name.rpartition("://")[2].rstrip("/")) for name in names if name),
        )
        with user_errors(AccessError):
            access.check(others["host"])
            command(access=access, **others)

    return with_access


def timeout_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `timeouts`."""

    @functools.wraps(command)
    def with_timeouts(**others: Any) -> None:
        timeouts = Timeouts(**{name: others.pop(f"{name}_timeout") for name in _HELP})
        command(timeouts=timeouts, **others)

    decorated: Callable[..., None] = with_timeouts
    for name, text in reversed(_HELP.items()):
        decorated = env_option(
            f"--{name}-timeout",
            type=float,
            callback=_checked,
            metavar="SECONDS",
            default=getattr(DEFAULT_TIMEOUTS, name),
            help=text,
        )(decorated)
    return decorated


def _checked(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if not _SHORTEST <= seconds <= _LONGEST:  # Unlike `FloatRange`, this refuses NaN.
        raise click.BadParameter(f"must be from {_SHORTEST} to {_LONGEST} seconds")
    return seconds
