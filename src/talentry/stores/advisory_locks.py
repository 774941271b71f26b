"""PostgreSQL's advisory locks, all on one connection, which the server drops if this process dies or freezes."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import psycopg

Connection = psycopg.Connection[Any]


class AdvisoryLocks:
    """One process's locks. Losing one is safe: appends are fenced, so the process stops at its next append."""

    def __init__(self, connect: Callable[[], Connection], lease: float) -> None:
        self._connect = connect
        self._lease = lease
        self._db: Connection | None = None
        self._held: set[int] = set()
        self._guard = threading.RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, name="talentry-locks", daemon=True).start()

    def try_lock(self, key: int) -> bool:
        with self._guard:
            if locked := _try_lock(self._connection(), key):
                self._held.add(key)
            return locked

    def unlock(self, key: int) -> None:
        with self._guard:
            if key in self._held and self._db is not None:
                self._held.remove(key)
                try:
                    self._db.execute("SELECT pg_advisory_unlock(%s)", (key,))
                except psycopg.Error:
                    self._db.close()  # which releases the lock, if the server has not

    def close(self) -> None:
        self._closed.set()
        with self._guard:
            if self._db is not None:
                self._db.close()

    def _connection(self) -> Connection:
        if self._db is None or self._db.closed:
            self._db = db = self._connect()
            db.execute("SELECT set_config('idle_session_timeout', %s, false)", (f"{self._lease * 1000:.0f}",))
            for key in self._held:
                _try_lock(db, key)
        return self._db

    def _keep_alive(self) -> None:
        while not self._closed.wait(min(1, self._lease / 3)):
            with self._guard, contextlib.suppress(psycopg.Error):
                if not self._closed.is_set() and (self._held or (self._db and not self._db.closed)):
                    self._connection().execute("SELECT 1")


def _try_lock(db: Connection, key: int) -> bool:
    return bool(db.execute("SELECT pg_try_advisory_lock(%s)", (key,)).fetchall()[0][0])
