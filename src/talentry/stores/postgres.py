"""Sessions in PostgreSQL, for any number of machines."""

import asyncio
import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from talentry.errors import DefinitionError, StoreError
from talentry.stores import leases
from talentry.stores.counts import Execute
from talentry.stores.dialects import POSTGRES
from talentry.stores.leases import Connection, Leases
from talentry.stores.queues import Queues
from talentry.stores.sql import STORE_VERSION, SQLStore, T, Work, prepare, run_to_completion
from talentry.trace import codec

_PREPARING = 0x74616C656E747279
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
    "application_name": "talentry",
    "target_session_attrs": "read-write",
}
_READ_ONLY = "25006"
_TRANSIENT = ("08", "57", "40", _READ_ONLY, "25P03")
"""The SQLSTATEs of a lost connection, a shutdown, a deadlock, a former primary and a transaction that stood idle."""


class PostgresStore(SQLStore):
    """A store in a PostgreSQL database.

    Args:
        connections: At most this many, and one more that renews the leases.
        patience: For how many seconds a lost connection is tried again, as during a restart.
        lease: After how many seconds of silence a dead, frozen or cut-off process loses its sessions.
        secret: The key of the hash chain. The default is $TALENTRY_STORE_SECRET.
    """

    _dialect = POSTGRES

    def __init__(
        self, url: str, *, connections: int = 8, patience: float = 30, lease: float = 15, secret: str | None = None
    ) -> None:
        super().__init__(secret)
        if not lease > 0:
            raise DefinitionError("A lease has to be longer than 0 seconds.")
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            # Its message quotes the URL, password and all.
            raise DefinitionError(
                "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST/DATABASE."
            ) from None
        self._size, self._patience, self._lease = connections, patience, lease
        self._prepared = False
        self._guard = threading.Lock()
        self._process: _Resources | None = None

    def __repr__(self) -> str:
        return f"<PostgresStore {self._settings.get('host', '')}/{self._settings.get('dbname', '')}>"

    @property
    def place(self) -> object:
        return [self._settings.get(name) for name in ("host", "port", "dbname", "user", "options")]

    def close(self) -> None:
        with self._guard:
            if self._process is not None:
                self._process.close()
            self._process = None

    @property
    def _resources(self) -> "_Resources":
        with self._guard:
            if self._process is None or self._process.pid != os.getpid():
                self._process = _Resources(self._settings, self._size, self._lease)
                weakref.finalize(self, self._process.close)
            return self._process

    @property
    def _queues(self) -> Queues:
        return self._resources.queues

    def _threads(self) -> Executor:
        return self._resources.threads

    async def _try_lock(self, key: int) -> bool:
        if not self._prepared:
            await self._select("SELECT 1", ())  # creates the tables, or says why not
        loop = asyncio.get_running_loop()
        return await run_to_completion(
            self._threads(), self._with_retries, lambda is_retry: self._resources.leases.try_take(key, loop)
        )

    async def _unlock(self, key: int) -> None:
        await run_to_completion(self._threads(), self._resources.leases.release, key)

    def _lock_definitions(self, execute: Execute) -> None:
        # Going through the stored calls may take longer than the lease.
        execute("SET LOCAL idle_in_transaction_session_timeout = '10min'", ())
        execute("LOCK TABLE talentry_definitions", ())

    def _transact(self, work: Work[T], writes: bool, durable: bool) -> T:
        def attempt(is_retry: bool) -> T:
            resources = self._resources
            db = resources.acquire()
            try:
                if not self._prepared:
                    self._prepare(db)
                if not writes:
                    return work(_execute_on(db), is_retry)
                with db.transaction():
                    return work(_execute_on(db), is_retry)
            except psycopg.Error as error:
                if db.closed or error.sqlstate == _READ_ONLY:  # the others lead to the same server
                    db.close()
                    resources.close_idle()
                raise
            finally:
                resources.release(db)

        return self._with_retries(attempt)

    def _prepare(self, db: Connection) -> None:
        """Create or migrate the tables. If they are up to date, this needs no right but to read them."""

        def exists(table: str) -> bool:
            return db.execute("SELECT to_regclass(%s)", (table,)).fetchall()[0][0] is not None

        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(%s)", (_PREPARING,))
            found = db.execute("SELECT version FROM talentry_format").fetchall() if exists("talentry_format") else []
            try:
                if found and found[0][0] >= STORE_VERSION:
                    codec.check_version(found[0][0], STORE_VERSION)
                else:
                    prepare(_execute_on(db), self._chain, POSTGRES)
                if not exists("talentry_leases"):
                    db.execute(leases.TABLE)
            except psycopg.errors.InsufficientPrivilege as error:
                raise StoreError(
                    f"The store's tables have to be {'upgraded' if found else 'created'}, which this role may not do "
                    f"({error.diag.message_primary}). Run `talentry runs list --store URL` once as their owner."
                ) from None
        self._prepared = True

    def _with_retries(self, attempt: Callable[[bool], T]) -> T:
        """Retry transient errors for `patience` seconds, unless the server has never answered, as with a wrong URL."""
        deadline, is_retry = time.monotonic() + self._patience, False
        while True:
            try:
                return attempt(is_retry)
            except psycopg.Error as error:
                code = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
                if not (code.startswith(_TRANSIENT) and self._prepared and time.monotonic() < deadline):
                    cause = str(error).partition("\n")[0]
                    raise StoreError(f"The PostgreSQL store cannot be used: {cause}") from None
            time.sleep(0.2 if is_retry else 0)
            is_retry = True


class _Resources:
    """One process's threads and connections."""

    def __init__(self, settings: dict[str, Any], size: int, lease: float) -> None:
        def connect(**changes: Any) -> Connection:
            db = psycopg.connect(autocommit=True, **settings | changes)
            # Whatever the server's default, a statement has to see what was committed while it waited for a lock.
            db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            # A frozen process must not keep rows locked either.
            db.execute("SELECT set_config('idle_in_transaction_session_timeout', %s, false)", (f"{lease * 1000:.0f}",))
            return db

        self.pid = os.getpid()
        self.queues = Queues()
        self.threads = ThreadPoolExecutor(size, thread_name_prefix="talentry-postgres")
        # A server that has vanished has to be given up, and the next one found, well within the lease.
        hurried = {"connect_timeout": max(2, int(lease / 3)), "tcp_user_timeout": max(1000, int(lease * 1000 / 3))}
        self.leases = Leases(lambda: connect(**hurried), lease)
        self._connect = connect
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()

    def acquire(self) -> Connection:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return self._connect()

    def release(self, db: Connection) -> None:
        if not db.closed:
            self._idle.put(db)

    def close_idle(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    def close(self) -> None:
        if self.pid == os.getpid():
            self.threads.shutdown(wait=False)
            self.leases.close()
            self.close_idle()


def _execute_on(db: Connection) -> Execute:
    def execute(query: str, values: Sequence[Any]) -> psycopg.Cursor[Any]:
        return db.execute(query.replace("?", "%s").encode(), values)

    return execute
