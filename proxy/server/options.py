"""The options of `serve` that set its time-outs."""

import functools
from collections.abc import Callable
from typing import Any

import click

from proxy.limits import DEFAULT_TIMEOUTS, Timeouts

_SHORTEST, _LONGEST = 0.1, 86_400
_HELP = {
    "client": "How long a client may stall, in sending or in reading, or sit idle.",
    "upstream": "How long upstream may take to begin a reply.",
    "stream": "How long upstream's stream may be silent.",
    "drain": "How long open requests may go on after SIGTERM.",
}


def timeout_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `timeouts`."""

    @functools.wraps(command)
    def with_timeouts(**others: Any) -> None:
        timeouts = Timeouts(**{name: others.pop(f"{name}_timeout") for name in _HELP})
        command(timeouts=timeouts, **others)

    decorated: Callable[..., None] = with_timeouts
    for name, text in reversed(_HELP.items()):
        decorated = click.option(
            f"--{name}-timeout",
            envvar=f"TOKENTHRIFT_{name.upper()}_TIMEOUT",
            type=float,
            callback=_checked,
            metavar="SECONDS",
            default=getattr(DEFAULT_TIMEOUTS, name),
            show_default=True,
            show_envvar=True,
            help=text,
        )(decorated)
    return decorated


def _checked(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if not _SHORTEST <= seconds <= _LONGEST:  # Unlike `FloatRange`, this refuses NaN.
        raise click.BadParameter(f"must be from {_SHORTEST} to {_LONGEST} seconds")
    return seconds
