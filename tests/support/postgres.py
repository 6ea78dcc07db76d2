"""A PostgreSQL server of our own, which listens only on a socket in a private folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from tests.support.outside import missing

PASSWORD = "correct-horse-7f3a"


def programs():
    """The folder with the server's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, folder, *settings):
        self._folder = folder
        self._settings = ("listen_addresses=", f"unix_socket_directories={folder}", *settings)
        self._names = itertools.count()
        self._process = None
        self._as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "nobody")
            self._as_owner |= {"user": "nobody", "group": 65534, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = "-D data -U owner -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        initdb = [programs() / "initdb", *options.split()]
        subprocess.run(initdb, check=True, capture_output=True, **self._as_owner)

    def url(self, name="postgres"):
        return f"postgresql://owner:{PASSWORD}@{quote(str(self._folder), safe='')}/{name}"

    def new_database(self):
        name = f"ledger{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        if self._process:
            return
        command = [programs() / "postgres", "-D", "data", *(f"--{s}" for s in self._settings)]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stderr=log, **self._as_owner)
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and self._process.poll() is None:
            try:
                psycopg.connect(self.url()).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError((self._folder / "log").read_text())

    def crash(self):
        """Stops at once, with no checkpoint, so that the next start has to recover."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)
            self._process = None

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""
        with psycopg.connect(self.url()) as db:
            others = "SELECT pid FROM pg_stat_activity WHERE application_name = 'tokenthrift'"
            pids = [self._process.pid, *(pid for (pid,) in db.execute(others))]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in reversed(pids):
                os.kill(pid, signal.SIGCONT)

    @property
    def pid(self):
        return self._process.pid


@contextmanager
def running_postgres(*settings):
    # Not under pytest's folder: a socket's path must be short, and its owner must reach it.
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        server = Postgres(Path(folder), *settings)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        missing("needs PostgreSQL's server programs")
    with running_postgres("fsync=off", "shared_buffers=16MB") as server:
        yield server


@pytest.fixture
def database_url(postgres):
    postgres.start()
    with psycopg.connect(postgres.url(), autocommit=True) as db:
        db.execute("DROP SCHEMA IF EXISTS tokenthrift CASCADE")  # Far quicker than a new database.
    return postgres.url()
