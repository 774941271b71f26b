"""A SQLite file, opened read-only."""

import sqlite3
import time
from pathlib import Path

import sqlalchemy

from talentry.library.sql.database import EngineDatabase

MAX_VALUE_BYTES = 16 * 2**20
_READ_PRAGMAS = frozenset(
    {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list", "data_version"}
)


class SQLite(EngineDatabase):
    dialect = "SQLite"

    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__(timeout)
        self._uri = f"{path.as_uri()}?mode=ro"
        self.engine = sqlalchemy.create_engine("sqlite://", creator=self._open, poolclass=sqlalchemy.NullPool)

    def _open(self) -> sqlite3.Connection:
        return sqlite3.connect(self._uri, uri=True, timeout=self.timeout)

    def _confine(self, db: sqlite3.Connection) -> None:
        db.execute("PRAGMA query_only = ON")  # mode=ro leaves temporary tables
        db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH and VACUUM INTO are the ways to other files
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)

    def _cursor(self, db: sqlite3.Connection) -> sqlite3.Cursor:
        deadline = time.monotonic() + self.timeout
        db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        db.set_authorizer(_no_settings)
        return db.cursor()

    def _is_timeout(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT


def _no_settings(action: int, name: str | None, *details: str | None) -> int:
    """Deny all pragmas but those that only read, since some settings hold for the whole process."""
    is_setting = action == sqlite3.SQLITE_PRAGMA and (name or "").lower() not in _READ_PRAGMAS
    return sqlite3.SQLITE_DENY if is_setting else sqlite3.SQLITE_OK
