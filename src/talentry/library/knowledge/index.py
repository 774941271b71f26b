"""An in-memory SQLite full-text index of a folder's passages, kept in sync with the folder."""

import contextlib
import logging
import os
import re
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from talentry._support import encodable, printable
from talentry.errors import ToolError
from talentry.library.knowledge.broken_words import rejoined, without_ligatures
from talentry.library.knowledge.passages import SUFFIXES, Passage, passages_of
from talentry.library.knowledge.unread import unread_summary
from talentry.library.pdf_text import SCANNED_PAGE
from talentry.search.words import terms

logger = logging.getLogger("talentry")
MAX_FILES = 100_000
_OPENING = re.compile(r"\A[\s\d]{0,20}[^\W\d_]+")
_SYSTEM_FOLDERS = ("node_modules", "__MACOSX")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_SCHEMA = """
    CREATE TABLE passages (id INTEGER PRIMARY KEY, file TEXT, place TEXT, headings TEXT, text TEXT, columns TEXT);
    CREATE INDEX by_file ON passages (file);
    CREATE VIRTUAL TABLE words USING fts5 (title, body, tokenize = ascii);
"""
_SEARCH = """
    SELECT file, place, headings, text, columns
    FROM (SELECT rowid AS id, bm25(words, 2, 1) AS score FROM words WHERE words MATCH ? ORDER BY score, id LIMIT ?)
    JOIN passages USING (id) ORDER BY score, id
"""


class FolderIndex:
    """A thread-safe index. Each use first re-reads the files that have changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps: dict[str, tuple[Path, int, int]] = {}
        self._problems: dict[str, str] = {}
        self._outside: set[Path] = set()
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(_SCHEMA)

    def search(self, query: str, limit: int) -> tuple[list[tuple[str, Passage]], dict[str, str]]:
        """Return the best passages with their files, and the files that could not be searched, with the cause."""
        # A term is only letters or digits, so no query is read as FTS5's syntax.
        wanted = " OR ".join(f'"{term}"' for term in dict.fromkeys(terms(f"{query} {rejoined(query)}")))
        with self._lock:
            self._sync()
            rows = self._db.execute(_SEARCH, (wanted, limit)) if wanted else ()
            return [(file, Passage(*rest)) for file, *rest in rows], dict(self._problems)

    def unread(self) -> dict[str, str]:
        """Return the files that could not be read, in whole or in part, with the cause."""
        with self._lock:
            self._sync()
            return dict(self._problems)

    def document(self, file: str) -> list[Passage]:
        """Return a file's passages. They come from the index, so no name can lead out of the folder."""
        with self._lock:
            self._sync()
            rows = self._db.execute("SELECT place, headings, text FROM passages WHERE file = ? ORDER BY id", (file,))
            passages = [Passage(*row) for row in rows]
            if not passages and (file not in self._stamps or file in self._problems):
                raise ToolError(f"{file} cannot be read: {self._problems.get(file, 'there is no such document')}.")
            return passages

    def _sync(self) -> None:
        now = self._scan()
        changed = sorted({name for name, _ in now.items() ^ self._stamps.items()})
        with self._db:
            for name in changed:
                self._db.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", (name,))
                self._db.execute("DELETE FROM passages WHERE file = ?", (name,))
                self._problems.pop(name, None)
                if name in now:
                    self._add(name, now[name][0])
        self._stamps = now
        if new := {name: self._problems[name] for name in changed if name in self._problems}:
            summary = printable(unread_summary(new, "unread_files()"))
            logger.warning("The knowledge base %s has files that it cannot read.\n%s", self._folder, summary)

    def _add(self, name: str, file: Path) -> None:
        try:
            if not file.is_file():
                raise ValueError("it is a broken link, a folder that cannot be listed, or no regular file")
            passages = passages_of(file)
        except (ValueError, OSError, ImportError) as error:
            self._problems[name] = encodable(str(error))
            return
        if scanned := [passage.place for passage in passages if passage.text == SCANNED_PAGE]:
            self._problems[name] = f"a scan needs OCR first, so there is no text on {', '.join(scanned)}"
        for passage, following in zip(passages, [*passages[1:], None], strict=False):
            stored = (without_ligatures(encodable(field)) for field in passage)
            row = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", (name, *stored))
            if passage.text != SCANNED_PAGE:
                title = f"{name.rpartition('.')[0]} {passage.headings}"
                # A word may be broken across two passages or pages.
                whole_words = rejoined(
                    "\n".join([passage.text, *(_OPENING.findall(following.text) if following else ())])
                )
                body = f"{passage.text} {whole_words}"
                words = (row.lastrowid, " ".join(terms(title)), " ".join(terms(body)))
                self._db.execute("INSERT INTO words (rowid, title, body) VALUES (?, ?, ?)", words)

    def _scan(self) -> dict[str, tuple[Path, int, int]]:
        stamps: dict[str, tuple[Path, int, int]] = {}
        documents = 0
        for file in self._files():
            name = encodable(file.relative_to(self._folder).as_posix())
            stamps[name] = (file, 0, 0)
            if name.lower().endswith(SUFFIXES):
                if (documents := documents + 1) > MAX_FILES:
                    raise ToolError(f"The knowledge base has more than {MAX_FILES:,} documents.")
                with contextlib.suppress(OSError):  # reading it will name the cause
                    status = file.stat()
                    stamps[name] = (file, status.st_ctime_ns, status.st_size)
        return stamps

    def _files(self) -> Iterator[Path]:
        """Yield every file that someone may expect to be searched, and each folder that cannot be listed."""
        failures: list[OSError] = []
        for folder, inner, names in os.walk(self._folder, onerror=failures.append):
            inner[:] = [name for name in inner if not name.startswith(".") and name not in _SYSTEM_FOLDERS]
            # Office keeps a lock file, ~$name, beside each open document.
            files = {name for name in names if not name.startswith((".", "~$")) and name.lower() not in _SYSTEM_FILES}
            for path in (Path(folder, name) for name in (*inner, *files)):
                if not self._leads_outside(path) and path.name in files:
                    yield path
        yield from (Path(failure.filename) for failure in failures)

    def _leads_outside(self, path: Path) -> bool:
        """Say whether this is a link out of the folder. The owner is told so once, and the model not at all."""
        if not path.is_symlink() or Path(os.path.realpath(path)).is_relative_to(self._folder):
            return False
        if path not in self._outside:
            self._outside.add(path)
            logger.warning("The knowledge base leaves out %s, a link that leads out of it.", printable(str(path)))
        return True
