"""The options of `serve` that set up access. None of them takes a secret as its value."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click


def access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `access`."""

    @click.option(
        "--access",
        "mode",
        envvar="TOKENTHRIFT_ACCESS",
        type=click.Choice(["keys", "pass-through"], case_sensitive=False),
        show_default="keys if there is a provider key",
        show_envvar=True,
        help="Whether clients use keys from `tokenthrift keys`, or their own provider keys.",
    )
    @click.option(
        "--provider-key-file",
        envvar="TOKENTHRIFT_PROVIDER_KEY_FILE",
        metavar="FILE",
        show_envvar=True,
        help="Holds the key to send upstream. Or set TOKENTHRIFT_PROVIDER_KEY.",
    )
    @click.option(
        "--admin-token-file",
        envvar="TOKENTHRIFT_ADMIN_TOKEN_FILE",
        metavar="FILE",
        show_envvar=True,
        help="Holds the token for the page and the metrics. Or set TOKENTHRIFT_ADMIN_TOKEN.",
    )
    @click.option(
        "--allow-host",
        envvar="TOKENTHRIFT_ALLOW_HOST",
        metavar="NAME",
        multiple=True,
        show_envvar=True,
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
        try:
            access.check(others["host"])
            command(access=access, **others)
        except AccessError as error:
            raise click.ClickException(str(error)) from None

    return with_access
