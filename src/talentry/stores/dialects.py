"""The few words in which the SQL of SQLite and of PostgreSQL differ."""

from typing import NamedTuple


class Dialect(NamedTuple):
    serial: str
    """The type of a primary key that numbers the rows."""
    bytewise: str
    """The collation that sorts text by its bytes."""
    clustered: str
    """Keeps a table in the order of its primary key."""
    elements: str
    """The table, with a column `value`, of the strings in the JSON array `{}`."""
    keeping: str
    """Keeps the selected rows from being deleted until the transaction ends."""
    owning: str
    """Waits for those who keep the selected rows, and holds back others."""


SQLITE = Dialect("INTEGER PRIMARY KEY", "BINARY", "WITHOUT ROWID", "json_each({})", "", "")
POSTGRES = Dialect(
    "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    '"C"',
    "",
    "json_array_elements_text({}::json)",
    "FOR KEY SHARE",
    "FOR UPDATE",
)
