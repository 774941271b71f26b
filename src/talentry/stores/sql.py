"""What the SQLite and PostgreSQL stores share: the tables, and the statements on them."""

import asyncio
import contextlib
import hashlib
import os
import random
import re
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar, Unpack

from msgspec.structs import replace

from talentry.errors import DefinitionError, RecordAltered, RunNotFound
from talentry.stores import accounts, counts, pointers, run_index, search_index, shared_values, verification, watches
from talentry.stores.cache import Cache
from talentry.stores.chain import SECRET_VARIABLE, Chain, Head, restarted
from talentry.stores.counts import Execute
from talentry.stores.dialects import Dialect
from talentry.stores.pointers import Pointer
from talentry.stores.queues import Queues
from talentry.stores.sql_search import SQLSearchIndex
from talentry.stores.store import (
    Heads,
    Reservation,
    RunQuery,
    RunRow,
    Store,
    Verification,
    conflict,
    is_owned_by,
    owner_filter,
)
from talentry.tools.claims import Definition, OldCounts
from talentry.trace import codec
from talentry.trace import events as ev

T = TypeVar("T")

_TABLES = (
    "talentry_events (session TEXT, number BIGINT, body TEXT NOT NULL, link TEXT, PRIMARY KEY (session, number))",
    "talentry_runs (id TEXT PRIMARY KEY, session TEXT NOT NULL, agent TEXT NOT NULL, status TEXT NOT NULL,"
    " started DOUBLE PRECISION NOT NULL, seq BIGINT NOT NULL, parent TEXT, tenant_key TEXT, user_key TEXT,"
    " call_key TEXT)",
)
STORE_VERSION = 2
_UNFINISHED = "status <> 'done'"
_INDEXES = {
    "session": "(session, started)",
    "age": "(agent, started)",
    "owner": "(tenant_key, user_key, agent, started)",
    "status": f"(status, agent, started) WHERE {_UNFINISHED}",
    "status_and_owner": f"(status, tenant_key, user_key, agent, started) WHERE {_UNFINISHED}",
    "call": "(call_key, started) WHERE call_key IS NOT NULL",
}
_SHARED_CACHE_BYTES = 8 * 2**20
_OLDER = "(started, seq, id) < (SELECT started, seq, id FROM talentry_runs WHERE id = ?)"
_RUN_STARTED = (
    "SELECT body FROM talentry_runs r JOIN talentry_events e ON e.session = r.session AND number = seq WHERE id = ?"
)
_TURNS = (
    "SELECT session, number, body FROM talentry_events WHERE (session, number) > (?, ?)"
    " AND (substr(body, 1, 24) LIKE ? OR substr(body, 1, 24) LIKE ?) ORDER BY session, number LIMIT 500"
)
Work = Callable[[Execute, bool], T]
"""A transaction's body. Its second argument says that an earlier try was cut off, and may have been committed."""


class SQLStore(Store):
    """The base of the SQL stores. Drivers block, so work runs on a thread, which also lets any event loop use it."""

    _dialect: Dialect

    def __init__(self, secret: str | None) -> None:
        self._shared: Cache[Any] = Cache(_SHARED_CACHE_BYTES)
        self._chain = Chain(os.environ.get(SECRET_VARIABLE) or None if secret is None else secret)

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

    @property
    def search_index(self) -> SQLSearchIndex:
        return SQLSearchIndex(self._dialect, self._chain, self._do)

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
            while True:
                head, rows = self._chain.read(execute, session, start)
                try:
                    return shared_values.Reader(execute, self._shared).events(session, rows)
                except RecordAltered:
                    if head is None or self._chain.is_current(execute, head):  # or the copy has gone with the session
                        raise

        return await self._do(read)

    async def append(self, session: str, events: Sequence[ev.Event], reservation: Reservation | None = None) -> None:
        bodies, copies = shared_values.encode(events)

        def write(execute: Execute, is_retry: bool) -> None:
            head = self._chain.head(execute, session) or self._chain.begin(execute, session)
            if head.length != events[0].seq:
                find = "SELECT 1 FROM talentry_events WHERE session = ? AND number = ? AND body = ?"
                if is_retry and execute(find, (session, events[0].seq, bodies[0])).fetchall():
                    return
                raise conflict(session)
            self._chain.extend(execute, head, head, bodies)
            shared_values.add(execute, self._dialect, session, copies)
            for event in events:
                run_index.add(execute, session, event)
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
        given = {name: query.get(name) for name in ("session", "agent", "status")} | {"call_key": query.get("call")}
        given |= {f"{name}_key": key for name, key in owner_filter(query).items()}
        # Where one column leaves few runs, the others become expressions, so that their indexes are not chosen.
        narrowest = next((name for name in ("call_key", "session") if given[name] is not None), None)
        wanted = {
            f"{name} = ?" if narrowest in (None, name) else f"{name} || '' = ?": value
            for name, value in given.items()
            if value is not None
        }
        always = ["parent IS NULL", *[_UNFINISHED] * (narrowest is None and given["status"] not in (None, "done"))]
        if (before := query.get("before")) is not None:
            wanted[_OLDER] = before
        where, last = " AND ".join([*always, *wanted]), query.get("last")
        statement = (
            f"SELECT id, session, agent, status, started FROM talentry_runs WHERE {where}"
            f" ORDER BY started DESC, seq DESC, id DESC{'' if last is None else f' LIMIT {last:d}'}"
        )
        await self._do(lambda execute, is_retry: self._chain.check_secret(execute))
        return [RunRow(*row) for row in reversed(await self._select(statement, list(wanted.values())))]

    async def delete(self, session: str) -> None:
        def remove(execute: Execute, is_retry: bool) -> None:
            if head := self._chain.head(execute, session):
                self._chain.move_head(execute, head, Head(head.id, None, erased_at=time.time()))
            self._remove_rows(execute, session)

        await self._do(remove, writes=True, durable=True)

    async def pointers(self, key: str, last: int) -> list[Pointer]:
        return await self._do(lambda execute, is_retry: pointers.find(execute, key, last))

    async def update_pointers(self, put: Sequence[Pointer] = (), remove: Sequence[Pointer] = ()) -> None:
        await self._do(lambda execute, is_retry: pointers.update(execute, put, remove), writes=True)

    async def verify(self, heads: Heads) -> Verification:
        return await self._do(lambda execute, is_retry: verification.verify(execute, self._chain, heads))

    async def seal(self, old_secret: str | None = None) -> None:
        if not self._chain.is_keyed:
            raise DefinitionError(f"There is no secret to seal the store with. Set {SECRET_VARIABLE}.")
        old = Chain(old_secret)
        await self._do(lambda execute, _: verification.reseal(execute, old, self._chain), writes=True, durable=True)

    async def sessions_of(self, owner: Mapping[str, Any]) -> list[str]:
        def find(execute: Execute, is_retry: bool) -> list[str]:
            self._chain.check_secret(execute)
            found: set[str] = set()
            last = "", 0
            # The index knows neither who has resumed a run, nor attrs such as `user_id`.
            while page := execute(_TURNS, (*last, '%"RunStarted%', '%"RunResumed%')).fetchall():
                found.update(session for session, _, body in page if is_owned_by(codec.decode(body), owner))
                last = page[-1][:2]
            return sorted(found)

        return await self._do(find)

    async def rewrite(self, session: str, length: int, events: Sequence[ev.Event], name: str) -> None:
        bodies, copies = shared_values.encode(events)

        def write(execute: Execute, is_retry: bool) -> None:
            if is_retry and (done := self._chain.head(execute, name)) and done.length == len(events):
                return
            head, _ = self._chain.read(execute, session)  # the whole chain, or a new one would cover up an edit
            if head is None or head.length != length:
                raise conflict(session)
            emptied = replace(restarted(head), session=name, erased_at=events[-1].time)
            self._chain.move_head(execute, head, emptied)  # first, as it holds back whoever indexes the session
            self._remove_rows(execute, session)
            self._chain.extend(execute, emptied, emptied, bodies)
            shared_values.add(execute, self._dialect, name, copies)
            for event in events:
                run_index.add(execute, name, event)

        await self._do(write, writes=True, durable=True)

    def _remove_rows(self, execute: Execute, session: str) -> None:
        for table in ("talentry_events", "talentry_runs", "talentry_pointers"):
            execute(f"DELETE FROM {table} WHERE session = ?", (session,))
        search_index.remove_session(execute, self._dialect, session)
        shared_values.remove(execute, self._dialect, session)
        self._shared = Cache(_SHARED_CACHE_BYTES)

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


def prepare(execute: Execute, chain: Chain, dialect: Dialect) -> None:
    """Create the tables, or bring those that are there up to date. It is one transaction, so it cannot half happen."""
    execute("CREATE TABLE IF NOT EXISTS talentry_format (version INTEGER NOT NULL)", ())
    found = next((row[0] for row in execute("SELECT version FROM talentry_format", ()).fetchall()), None)
    if found is None:
        for table in _TABLES:
            execute(f"CREATE TABLE {table}", ())
        _create_lookups(execute, dialect)
        accounts.create_tables(execute)
        pointers.create_tables(execute)
        chain.create_tables(execute)
        execute("INSERT INTO talentry_format VALUES (?)", (STORE_VERSION,))
    elif found == 1:
        _migrate_from_1(execute, dialect)
    else:
        codec.check_version(found, STORE_VERSION)


def _create_lookups(execute: Execute, dialect: Dialect) -> None:
    for name, columns in _INDEXES.items():
        execute(f"CREATE INDEX talentry_runs_by_{name} ON talentry_runs {columns}", ())
    for table in shared_values.TABLES:
        execute(f"CREATE {table}", ())
    search_index.create_tables(execute, dialect)


def _migrate_from_1(execute: Execute, dialect: Dialect) -> None:
    # A process of release 0.1.0 that still runs would make calls that no watch sees. Without its column it can neither
    # read nor append. This comes first, as it also waits for the appends that are under way.
    execute("ALTER TABLE talentry_events RENAME COLUMN seq TO number", ())
    accounts.create_tables(execute)
    pointers.create_tables(execute)
    # They have no time, so a window takes them to be from now.
    moving = "INSERT INTO talentry_uses SELECT call_id, key, amount, 'effects', ?, NULL FROM talentry_holdings"
    if execute(moving, (time.time(),)).rowcount:
        watches.define(execute, [OldCounts()], lambda tool: ())
    execute("INSERT INTO talentry_sums SELECT key, '', ?, total FROM talentry_totals", (counts.EVER,))
    for table in ("talentry_holdings", "talentry_totals"):
        execute(f"DROP TABLE {table}", ())
    execute("ALTER TABLE talentry_events ADD COLUMN link TEXT", ())
    execute("ALTER TABLE talentry_runs ADD COLUMN call_key TEXT", ())
    for name in ("session", "status", "age", "owner"):
        execute(f"DROP INDEX IF EXISTS talentry_runs_by_{name}", ())
    _create_lookups(execute, dialect)
    # Never with the secret, or whoever turned a store back into version 1 would have their edits sealed.
    chain, session = Chain(None), ""
    chain.create_tables(execute)
    following = "SELECT min(session) FROM talentry_events WHERE session > ?"
    while session := execute(following, (session,)).fetchall()[0][0]:
        chain.relink(execute, chain.begin(execute, session))
    execute("UPDATE talentry_format SET version = 2", ())


def _must_survive_power_loss(event: ev.Event) -> bool:
    """Return whether the event has to be synced to disk, which also syncs all events before it."""
    return isinstance(event, ev.RunEnded | ev.CallDecided) or (
        isinstance(event, ev.CallStarted) and not event.read_only
    )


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
