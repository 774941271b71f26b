"""What the SQLite and PostgreSQL stores share: the tables, and the statements on them."""

import asyncio
import contextlib
import hashlib
import random
import re
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar, Unpack

from talentry.errors import RunNotFound
from talentry.stores import accounts, counts, watches
from talentry.stores.counts import Execute
from talentry.stores.queues import Queues
from talentry.stores.store import (
    Reservation,
    RunQuery,
    RunRow,
    Store,
    conflict,
    owner_filter,
    owner_keys,
    status_set_by,
)
from talentry.tools.claims import Definition, OldCounts
from talentry.trace import codec
from talentry.trace import events as ev

T = TypeVar("T")

_TABLES = (
    "talentry_events (session TEXT, number BIGINT, body TEXT NOT NULL, PRIMARY KEY (session, number))",
    "talentry_runs (id TEXT PRIMARY KEY, session TEXT NOT NULL, agent TEXT NOT NULL, status TEXT NOT NULL,"
    " started DOUBLE PRECISION NOT NULL, seq BIGINT NOT NULL, parent TEXT, tenant_key TEXT, user_key TEXT)",
)
STORE_VERSION = 2
_INDEXES = {"session": "session", "status": "status", "age": "started", "owner": "tenant_key, user_key, started"}
_OLDER = "(started, seq, id) < (SELECT started, seq, id FROM talentry_runs WHERE id = ?)"
_RUN_STARTED = (
    "SELECT body FROM talentry_runs r JOIN talentry_events e ON e.session = r.session AND number = seq WHERE id = ?"
)
_APPEND = (
    "INSERT INTO talentry_events SELECT ?, ?, ?"
    " WHERE ? = 0 OR EXISTS (SELECT 1 FROM talentry_events WHERE session = ? AND number = ?) ON CONFLICT DO NOTHING"
)
Work = Callable[[Execute, bool], T]
"""A transaction's body. Its second argument says that an earlier try was cut off, and may have been committed."""


class SQLStore(Store):
    """The base of the SQL stores. Drivers block, so work runs on a thread, which also lets any event loop use it."""

    @property
    @abstractmethod
    def _queues(self) -> Queues: ...

    @abstractmethod
    def _threads(self) -> Executor: ...

    @abstractmethod
    def _transact(self, work: Work[T], writes: bool, durable: bool) -> T: ...

    @abstractmethod
    async def _try_lock(self, key: int) -> bool: ...

    @abstractmethod
    async def _unlock(self, key: int) -> None:
        """Release the lock. Do nothing if it is not held."""

    @abstractmethod
    def _lock_definitions(self, execute: Execute) -> None:
        """Wait for the appends that have read the definitions, and hold back others: a new watch must miss no call."""

    @contextlib.asynccontextmanager
    async def hold(self, session: str) -> AsyncIterator[None]:
        key = int.from_bytes(hashlib.sha256(session.encode()).digest()[:8]) >> 2
        async with self._queues.turn(session):
            try:
                pause = 0.005
                while not await self._try_lock(key):  # noqa: ASYNC110 - another process has it
                    await asyncio.sleep(pause := min(pause * random.uniform(1, 2), 0.2))
                yield
            finally:
                await self._unlock(key)

    async def load(self, session: str, start: int = 0) -> Sequence[ev.Event]:
        def read(execute: Execute, is_retry: bool) -> list[ev.Event]:
            rows = execute(
                "SELECT body FROM talentry_events WHERE session = ? AND number >= ? ORDER BY number", (session, start)
            )
            return [codec.decode(body) for (body,) in rows.fetchall()]

        return await self._do(read)

    async def append(self, session: str, events: Sequence[ev.Event], reservation: Reservation | None = None) -> None:
        bodies = [codec.encode(event).decode() for event in events]

        def write(execute: Execute, is_retry: bool) -> None:
            find = "SELECT 1 FROM talentry_events WHERE session = ? AND number = ? AND body = ?"
            for event, body in zip(events, bodies, strict=True):
                if not execute(_APPEND, (session, event.seq, body, event.seq, session, event.seq - 1)).rowcount:
                    if is_retry and execute(find, (session, event.seq, body)).fetchall():
                        return
                    raise conflict(session)
                _index(execute, session, event)
            accounts.account_for(execute, events, reservation, partial(_attrs_of, execute))

        await self._do(write, writes=True, durable=any(map(_must_survive_power_loss, events)))

    async def define(self, definitions: Sequence[Definition]) -> list[Definition]:
        def write(execute: Execute, is_retry: bool) -> list[Definition]:
            self._lock_definitions(execute)
            return watches.define(execute, definitions, partial(_calls_of, execute))

        stored = await self._do(lambda execute, is_retry: watches.definitions(execute))
        return stored if set(definitions) <= set(stored) else await self._do(write, writes=True, durable=True)

    async def version(self) -> int:
        return await self._do(lambda execute, is_retry: watches.version(execute))

    async def session_of(self, run_id: str) -> str:
        if rows := await self._select("SELECT session FROM talentry_runs WHERE id = ?", [run_id]):
            return str(rows[0][0])
        raise RunNotFound(f"This store has no run {run_id!r}.")

    async def runs(self, **query: Unpack[RunQuery]) -> list[RunRow]:
        wanted = {f"{name} = ?": value for name in ("session", "agent", "status") if (value := query.get(name))}
        wanted |= {f"{name}_key = ?": key for name, key in owner_filter(query).items()}
        if (before := query.get("before")) is not None:
            wanted[_OLDER] = before
        where, last = " AND ".join(["parent IS NULL", *wanted]), query.get("last")
        statement = (
            f"SELECT id, session, agent, status, started FROM talentry_runs WHERE {where}"
            f" ORDER BY started DESC, seq DESC, id DESC{'' if last is None else f' LIMIT {last:d}'}"
        )
        return [RunRow(*row) for row in reversed(await self._select(statement, list(wanted.values())))]

    async def delete(self, session: str) -> None:
        def remove(execute: Execute, is_retry: bool) -> None:
            for table in ("talentry_events", "talentry_runs"):
                execute(f"DELETE FROM {table} WHERE session = ?", (session,))

        await self._do(remove, writes=True, durable=True)

    async def _select(self, query: str, values: Sequence[Any]) -> list[Any]:
        return await self._do(lambda execute, is_retry: execute(query, values).fetchall())

    async def _do(self, work: Work[T], writes: bool = False, durable: bool = False) -> T:
        return await run_to_completion(self._threads(), self._transact, work, writes, durable)


async def run_to_completion(threads: Executor, function: Callable[..., T], *args: Any) -> T:
    """Run `function` on a thread. A cancellation waits for it, so the caller finds all or nothing done."""
    future = asyncio.get_running_loop().run_in_executor(threads, function, *args)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()
        raise


def prepare(execute: Execute) -> None:
    """Create the tables, or bring those that are there up to date. It is one transaction, so it cannot half happen."""
    execute("CREATE TABLE IF NOT EXISTS talentry_format (version INTEGER NOT NULL)", ())
    found = next((row[0] for row in execute("SELECT version FROM talentry_format", ()).fetchall()), None)
    if found is None:
        for table in _TABLES:
            execute(f"CREATE TABLE {table}", ())
        for name, columns in _INDEXES.items():
            execute(f"CREATE INDEX talentry_runs_by_{name} ON talentry_runs ({columns})", ())
        accounts.create_tables(execute)
        execute("INSERT INTO talentry_format VALUES (?)", (STORE_VERSION,))
    elif found == 1:
        _migrate_from_1(execute)
    else:
        codec.check_version(found, STORE_VERSION)


def _migrate_from_1(execute: Execute) -> None:
    # A process of release 0.1.0 that still runs would make calls that no watch sees. Without its column it can neither
    # read nor append. This comes first, as it also waits for the appends that are under way.
    execute("ALTER TABLE talentry_events RENAME COLUMN seq TO number", ())
    accounts.create_tables(execute)
    # They have no time, so a window takes them to be from now.
    moving = "INSERT INTO talentry_uses SELECT call_id, key, amount, 'effects', ?, NULL FROM talentry_holdings"
    if execute(moving, (time.time(),)).rowcount:
        watches.define(execute, [OldCounts()], lambda tool: ())
    execute("INSERT INTO talentry_sums SELECT key, '', ?, total FROM talentry_totals", (counts.EVER,))
    for table in ("talentry_holdings", "talentry_totals"):
        execute(f"DROP TABLE {table}", ())
    execute("UPDATE talentry_format SET version = 2", ())


def _must_survive_power_loss(event: ev.Event) -> bool:
    """Return whether the event has to be synced to disk, which also syncs all events before it."""
    return isinstance(event, ev.RunEnded | ev.CallDecided) or (
        isinstance(event, ev.CallStarted) and not event.read_only
    )


def _index(execute: Execute, session: str, event: ev.Event) -> None:
    if isinstance(event, ev.RunStarted):
        row = event.run_id, session, event.agent, event.time, event.seq, event.parent_id
        execute(
            "INSERT INTO talentry_runs VALUES (?, ?, ?, 'running', ?, ?, ?, ?, ?)",
            (*row, *owner_keys(event.attrs).values()),
        )
    elif status := status_set_by(event):
        execute("UPDATE talentry_runs SET status = ? WHERE id = ?", (status, event.run_id))


def _attrs_of(execute: Execute, run_id: str) -> Mapping[str, Any]:
    rows = execute(_RUN_STARTED, (run_id,)).fetchall()
    return getattr(codec.decode(rows[0][0]), "attrs", {}) if rows else {}


def _calls_of(execute: Execute, tool: str) -> Iterator[ev.Event]:
    """Yield the stored events of the tool's calls and the starts of their runs, and perhaps some others."""
    mention = '%"Call%', f"%{re.sub(r'[^A-Za-z0-9]', '%', tool)}%"
    is_call = "substr(body, 1, 16) LIKE ? AND body LIKE ?"
    statement = (
        f"SELECT body FROM talentry_events WHERE session IN (SELECT session FROM talentry_events WHERE {is_call})"
        f" AND ({is_call} OR substr(body, 1, 24) LIKE ?) ORDER BY session, number"
    )
    return (codec.decode(body) for (body,) in execute(statement, (*mention, *mention, '%"RunStarted%')).fetchall())
