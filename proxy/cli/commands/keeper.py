"""The process that `run` starts: `serve`, for as long as any run needs it."""

import os
import pickle
import signal
import sys
import threading
import time

import click

from proxy.cli.commands import serve
from proxy.cli.launch.port_lock import Lease

_POLL_SECONDS = 0.25


def main() -> None:
    # From the parent, and through a pipe so that they stay out of the list of processes.
    settings = pickle.load(sys.stdin.buffer)
    lease = Lease(settings["port"])
    threading.Thread(target=_stop_when_unused, args=(lease,), daemon=True).start()
    try:
        click.Context(serve.command).invoke(serve.command, **settings)
    except click.ClickException as error:
        sys.exit(error.format_message())


def _stop_when_unused(lease: Lease) -> None:
    while not lease.take_alone():
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
