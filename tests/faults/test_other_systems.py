"""Consoles that are not UTF-8, and an old SQLite."""

import json
import sqlite3

import pytest
from click.testing import CliRunner

from proxy.cli import main
from tests.support.recordings import conversation, write_lines


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKENTHRIFT_DATA_DIR", "商店")
    write_lines(tmp_path / "s.jsonl", [conversation("商店😀/a"), conversation()])
    write_lines(tmp_path / "rows.json", [[{"city": "東京"}] * 9])
    (tmp_path / "規則.yaml").write_text("extends: lossless")


@pytest.mark.parametrize("charset", ["cp1252", "cp437"])
@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("replay s.jsonl --rules observe", "\\u5546"),
        ("encode rows.json", "\\u6771"),
        ("rules check 規則.yaml", "\\u898f"),
    ],
)
def test_what_a_console_cannot_show_is_escaped(charset, command, shown):
    done = CliRunner(charset).invoke(main, command, catch_exceptions=False)
    assert done.exit_code == 0 and shown in done.stdout


def test_an_escape_is_one_that_json_reads():
    done = CliRunner("cp1252").invoke(main, ["é😀"])
    assert json.loads('"' + done.stderr.split("'")[-2] + '"') == "é😀"


@pytest.mark.parametrize("command", ["replay s.jsonl", "keys create me", "serve --port 0"])
def test_an_old_sqlite_is_named_with_the_version_needed(command, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr("proxy.server.logs.configure_logs", lambda log_format: None)
    monkeypatch.setenv("TOKENTHRIFT_UPSTREAM", "http://127.0.0.1:9")
    done = CliRunner().invoke(main, command, catch_exceptions=False)
    assert done.exit_code == 1
    assert "needs SQLite 3.35 or later, and this Python has 3.34.1" in done.output
