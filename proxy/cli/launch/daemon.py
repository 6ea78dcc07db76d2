"""The background gateway that `run` starts, which stops once no run needs it."""

import os
import pickle
import signal
import sys
import threading
import time

import click

from proxy.cli.commands import serve
from proxy.cli.launch.port_lock import PortLock

_POLL_SECONDS = 0.25


def main() -> None:
    # From the parent, and through a pipe so that they stay out of the list of processes.
    settings = pickle.load(sys.stdin.buffer)
    lock = PortLock(settings["port"])
    threading.Thread(target=_stop_when_unused, args=(lock,), daemon=True).start()
    try:
        click.Context(serve.command).invoke(serve.command, **settings)
    except click.ClickException as error:
        sys.exit(error.format_message())


def _stop_when_unused(lock: PortLock) -> None:
    while not lock.try_exclusive():
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
