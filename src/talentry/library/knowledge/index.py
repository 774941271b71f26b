"""An in-memory SQLite full-text index of a folder's passages, kept in sync with the folder."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from talentry._support import encodable
from talentry.errors import ToolError
from talentry.library.knowledge.passages import SUFFIXES, Passage, passages_of
from talentry.search.words import terms

MAX_FILES = 100_000
_SCHEMA = """
    CREATE TABLE passages (id INTEGER PRIMARY KEY, file TEXT, place TEXT, headings TEXT, text TEXT);
    CREATE INDEX by_file ON passages (file);
    CREATE VIRTUAL TABLE words USING fts5 (title, body, tokenize = ascii);
"""
_SEARCH = """
    SELECT file, place, headings, text
    FROM (SELECT rowid AS id, bm25(words, 2, 1) AS score FROM words WHERE words MATCH ? ORDER BY score, id LIMIT ?)
    JOIN passages USING (id) ORDER BY score, id
"""


class FolderIndex:
    """A thread-safe index. Each use first re-reads the files that have changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[str, tuple[Path, int, int]] = {}
        self._problems: dict[str, str] = {}
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(_SCHEMA)

    def search(self, query: str, limit: int) -> tuple[list[tuple[str, Passage]], dict[str, str]]:
        """Return the best passages with their files, and the files that could not be searched, with the cause."""
        # A term is only letters or digits, so no query is read as FTS5's syntax.
        wanted = " OR ".join(f'"{term}"' for term in dict.fromkeys(terms(query)))
        with self._lock:
            self._sync()
            rows = self._db.execute(_SEARCH, (wanted, limit)) if wanted else ()
            return [(file, Passage(*rest)) for file, *rest in rows], dict(self._problems)

    def document(self, file: str) -> list[Passage]:
        """Return a file's passages. They come from the index, so no name can lead out of the folder."""
        with self._lock:
            self._sync()
            if file not in self._stamps or file in self._problems:
                raise ToolError(f"{file} cannot be read: {self._problems.get(file, 'there is no such document')}.")
            rows = self._db.execute("SELECT place, headings, text FROM passages WHERE file = ? ORDER BY id", (file,))
            return [Passage(*row) for row in rows]

    def _sync(self) -> None:
        now = self._scan()
        with self._db:
            for name in sorted({name for name, _ in now.items() ^ self._stamps.items()}):
                self._db.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", (name,))
                self._db.execute("DELETE FROM passages WHERE file = ?", (name,))
                self._problems.pop(name, None)
                if name in now:
                    self._add(name, now[name][0])
        self._stamps = now

    def _add(self, name: str, file: Path) -> None:
        try:
            passages = passages_of(file)
        except (ValueError, OSError, ImportError) as error:
            self._problems[name] = str(error)
            return
        for passage in passages:
            row = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", (name, *map(encodable, passage)))
            title, body = terms(f"{name.rpartition('.')[0]} {passage.headings}"), terms(passage.text)
            words = (row.lastrowid, " ".join(title), " ".join(body))
            self._db.execute("INSERT INTO words (rowid, title, body) VALUES (?, ?, ?)", words)

    def _scan(self) -> dict[str, tuple[Path, int, int]]:
        stamps: dict[str, tuple[Path, int, int]] = {}
        for file in self._documents():
            if len(stamps) == MAX_FILES:
                raise ToolError(f"The knowledge base has more than {MAX_FILES:,} documents.")
            status = file.stat()
            stamps[encodable(file.relative_to(self._folder).as_posix())] = (file, status.st_ctime_ns, status.st_size)
        return stamps

    def _documents(self) -> Iterator[Path]:
        for folder, inner, names in os.walk(self._folder):
            inner[:] = [name for name in inner if not name.startswith(".") and name != "node_modules"]
            for file in (Path(folder, name) for name in names if name.lower().endswith(SUFFIXES) and name[0] != "."):
                if file.is_file() and (not file.is_symlink() or file.resolve().is_relative_to(self._folder)):
                    yield file
