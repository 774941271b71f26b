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
from talentry.stores.queues import Queues
from talentry.stores.store import (
    Reservation,
    RunQuery,
    RunRow,
    Store,
    conflict,
    owner_filter,
    owner_keys,
    settles_call,
    status_set_by,
)
from talentry.tools.claims import Definition
from talentry.trace.events import DECIDED, Event, RunEnded, RunStarted

if TYPE_CHECKING:
    import sqlite3


@dataclass(slots=True)
class _SessionLog:
    events: list[Event] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)
    waiting: set[str] = field(default_factory=set)


class MemoryStore(Store):
    """A store in memory. It drops the least recently used sessions, but never a waiting run or a store-wide count.

    Args:
        max_sessions: How many idle sessions with a name to keep.
        max_lone_runs: How many finished runs without a session to keep.
    """

    def __init__(self, *, max_sessions: int = 10_000, max_lone_runs: int = 2_000) -> None:
        if min(max_sessions, max_lone_runs) < 1:
            raise DefinitionError("A MemoryStore has to keep at least one session and one lone run.")
        self._logs: dict[str, _SessionLog] = {}
        self._runs: dict[str, RunRow] = {}
        self._owners: dict[str, dict[str, str]] = {}
        self._nested: dict[str, str] = {}
        self._call_keys: dict[str, str] = {}
        self._by_call: dict[str, dict[str, None]] = {}
        self._idle_named: OrderedDict[str, None] = OrderedDict()
        self._idle_lone: OrderedDict[str, None] = OrderedDict()
        self._max_sessions = max_sessions
        self._max_lone_runs = max_lone_runs
        self._dropped: set[int] = set()
        self._attrs: dict[str, Mapping[str, Any]] = {}
        self._db: sqlite3.Connection | None = None
        self._queues = Queues()
        self._lock = threading.RLock()

    @contextlib.asynccontextmanager
    async def hold(self, session: str) -> AsyncIterator[None]:
        async with self._queues.turn(session):
            with self._lock:
                self._idle_named.pop(session, None)
                self._idle_lone.pop(session, None)
            try:
                yield
            finally:
                self._set_idle(session)

    async def load(self, session: str, start: int = 0) -> Sequence[Event]:
        with self._lock:
            if hash(session) in self._dropped:
                # Starting afresh in silence would reset the session's limits.
                raise SessionError(
                    f"Session {session!r} was dropped from memory. Start a new one, or raise max_sessions."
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
        if session := row.session if (row := self._runs.get(run_id)) else self._nested.get(run_id):
            return session
        raise RunNotFound(f"This store has no run {run_id!r}.")

    async def runs(self, **query: Unpack[RunQuery]) -> list[RunRow]:
        session, before, keys = query.get("session"), query.get("before"), owner_filter(query).items()
        call = query.get("call")
        with self._lock:
            among = self._runs if session is None else self._logs.get(session, _SessionLog()).runs
            ids = [run_id for run_id in self._by_call.get(call, ()) if run_id in among] if call else list(among)
            if before is not None:
                ids = ids[: ids.index(before)] if before in ids else []
            rows = [self._runs[run_id] for run_id in ids if keys <= self._owners[run_id].items()]
        agent, status, last = query.get("agent"), query.get("status"), query.get("last")
        rows = [row for row in rows if agent in (None, row.agent) and status in (None, row.status)]
        return rows if last is None else rows[max(0, len(rows) - last) :]

    async def delete(self, session: str) -> None:
        with self._lock:
            self._idle_named.pop(session, None)
            self._idle_lone.pop(session, None)
            self._remove(session)

    def _add(self, session: str, log: _SessionLog, events: Sequence[Event]) -> None:
        self._logs[session] = log
        log.events += events
        for event in events:
            if isinstance(event, RunStarted):
                self._attrs[event.run_id] = event.attrs
            if event.parent_id:
                if isinstance(event, RunStarted):
                    log.nested.append(event.run_id)
                    self._nested[event.run_id] = session
                continue
            if isinstance(event, RunStarted):
                log.runs.append(event.run_id)
                self._runs[event.run_id] = RunRow(event.run_id, session, event.agent, "running", event.time)
                self._owners[event.run_id] = owner_keys(event.attrs)
                if event.call_key:
                    self._call_keys[event.run_id] = event.call_key
                    self._by_call.setdefault(event.call_key, {})[event.run_id] = None
            elif status := status_set_by(event):
                self._runs[event.run_id] = self._runs[event.run_id]._replace(status=status)
                if settles_call(event):
                    self._forget_call(event.run_id)
            if isinstance(event, RunEnded):
                (log.waiting.add if event.pending or event.cause == DECIDED else log.waiting.discard)(event.run_id)

    def _remove(self, session: str) -> None:
        log = self._logs.pop(session, _SessionLog())
        self._pointers.forget(session)
        for run_id in log.runs:
            del self._runs[run_id], self._owners[run_id], self._attrs[run_id]
            self._forget_call(run_id)
        for run_id in log.nested:
            del self._nested[run_id], self._attrs[run_id]

    def _forget_call(self, run_id: str) -> None:
        if key := self._call_keys.pop(run_id, None):
            del self._by_call[key][run_id]
            if not self._by_call[key]:
                del self._by_call[key]

    def _accounts(self) -> "sqlite3.Connection":
        """Open the in-memory database for store-wide rules. Most programs have none, and never do."""
        if self._db is None:
            import sqlite3

            self._db = sqlite3.connect(":memory:", check_same_thread=False)
            weakref.finalize(self, self._db.close)
            accounts.create_tables(self._db.execute)
        return self._db

    def _attrs_of(self, run_id: str) -> Mapping[str, Any]:
        return self._attrs.get(run_id, {})

    def _calls_of(self, tool: str) -> Iterator[Event]:
        return (event for log in self._logs.values() for event in log.events)

    def _set_idle(self, session: str) -> None:
        with self._lock:
            log = self._logs.get(session)
            if log is None or log.waiting:
                return
            lone = log.runs == [session]
            idle, limit = (self._idle_lone, self._max_lone_runs) if lone else (self._idle_named, self._max_sessions)
            idle[session] = None
            if len(idle) > limit:
                oldest, _ = idle.popitem(last=False)
                self._remove(oldest)
                if not lone:
                    self._dropped.add(hash(oldest))
