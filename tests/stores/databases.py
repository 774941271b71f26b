"""Plain connections to a store's database."""

import contextlib
import sqlite3
from pathlib import Path

import psycopg


def connect(url):
    if not url.startswith("sqlite:///"):
        return psycopg.connect(url, autocommit=True)
    path = Path(url.removeprefix("sqlite:///"))
    path.parent.mkdir(exist_ok=True)
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def restore(url, dump):
    """Load a dump. Version 1 had the same statements for both databases."""
    with connect(url) as db:
        getattr(db, "executescript", db.execute)(dump.read_text(encoding="utf-8"))
