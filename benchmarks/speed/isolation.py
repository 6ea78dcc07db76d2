"""The measurement runs where only loopback exists, and where no process can outlive it."""

import os
import shutil
import socket
import subprocess
import sys
from typing import NoReturn

import click
import psutil

_INSIDE = "BENCHMARK_IS_ISOLATED"
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def is_isolated() -> bool:
    return _INSIDE in os.environ


def run_again_isolated(*more_arguments: str) -> NoReturn:
    if not (shutil.which("unshare") and shutil.which("ip")):
        raise click.ClickException("this needs Linux, with `unshare` and `ip`")
    command = [*_UNSHARE, sys.executable, "-m", "benchmarks.speed", *sys.argv[1:], *more_arguments]
    os.execvpe("unshare", command, {"PATH": os.environ["PATH"], _INSIDE: "1"})


def raise_loopback() -> None:
    if any(link.isup for link in psutil.net_if_stats().values()):
        raise click.ClickException("this is not a fresh network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
