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


_COLUMNS = ", ".join(Key.__struct_fields__)
_NEXT_REVISION = "(SELECT coalesce(max(revision), 0) + 1 FROM keys)"
_LIVE = "name = ? AND revoked_at IS NULL"


def add_key(db: Sql, key: Key) -> bool:
    """Stores a key, or returns False if a live one has its name. Needs a serial write."""
    if db.execute(f"SELECT 1 FROM keys WHERE {_LIVE}", (key.name,)).fetchall():
        return False
    values = f"{'?, ' * len(Key.__struct_fields__)}{_NEXT_REVISION}"
    db.execute(f"INSERT INTO keys ({_COLUMNS}, revision) VALUES ({values})", astuple(key))
    return True


def revoke_key(db: Sql, name: str, now: float) -> bool:
    """Revokes a key, or returns False if no live one has this name. Needs a serial write."""
    revoke = f"UPDATE keys SET revoked_at = ?, revision = {_NEXT_REVISION} WHERE {_LIVE}"
    return db.execute(revoke, (now, name)).rowcount > 0


def keys_since(db: Sql, revision: int = 0) -> tuple[list[Key], int]:
    """The keys made or revoked after a revision, and the latest revision."""
    query = f"SELECT {_COLUMNS}, revision FROM keys WHERE revision > ? ORDER BY revision"
    rows = db.execute(query, (revision,)).fetchall()
    return [Key(*row[:-1]) for row in rows], rows[-1][-1] if rows else revision
