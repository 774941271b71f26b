"""Pointers, by which a session is found from a digest: that of a request, of a chat's history or of a write."""

import heapq
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from talentry.stores.counts import Execute

_MAX_IN_MEMORY = 100_000
_TABLES = (
    "TABLE talentry_pointers (key TEXT, id TEXT, session TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,"
    " seq BIGINT NOT NULL, answered DOUBLE PRECISION NOT NULL, PRIMARY KEY (key, id))",
    "INDEX talentry_pointers_by_age ON talentry_pointers (key, at)",
    "INDEX talentry_pointers_by_session ON talentry_pointers (session)",
)
_PUT = (
    "INSERT INTO talentry_pointers VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (key, id) DO UPDATE"
    " SET session = excluded.session, at = excluded.at, seq = excluded.seq, answered = excluded.answered"
)


class Pointer(NamedTuple):
    """It is written before what it points to, so only the session's events say whether that has happened."""

    key: str
    id: str
    """Tells the pointers of one key apart."""
    session: str
    at: float
    seq: int = 0
    """For a request to a run: how many events the session had when it came."""
    answered: float = 0.0
    """For a request: when its client was sent the answer, which no event records."""


def create_tables(execute: "Execute") -> None:
    for table in _TABLES:
        execute(f"CREATE {table}", ())


def find(execute: "Execute", key: str, last: int) -> list[Pointer]:
    statement = f"SELECT * FROM talentry_pointers WHERE key = ? ORDER BY at DESC LIMIT {last:d}"
    return [Pointer(*row) for row in execute(statement, (key,)).fetchall()]


def update(execute: "Execute", put: Sequence[Pointer], remove: Sequence[Pointer]) -> None:
    for pointer in remove:
        execute("DELETE FROM talentry_pointers WHERE key = ? AND id = ?", (pointer.key, pointer.id))
    for pointer in put:
        execute(_PUT, pointer)


class MemoryPointers:
    """The pointers of a store that has no table for them. Past a limit, those of the oldest sessions are dropped."""

    def __init__(self) -> None:
        self._by_key: dict[str, dict[str, Pointer]] = {}
        self._by_session: OrderedDict[str, set[tuple[str, str]]] = OrderedDict()
        self._lock = threading.RLock()

    def find(self, key: str, last: int) -> list[Pointer]:
        with self._lock:
            return heapq.nlargest(last, reversed(self._by_key.get(key, {}).values()), key=lambda pointer: pointer.at)

    def update(self, put: Sequence[Pointer], remove: Sequence[Pointer]) -> None:
        with self._lock:
            for pointer in (*remove, *put):
                self._remove(pointer.key, pointer.id)
            for pointer in put:
                self._by_key.setdefault(pointer.key, {})[pointer.id] = pointer
                self._by_session.setdefault(pointer.session, set()).add((pointer.key, pointer.id))
                self._by_session.move_to_end(pointer.session)
            while len(self._by_session) > _MAX_IN_MEMORY:
                self.forget(next(iter(self._by_session)))

    def forget(self, session: str) -> None:
        with self._lock:
            for key, id in list(self._by_session.get(session, ())):
                self._remove(key, id)

    def _remove(self, key: str, id: str) -> None:
        if pointer := self._by_key.get(key, {}).pop(id, None):
            self._by_session[pointer.session].remove((key, id))
            if not self._by_session[pointer.session]:
                del self._by_session[pointer.session]
            if not self._by_key[key]:
                del self._by_key[key]
