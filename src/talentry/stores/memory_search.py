"""The search index of the memory store, which exists from the first search on."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from talentry.stores.counts import Execute
from talentry.stores.dialects import SQLITE
from talentry.stores.search_index import Behind, SearchIndex, T, Update, create_tables, remove_session, replace_entries


@dataclass(slots=True, eq=False)
class _Progress:
    length: int = 0
    indexed: int = 0


class MemorySearchIndex(SearchIndex):
    def __init__(self, db: sqlite3.Connection, lock: AbstractContextManager[Any], lengths: Mapping[str, int]) -> None:
        super().__init__(SQLITE)
        self._db, self._lock = db, lock
        self._progress = {session: _Progress(length) for session, length in lengths.items()}
        self._behind = dict(self._progress)
        db.execute("PRAGMA secure_delete = ON")
        create_tables(db.execute, SQLITE)

    def grow(self, session: str, length: int) -> None:
        self._behind[session] = self._progress.setdefault(session, _Progress())
        self._behind[session].length = length

    def remove(self, session: str) -> None:
        self._behind.pop(session, None)
        if self._progress.pop(session, _Progress()).indexed:
            with self._db:
                remove_session(self._db.execute, SQLITE, session)

    async def backlog(self, owner: Mapping[str, Any] | None) -> list[str]:
        with self._lock:
            return list(self._behind)

    async def behind(self, sessions: Sequence[str]) -> list[Behind]:
        with self._lock:
            return [Behind(name, found.indexed, found) for name in sessions if (found := self._behind.get(name))]

    async def write(self, updates: Sequence[Update]) -> None:
        with self._lock, self._db:
            for update in updates:
                progress = self._behind.get(session := update.behind.session)
                if progress and progress is update.behind.generation and progress.indexed <= update.length:
                    behind = update.behind._replace(indexed=progress.indexed)
                    replace_entries(self._db.execute, SQLITE, [update._replace(behind=behind)])
                    progress.indexed = update.length
                    if progress.indexed == progress.length:
                        del self._behind[session]

    async def _read(self, work: Callable[[Execute], T]) -> T:
        with self._lock:
            return work(self._db.execute)
