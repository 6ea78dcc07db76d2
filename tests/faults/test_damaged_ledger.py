"""A damaged database is named, with what to do, by every command that opens it."""

import random
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from proxy.cli import main
from proxy.storage.sqlite import FILE_NAME
from tests.support.ledger import book, call

PAGE = 4096
NOWHERE = "http://127.0.0.1:1"
READERS = [("report",), ("explain", "the-call")]
OTHERS = [
    ("serve", "--port", "0", "--upstream", NOWHERE),
    ("keys", "list"),
    ("keys", "create", "alice"),
    ("approve",),
    ("database", "prune", "--keep-days", "1"),
    ("database", "move", "--database", "postgresql://127.0.0.1:1/unused"),
]
DAMAGE = {
    "a schema that is not text": lambda b: b.replace(b"TABLE states", b"TA\x88LE states"),
    "a schema that is not SQL": lambda b: b.replace(b"TABLE states", b"TAXLE states"),
    "a column's name": lambda b: b.replace(b"record BLOB", b"recxrd BLOB"),
    "the header": lambda b: bytes(16) + b[16:],
    "the version": lambda b: b[:60] + bytes(4) + b[64:],
    "the program's name": lambda b: b.replace(b"tkth", b"tkxh", 1),
    "the salt": lambda b: b[: PAGE + 3] + bytes(2) + b[PAGE + 5 :],
    "cut short": lambda b: b[: len(b) // 2],
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    book(folder, [call(1.0)], [call(1.0, id="the-call")])
    return (folder / FILE_NAME).read_bytes()


@pytest.fixture(autouse=True)
def no_process_wide_changes(monkeypatch):
    monkeypatch.setattr("proxy.server.logs.configure_logs", lambda _: None)
    monkeypatch.setattr("proxy.server.open_files.raise_descriptor_limit", lambda: None)


def run(command, folder):
    return CliRunner().invoke(main, [*command, "--data-dir", str(folder)], catch_exceptions=False)


def assert_named(command, folder):
    result = run(command, folder)
    assert result.exit_code == 1, command
    assert f"{folder / FILE_NAME} is damaged" in result.output and "Fix:" in result.output


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_command_names_the_file_and_leaves_it_as_it_is(whole, tmp_path, damage):
    (path := tmp_path / FILE_NAME).write_bytes(damaged := DAMAGE[damage](whole))
    for command in READERS + OTHERS:
        assert_named(command, tmp_path)
    assert path.read_bytes() == damaged


def test_the_log_of_an_emptied_file_is_kept(tmp_path):
    (tmp_path / FILE_NAME).touch()
    (log := tmp_path / f"{FILE_NAME}-wal").write_bytes(b"commits")
    for command in READERS + OTHERS:
        assert_named(command, tmp_path)
    assert log.read_bytes() == b"commits"


def test_a_damaged_record_is_named_by_those_who_read_it(whole, tmp_path):
    (path := tmp_path / FILE_NAME).write_bytes(whole)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE calls SET record = substr(record, 1, 40)")
    for command in READERS:
        assert_named(command, tmp_path)


def test_no_damaged_byte_gives_a_traceback(whole, tmp_path):
    seeded, refused = random.Random(0), 0
    in_use = [position for position, byte in enumerate(whole) if byte and position > PAGE]
    for _ in range(40):
        damaged = bytearray(whole)
        for position in seeded.sample(in_use, 3):
            damaged[position] = seeded.randrange(256)
        (tmp_path / FILE_NAME).write_bytes(damaged)
        for result in (run(command, tmp_path) for command in READERS):
            refused += result.exit_code
            assert not result.exit_code or str(tmp_path) in result.output
    assert refused
