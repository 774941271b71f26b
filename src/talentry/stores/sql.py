"""What the SQLite and PostgreSQL stores share: the tables, and the statements on them."""

import asyncio
import contextlib
import hashlib
import random
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Executor
from decimal import Decimal
from typing import Any, Protocol, TypeVar, Unpack

from talentry.errors import RunNotFound
from talentry.stores.queues import Queues
from talentry.stores.store import (
    LimitReached,
    Reservation,
    RunQuery,
    RunRow,
    Store,
    conflict,
    owner_filter,
    owner_keys,
    status_set_by,
)
from talentry.trace import codec
from talentry.trace import events as ev

T = TypeVar("T")

_TABLES = (
    "talentry_events (session TEXT, seq BIGINT, body TEXT NOT NULL, PRIMARY KEY (session, seq))",
    "talentry_runs (id TEXT PRIMARY KEY, session TEXT NOT NULL, agent TEXT NOT NULL, status TEXT NOT NULL,"
    " started DOUBLE PRECISION NOT NULL, seq BIGINT NOT NULL, parent TEXT, tenant_key TEXT, user_key TEXT)",
    # Amounts are text, so that they stay exact. Keys are hashes, so that a deleted session leaves no value behind.
    "talentry_holdings (call_id TEXT, key TEXT, amount TEXT NOT NULL, PRIMARY KEY (call_id, key))",
    "talentry_totals (key TEXT PRIMARY KEY, total TEXT NOT NULL)",
)
_INDEXES = {"session": "session", "status": "status", "age": "started", "owner": "tenant_key, user_key, started"}
_OLDER = "(started, seq, id) < (SELECT started, seq, id FROM talentry_runs WHERE id = ?)"
_APPEND = (
    "INSERT INTO talentry_events SELECT ?, ?, ?"
    " WHERE ? = 0 OR EXISTS (SELECT 1 FROM talentry_events WHERE session = ? AND seq = ?) ON CONFLICT DO NOTHING"
)
# The update changes nothing, and locks the row until the transaction ends.
_LOCK_TOTAL = (
    "INSERT INTO talentry_totals VALUES (?, '0') ON CONFLICT (key) DO UPDATE SET total = talentry_totals.total"
    " RETURNING total"
)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


Execute = Callable[[str, Sequence[Any]], Cursor]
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
                "SELECT body FROM talentry_events WHERE session = ? AND seq >= ? ORDER BY seq", (session, start)
            )
            return [codec.decode(body) for (body,) in rows.fetchall()]

        return await self._do(read)

    async def append(self, session: str, events: Sequence[ev.Event], reservation: Reservation | None = None) -> None:
        bodies = [codec.encode(event).decode() for event in events]

        def write(execute: Execute, is_retry: bool) -> None:
            find = "SELECT 1 FROM talentry_events WHERE session = ? AND seq = ? AND body = ?"
            for event, body in zip(events, bodies, strict=True):
                if not execute(_APPEND, (session, event.seq, body, event.seq, session, event.seq - 1)).rowcount:
                    if is_retry and execute(find, (session, event.seq, body)).fetchall():
                        return
                    raise conflict(session)
                _index(execute, session, event)
            if reservation is not None:
                _reserve(execute, reservation)

        await self._do(write, writes=True, durable=any(map(_must_survive_power_loss, events)))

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
    """Create the tables, or check the format of those that are there."""
    execute("CREATE TABLE IF NOT EXISTS talentry_format (version INTEGER NOT NULL)", ())
    if rows := execute("SELECT version FROM talentry_format", ()).fetchall():
        return codec.check_version(rows[0][0])
    for table in _TABLES:
        execute(f"CREATE TABLE {table}", ())
    for name, columns in _INDEXES.items():
        execute(f"CREATE INDEX talentry_runs_by_{name} ON talentry_runs ({columns})", ())
    execute("INSERT INTO talentry_format VALUES (?)", (ev.FORMAT_VERSION,))
    return None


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


def _reserve(execute: Execute, reservation: Reservation) -> None:
    call_id = reservation.call_id
    rows = execute("DELETE FROM talentry_holdings WHERE call_id = ? RETURNING key, amount", (call_id,)).fetchall()
    held = {key: Decimal(amount) for key, amount in rows}
    wanted = {claim.key: claim.amount for claim in reservation.claims}
    # In one order everywhere, so that two transactions cannot wait for each other.
    totals = {
        key: Decimal(execute(_LOCK_TOTAL, (key,)).fetchall()[0][0]) for key in sorted(held.keys() | wanted.keys())
    }
    if full := reservation.without_room(totals, held):
        raise LimitReached(full)
    for key, total in totals.items():
        updated = total - held.get(key, 0) + wanted.get(key, 0)
        execute("UPDATE talentry_totals SET total = ? WHERE key = ?", (str(updated), key))
    for key, amount in wanted.items():
        execute("INSERT INTO talentry_holdings VALUES (?, ?, ?)", (call_id, key, str(amount)))
