"""Sessions in one file, for any number of processes on one machine."""

import asyncio
import contextlib
import os
import sqlite3
import threading
import time
import weakref
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from talentry.errors import StoreError
from talentry.stores.counts import Execute
from talentry.stores.dialects import SQLITE
from talentry.stores.file_locks import FileLocks, locks_for
from talentry.stores.queues import Queues
from talentry.stores.sql import SQLStore, T, Work, prepare

BUSY_SECONDS = 30


class SQLiteStore(SQLStore):
    _dialect = SQLITE

    def __init__(self, path: str | os.PathLike[str], *, secret: str | None = None) -> None:
        super().__init__(secret)
        self.path = Path(path).expanduser().resolve()
        self._pid: int | None = None
        self._guard = threading.Lock()
        self._syncs = True
        self._db: sqlite3.Connection | None = None
        self._nonblocking: sqlite3.Connection | None = None

    def __repr__(self) -> str:
        return f"<SQLiteStore {self.path}>"

    @property
    def place(self) -> object:
        return self.path

    def close(self) -> None:
        with self._guard:
            if self._pid == os.getpid():
                self._thread.shutdown()
                for db in filter(None, (self._nonblocking, self._db)):
                    db.close()
            self._pid = self._db = self._nonblocking = None

    async def delete(self, session: str) -> None:
        await super().delete(session)
        await self._select("PRAGMA wal_checkpoint(TRUNCATE)", ())  # the log still holds the deleted pages

    async def purge(self) -> None:
        await self._select("VACUUM", ())  # pages keep stale copies of rows that have moved, whatever secure_delete says
        deadline = time.monotonic() + BUSY_SECONDS
        # SQLite waits for readers, but not for another connection's checkpoint.
        while (await self._select("PRAGMA wal_checkpoint(TRUNCATE)", ()))[0][0]:
            if time.monotonic() > deadline:
                raise StoreError(f"A reader keeps removed content in the log of {self.path}. Call store.purge() later.")
            await asyncio.sleep(0.01)

    @property
    def _locks(self) -> FileLocks:
        return locks_for(self.path.with_name(f"{self.path.name}-locks"), os.getpid())

    @property
    def _queues(self) -> Queues:
        return self._locks.queues

    async def _try_lock(self, key: int) -> bool:
        if self._db is None:
            await self._select("SELECT 1", ())  # creates the folder, or says why not
        try:
            return self._locks.try_lock(key)
        except OSError as error:
            raise StoreError(f"{self.path} cannot be locked: {error}") from error

    async def _unlock(self, key: int) -> None:
        self._locks.unlock(key)

    def _lock_definitions(self, execute: Execute) -> None:
        """Do nothing: SQLite has one writer at a time."""

    def _threads(self) -> Executor:
        with self._guard:
            if self._pid != os.getpid():  # neither a thread nor a connection survives a fork
                self._pid, self._db, self._nonblocking = os.getpid(), None, None
                self._thread = ThreadPoolExecutor(1, thread_name_prefix="talentry-sqlite")
            return self._thread

    async def _do(self, work: Work[T], writes: bool = False, durable: bool = False) -> T:
        if writes and not durable and self._pid == os.getpid():
            # A write that waits for neither the disk nor a lock costs less than switching to a thread and back.
            with self._guard, contextlib.suppress(sqlite3.Error):
                if self._nonblocking is not None:
                    return _in_transaction(self._nonblocking, work)
        return await super()._do(work, writes, durable)

    def _transact(self, work: Work[T], writes: bool, durable: bool) -> T:
        try:
            db = self._db or self._connect()
            if not writes:
                return work(db.execute, False)
            if durable != self._syncs:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._syncs = durable
            return _in_transaction(db, work)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store {self.path} cannot be used: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        db = self._open(BUSY_SECONDS, "synchronous = FULL")
        _enter_wal_mode(db)
        _in_transaction(db, lambda execute, is_retry: prepare(execute, self._chain, SQLITE))
        self._nonblocking = self._open(0, "synchronous = NORMAL", "wal_autocheckpoint = 0")
        self._db, self._syncs = db, True
        return db

    def _open(self, busy_seconds: float, *pragmas: str) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, db.close)
        for pragma in (*pragmas, "secure_delete = ON", f"busy_timeout = {busy_seconds * 1000:.0f}"):
            db.execute(f"PRAGMA {pragma}").fetchall()
        return db


def _in_transaction(db: sqlite3.Connection, work: Work[T]) -> T:
    with db:
        db.execute("BEGIN IMMEDIATE")
        return work(db.execute, False)


def _enter_wal_mode(db: sqlite3.Connection) -> None:
    """Switch to WAL mode, retrying while the file is busy: SQLite's busy timeout does not apply here."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return
