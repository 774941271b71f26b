"""Holds on sessions in PostgreSQL. Each is a row that its process renews, so it outlives a connection and a restart."""

import asyncio
import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

Connection = psycopg.Connection[Any]

TABLE = (
    "CREATE TABLE talentry_leases (key BIGINT PRIMARY KEY, holder TEXT NOT NULL, machine TEXT, pid INTEGER NOT NULL,"
    " backend INTEGER NOT NULL, seconds DOUBLE PRECISION NOT NULL, renewed TIMESTAMPTZ NOT NULL)"
)
MAX_BLOCKED_SECONDS = 600
"""An event loop that has been blocked for this long is taken to hang, and its leases are no longer renewed."""

_INSERT = (
    "INSERT INTO talentry_leases SELECT unnest(%(keys)s::bigint[]), %(holder)s, %(machine)s, %(pid)s,"
    " pg_backend_pid(), %(seconds)s, now() ON CONFLICT (key)"
)
_TAKE = f"{_INSERT} DO NOTHING"
_RENEW = (
    f"{_INSERT} DO UPDATE SET renewed = now(), backend = pg_backend_pid() WHERE talentry_leases.holder = %(holder)s"
)
_RELEASE_OTHERS = "DELETE FROM talentry_leases WHERE holder = %(holder)s AND key <> ALL(%(keys)s::bigint[])"
_IN_DOUBT = (
    "SELECT * FROM (SELECT key, renewed::text, seconds, pid, extract(epoch FROM now() - renewed) > seconds AS is_due,"
    " machine = %(machine)s AND backend NOT IN (SELECT pid FROM pg_stat_activity) AS has_left"
    " FROM talentry_leases WHERE key = %(key)s OR %(key)s::bigint IS NULL) leases WHERE is_due OR has_left"
)


@dataclass
class _Hold:
    loop: asyncio.AbstractEventLoop
    answered: float = field(default_factory=time.monotonic)

    def is_alive(self) -> bool:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self._answer)
        return time.monotonic() - self.answered < MAX_BLOCKED_SECONDS

    def _answer(self) -> None:
        self.answered = time.monotonic()


class Leases:
    """One process's leases, renewed by a thread. Losing one is safe: the process stops at its next append.

    A lease is taken away only by a process that has itself been in touch with the database for the lease's whole
    length. So no outage, however long, counts against the holder.
    """

    def __init__(self, connect: Callable[[], Connection], seconds: float) -> None:
        self._connect, self._seconds = connect, seconds
        self._interval = min(1, seconds / 10)
        self._me = {"holder": secrets.token_hex(16), "machine": _machine(), "pid": os.getpid(), "seconds": seconds}
        self._db: Connection | None = None
        self._held: dict[int, _Hold] = {}
        self._needs_renewal = False
        """Whether the table may have rows of this process."""
        self._renewed = self._last_answer = self._in_touch_since = 0.0
        self._guard = threading.RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_alive, name="talentry-leases", daemon=True).start()

    def try_take(self, key: int, loop: asyncio.AbstractEventLoop) -> bool:
        with self._guard, self._connection() as db:
            self._renew_if_due(db)  # the thread may be waiting behind many of these calls
            self._needs_renewal, row = True, self._me | {"keys": [key]}
            if db.execute(_TAKE, row).rowcount or (self._free_abandoned(db, key) and db.execute(_TAKE, row).rowcount):
                self._held[key] = _Hold(loop)
            return key in self._held

    def release(self, key: int) -> None:
        """Release the lease, if it is held. If the database cannot be reached, the next renewal does so."""
        with self._guard:
            if self._held.pop(key, None) and self._db is not None:
                with contextlib.suppress(psycopg.Error), self._connection() as db:
                    db.execute("DELETE FROM talentry_leases WHERE key = %s AND holder = %s", (key, self._me["holder"]))

    def close(self) -> None:
        self._closed.set()
        with self._guard:
            for key in list(self._held):
                self.release(key)
            self._disconnect()

    def _keep_alive(self) -> None:
        while not self._closed.wait(self._interval / 2):
            with self._guard:
                if not self._closed.is_set() and (self._needs_renewal or self._db is not None):
                    with contextlib.suppress(psycopg.Error), self._connection() as db:
                        self._renew_if_due(db)

    def _renew_if_due(self, db: Connection) -> None:
        if time.monotonic() - self._renewed < self._interval:
            return
        if self._needs_renewal:
            rows = self._me | {"keys": sorted(key for key, hold in self._held.items() if hold.is_alive())}
            db.execute(_RENEW, rows)  # which also puts back any that a failover has lost
            db.execute(_RELEASE_OTHERS, rows)
            self._needs_renewal = bool(self._held)
        self._free_abandoned(db, None)
        self._renewed = time.monotonic()

    def _free_abandoned(self, db: Connection, only: int | None) -> bool:
        """Delete the leases that have run out, or whose process on this machine has ended. Say if there were any."""
        rows = db.execute(_IN_DOUBT, self._me | {"key": only}).fetchall()
        now, freed = time.monotonic(), 0
        if now - self._last_answer > self._seconds / 2:  # the database may have stood still for the holder too
            self._in_touch_since = now
        self._last_answer = now
        for key, renewed, seconds, pid, is_due, has_left in rows:
            if (is_due and now - self._in_touch_since > seconds) or (has_left and _has_ended(pid)):
                delete = "DELETE FROM talentry_leases WHERE key = %s AND renewed = %s::timestamptz"
                freed += db.execute(delete, (key, renewed)).rowcount
        return freed > 0

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            if self._db is None:
                self._db = self._connect()
                # A lease need not wait for the disk: the first append under it takes it along.
                self._db.execute("SET synchronous_commit = off")
                self._db.execute("SET default_transaction_isolation = 'read committed'")
                self._renewed, self._in_touch_since = 0.0, time.monotonic()
            yield self._db
        except psycopg.Error:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
        self._db = None


def _machine() -> str | None:
    """Return a name that processes share only if they see each other's ids, or None where Linux does not tell."""
    try:
        boot, ids = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), Path("/proc/self/ns/pid").readlink()
    except OSError:
        return None
    return f"{socket.gethostname()} {boot} {ids}"


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        # A zombie has ended, though its parent has not noticed yet.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)
