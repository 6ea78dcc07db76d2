"""The tables and their versions.

They are written for SQLite, with the types INTEGER, REAL, TEXT and BLOB, and translated for
PostgreSQL. `INTEGER PRIMARY KEY` numbers its rows. Every table but `meta` has a primary key.
"""

import secrets
from collections.abc import Callable

from proxy.storage import context, keys, meters, pauses
from proxy.storage.base import StorageError
from proxy.storage.database import Sql

SALT_BYTES = 32

_CORE = (
    "CREATE TABLE meta (salt BLOB NOT NULL, moving INTEGER NOT NULL DEFAULT 0)",
    """CREATE TABLE rewrites (
        key BLOB PRIMARY KEY, encoder TEXT NOT NULL, output_hash BLOB NOT NULL,
        detail BLOB NOT NULL, used_at REAL NOT NULL, announced_at REAL
    ) WITHOUT ROWID""",
    "CREATE INDEX rewrites_announced ON rewrites (announced_at) WHERE announced_at IS NOT NULL",
    """CREATE TABLE states (
        key BLOB PRIMARY KEY, used_at REAL NOT NULL, progress INTEGER NOT NULL, state BLOB NOT NULL
    )""",
    """CREATE TABLE calls (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, at REAL NOT NULL,
        conversation TEXT NOT NULL, record BLOB NOT NULL
    )""",
    "CREATE INDEX calls_by_time ON calls (at)",
    "CREATE INDEX calls_by_conversation ON calls (conversation)",
    "CREATE TABLE not_rolled_up (seq INTEGER NOT NULL, PRIMARY KEY (seq))",
    """CREATE TABLE unsettled (
        id TEXT PRIMARY KEY, at REAL NOT NULL, conversation TEXT NOT NULL, model TEXT NOT NULL,
        calls INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE rollups (
        dimension TEXT, subscription INTEGER, span INTEGER, start INTEGER, key TEXT,
        requests INTEGER, keepalives INTEGER, retries INTEGER, errors INTEGER,
        incomplete INTEGER, unpriced INTEGER, tool_search_off INTEGER,
        input_tokens INTEGER, cache_read_tokens INTEGER, cache_write_5m_tokens INTEGER,
        cache_write_1h_tokens INTEGER, output_tokens INTEGER, tokens_saved INTEGER,
        actual_usd REAL, baseline_usd REAL, saved_usd REAL,
        cache_markers_usd REAL, cache_lifetime_usd REAL, formats_usd REAL, trimming_usd REAL,
        routing_usd REAL, keepalive_usd REAL, keepalive_return_usd REAL,
        misses INTEGER, miss_tokens INTEGER, miss_usd REAL,
        PRIMARY KEY (dimension, subscription, span, start, key)
    ) WITHOUT ROWID""",
)

# Each entry takes the database from the version of its index to the next. Only ever append.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (*_CORE, *context.TABLES, *keys.TABLES, *meters.TABLES, *pauses.TABLES),
    (keys.ADD_EXPIRY,),
)
_NOT_NEEDED_TO_READ = {1}
"""The migrations, by index, without which a command that only reads still works."""

# What retention removes besides calls and rewrite records. Each takes the time to keep from.
EXPIRING: tuple[str, ...] = ("DELETE FROM unsettled WHERE at < ?", *context.EXPIRING)


def migrate(db: Sql, found: int, translate: Callable[[str], str] = str) -> int:
    """Upgrade from version `found`, in the caller's transaction. Returns the version reached."""
    for statements in MIGRATIONS[found:]:
        for statement in statements:
            db.execute(translate(statement))
    if found == 0:
        db.execute("INSERT INTO meta (salt) VALUES (?)", (secrets.token_bytes(SALT_BYTES),))
    return len(MIGRATIONS)


def refuse_newer(found: int, place: object) -> None:
    if found > len(MIGRATIONS):
        raise StorageError(
            f"{place} was written by a newer tokenthrift (schema version {found}; this one reads"
            f" up to {len(MIGRATIONS)}). Upgrade tokenthrift."
        )


def refuse_older(found: int, place: object) -> None:
    if set(range(found, len(MIGRATIONS))) - _NOT_NEEDED_TO_READ:
        raise StorageError(
            f"{place} is from an older tokenthrift. `tokenthrift serve` upgrades it."
        )
