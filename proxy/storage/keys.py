"""The keys that the gateway has issued. Of a key itself, only a hash is kept."""

from msgspec import Struct
from msgspec.structs import astuple

from proxy.storage.database import Sql

TABLES = (
    """CREATE TABLE keys (
        digest BLOB PRIMARY KEY, name TEXT NOT NULL, team TEXT NOT NULL, project TEXT NOT NULL,
        rules TEXT NOT NULL, allowed TEXT NOT NULL, created_at REAL NOT NULL, revoked_at REAL,
        revision INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX keys_by_revision ON keys (revision)",
)
ADD_EXPIRY = "ALTER TABLE keys ADD COLUMN expires_at REAL"


class Key(Struct, frozen=True):
    digest: bytes
    name: str
    team: str
    project: str
    rules: str
    """A preset or an absolute path, or empty for the gateway's rules."""
    allowed: str
    """The account-wide resources that it may use, with spaces between them."""
    created_at: float
    revoked_at: float | None = None
    expires_at: float | None = None


_COLUMNS = ", ".join(Key.__struct_fields__)
_NEXT_REVISION = "(SELECT coalesce(max(revision), 0) + 1 FROM keys)"
_NOT_REVOKED = "name = ? AND revoked_at IS NULL"


def add_key(db: Sql, key: Key) -> bool:
    """Stores a key, or returns False if a live one has its name. Needs a serial write."""
    live = f"SELECT 1 FROM keys WHERE {_NOT_REVOKED} AND (expires_at IS NULL OR expires_at > ?)"
    if db.execute(live, (key.name, key.created_at)).fetchall():
        return False
    values = f"{'?, ' * len(Key.__struct_fields__)}{_NEXT_REVISION}"
    db.execute(f"INSERT INTO keys ({_COLUMNS}, revision) VALUES ({values})", astuple(key))
    return True


def revoke_key(db: Sql, name: str, now: float) -> bool:
    """Revokes a key, or returns False if all of this name are revoked. Needs a serial write."""
    revoke = f"UPDATE keys SET revoked_at = ?, revision = {_NEXT_REVISION} WHERE {_NOT_REVOKED}"
    return db.execute(revoke, (now, name)).rowcount > 0


def all_keys(db: Sql) -> list[Key]:
    """Every key, even of a ledger that has not been upgraded and so has no column for expiry."""
    at = Key.__struct_fields__.index("expires_at")  # The table has `revision` before it.
    return [Key(*row[:at], *row[at + 1 :]) for row in db.execute("SELECT * FROM keys")]


def keys_since(db: Sql, revision: int = 0) -> tuple[list[Key], int]:
    """The keys made or revoked after a revision, and the latest revision."""
    query = f"SELECT {_COLUMNS}, revision FROM keys WHERE revision > ? ORDER BY revision"
    rows = db.execute(query, (revision,)).fetchall()
    return [Key(*row[:-1]) for row in rows], rows[-1][-1] if rows else revision
