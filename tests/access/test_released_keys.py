"""A ledger with the release's tables is read as it is, and its keys outlast the upgrade."""

import json

from click.testing import CliRunner

from proxy.cli import main
from proxy.cli.commands.shared import write_database
from proxy.storage import schema
from proxy.storage.keys import keys_since
from tests.support.ledger import book, call


def test_keys_and_reports_work_before_and_after_the_upgrade(tmp_path, database, monkeypatch):
    def shown(*arguments):
        place = ["--data-dir", str(tmp_path), "--database", database]
        return json.loads(CliRunner().invoke(main, [*arguments, *place, "--json"]).stdout)

    with monkeypatch.context() as release:
        release.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        book(tmp_path, [call(2.0)], url=database)
        insert = "INSERT INTO keys VALUES (?, 'ci', 'web', '', '', 'files', 1, NULL, 7)"
        write_database(tmp_path, database, lambda db: db.execute(insert, (b"digest",)).rowcount)

    assert shown("report")["actual_usd"] == 2
    (listed,) = shown("keys", "list")
    assert (listed["team"], listed["revoked"], listed["expires"]) == ("web", None, None)

    (key,), revision = write_database(tmp_path, database, keys_since)
    assert (key.digest, key.revoked_at, key.expires_at, revision) == (b"digest", None, None, 7)
    assert shown("keys", "list") == [listed]
