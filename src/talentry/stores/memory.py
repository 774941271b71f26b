"""The default store: bounded, shared by threads, and gone with the process."""

import contextlib
import threading
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

from talentry.errors import DefinitionError, RunNotFound, SessionError
from talentry.stores import accounts, watches
from talentry.stores.memory_runs import RunLists
from talentry.stores.memory_shared import Copy, SharedCopies
from talentry.stores.queues import Queues
from talentry.stores.store import (
    Reservation,
    RunQuery,
    RunRow,
    Store,
    conflict,
    settles_call,
    status_set_by,
)
from talentry.tools.claims import Definition
from talentry.trace import codec
from talentry.trace.events import DECIDED, Event, RunEnded, RunStarted

if TYPE_CHECKING:
    import sqlite3

    from talentry.stores.memory_search import MemorySearchIndex


@dataclass(slots=True)
class _SessionLog:
    events: list[Event] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)
    waiting: set[str] = field(default_factory=set)
    copies: list[Copy] = field(default_factory=list)
    size: int = 0
    """The bytes of the first `measured` events, without their shared copies."""
    measured: int = 0


class _IdleSessions:
    """The sessions of one kind that may be dropped, least recently used first."""

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self._max_count, self._max_bytes = max_count, max_bytes
        self._logs: OrderedDict[str, _SessionLog] = OrderedDict()
        self._users: dict[bytes, int] = {}
        self._size = 0

    def add(self, session: str, log: _SessionLog) -> None:
        self._logs[session] = log
        self._count(log, 1)

    def discard(self, session: str) -> None:
        if log := self._logs.pop(session, None):
            self._count(log, -1)

    def one_too_many(self) -> str | None:
        """Return the session to drop next. The latest one stays, whatever its size."""
        is_full = len(self._logs) > self._max_count or (self._size > self._max_bytes and len(self._logs) > 1)
        return next(iter(self._logs)) if is_full else None

    def _count(self, log: _SessionLog, sign: int) -> None:
        self._size += sign * log.size
        for copy in log.copies:
            before = self._users.pop(copy.digest, 0)
            if after := before + sign:
                self._users[copy.digest] = after
            self._size += copy.size * (bool(after) - bool(before))


class MemoryStore(Store):
    """A store in memory. It drops the least recently used sessions, but never a waiting run or a store-wide count.

    Args:
        max_sessions: How many idle sessions with a name to keep.
        max_session_bytes: About how much memory they may take together.
        max_lone_runs: How many finished runs without a session to keep.
        max_lone_bytes: About how much memory they may take together.
    """

    def __init__(
        self,
        *,
        max_sessions: int = 10_000,
        max_session_bytes: int = 2**30,
        max_lone_runs: int = 2_000,
        max_lone_bytes: int = 64 * 2**20,
    ) -> None:
        if min(max_sessions, max_session_bytes, max_lone_runs, max_lone_bytes) < 1:
            raise DefinitionError("A MemoryStore has to keep at least one session and one lone run.")
        self._logs: dict[str, _SessionLog] = {}
        self._runs = RunLists()
        self._starts: dict[str, tuple[str, RunStarted]] = {}
        self._copies = SharedCopies()
        self._idle_named = _IdleSessions(max_sessions, max_session_bytes)
        self._idle_lone = _IdleSessions(max_lone_runs, max_lone_bytes)
        self._dropped: sqlite3.Connection | None = None
        self._index: MemorySearchIndex | None = None
        self._db: sqlite3.Connection | None = None
        self._queues = Queues()
        self._lock = threading.RLock()

    @property
    def search_index(self) -> "MemorySearchIndex":
        from talentry.stores.memory_search import MemorySearchIndex

        with self._lock:
            self._index = self._index or MemorySearchIndex(self._connect(":memory:"), self._lock, self._lengths())
            return self._index

    @contextlib.asynccontextmanager
    async def hold(self, session: str) -> AsyncIterator[None]:
        async with self._queues.turn(session):
            with self._lock:
                self._set_busy(session)
            try:
                yield
            finally:
                self._set_idle(session)

    async def load(self, session: str, start: int = 0) -> Sequence[Event]:
        with self._lock:
            if session not in self._logs and self._was_dropped(session):
                # Starting afresh in silence would reset the session's limits.
                raise SessionError(
                    f"Session {session!r} was dropped from memory. Start a new one, "
                    "or raise the MemoryStore's max_sessions or max_session_bytes."
                )
            return self._logs[session].events[start:] if session in self._logs else []

    async def append(self, session: str, events: Sequence[Event], reservation: Reservation | None = None) -> None:
        with self._lock:
            log = self._logs.get(session) or _SessionLog()
            if events[0].seq != len(log.events):
                raise conflict(session)
            if self._db is not None or (reservation is not None and not reservation.is_release):
                with self._accounts() as db:
                    accounts.account_for(db.execute, events, reservation, self._attrs_of)
            self._add(session, log, events)

    async def rewrite(self, session: str, length: int, events: Sequence[Event], name: str) -> None:
        with self._lock:
            self._remove(session)
            self._add(name, _SessionLog(), events)
            self._set_idle(name)

    async def define(self, definitions: Sequence[Definition]) -> list[Definition]:
        with self._lock, self._accounts() as db:
            return watches.define(db.execute, definitions, self._calls_of)

    async def version(self) -> int:
        with self._lock:
            return watches.version(self._accounts().execute)

    async def session_of(self, run_id: str) -> str:
        if found := self._starts.get(run_id):
            return found[0]
        raise RunNotFound(f"This store has no run {run_id!r}.")

    async def runs(self, **query: Unpack[RunQuery]) -> list[RunRow]:
        with self._lock:
            return self._runs.find(query)

    async def delete(self, session: str) -> None:
        with self._lock:
            self._remove(session)

    def _add(self, session: str, log: _SessionLog, events: Sequence[Event]) -> None:
        self._logs[session] = log
        log.events += events
        for event in events:
            if isinstance(event, RunStarted):
                self._starts[event.run_id] = session, event
                (log.nested if event.parent_id else log.runs).append(event.run_id)
                if not event.parent_id:
                    self._runs.add(session, event)
            elif not event.parent_id and (status := status_set_by(event)):
                self._runs.set_status(event.run_id, status, settles_call(event))
                if isinstance(event, RunEnded):
                    (log.waiting.add if event.pending or event.cause == DECIDED else log.waiting.discard)(event.run_id)
        if self._index is not None:
            self._index.grow(session, len(log.events))

    def _remove(self, session: str) -> None:
        self._set_busy(session)
        log = self._logs.pop(session, _SessionLog())
        self._pointers.forget(session)
        for run_id in log.runs:
            self._runs.remove(run_id)
        for run_id in (*log.runs, *log.nested):
            del self._starts[run_id]
        for copy in log.copies:
            self._copies.release(copy)
        if self._index is not None:
            self._index.remove(session)

    def _lengths(self) -> dict[str, int]:
        return {session: len(log.events) for session, log in self._logs.items()}

    def _connect(self, name: str) -> "sqlite3.Connection":
        import sqlite3

        db = sqlite3.connect(name, check_same_thread=False)
        weakref.finalize(self, db.close)
        return db

    def _accounts(self) -> "sqlite3.Connection":
        """Open the in-memory database for store-wide rules. Most programs have none, and never do."""
        if self._db is None:
            self._db = self._connect(":memory:")
            accounts.create_tables(self._db.execute)
        return self._db

    def _attrs_of(self, run_id: str) -> Mapping[str, Any]:
        return self._starts[run_id][1].attrs if run_id in self._starts else {}

    def _calls_of(self, tool: str) -> Iterator[Event]:
        return (event for log in self._logs.values() for event in log.events)

    def _set_busy(self, session: str) -> None:
        self._idle_named.discard(session)
        self._idle_lone.discard(session)

    def _set_idle(self, session: str) -> None:
        with self._lock:
            self._set_busy(session)
            if (log := self._logs.get(session)) is None:
                return
            self._measure(log)
            if log.waiting:
                return
            idle = self._idle_lone if log.runs == [session] else self._idle_named
            idle.add(session, log)
            while (oldest := idle.one_too_many()) and (idle is self._idle_lone or self._note_dropped(oldest)):
                self._remove(oldest)
                self.live_runs.uncache(oldest)

    def _measure(self, log: _SessionLog) -> None:
        """Have the new events share their repeated values, and add the rest of them to the size."""
        own: list[object] = []
        for event in log.events[log.measured :]:
            if not (names := codec.REPEATED_FIELDS.get(type(event))):
                own.append(event)
            for name in names or ():
                if (copy := self._copies.share(event, name)) is None:
                    own.append(getattr(event, name))
                elif any(copy is held for held in log.copies):
                    self._copies.release(copy)
                else:
                    log.copies.append(copy)
        log.size, log.measured = log.size + codec.size_of(own), len(log.events)

    def _note_dropped(self, session: str) -> bool:
        """Remember the name for good, or return False. SQLite moves the hashes to a temporary file past 2 MB."""
        import sqlite3

        try:
            if self._dropped is None:
                (db := self._connect("")).execute("CREATE TABLE dropped (hash INTEGER PRIMARY KEY)")
                self._dropped = db
            with self._dropped as db:
                db.execute("INSERT OR IGNORE INTO dropped VALUES (?)", (hash(session),))
        except sqlite3.Error:
            return False
        return True

    def _was_dropped(self, session: str) -> bool:
        query = "SELECT 1 FROM dropped WHERE hash = ?"
        return self._dropped is not None and bool(self._dropped.execute(query, (hash(session),)).fetchall())
