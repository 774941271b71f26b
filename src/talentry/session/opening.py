"""Opens a session for writing: waits for its lock, loads it, and closes the calls that a crash or time has ended."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from talentry.errors import SessionError
from talentry.session.closing import close_call, end_run, interrupt_calls, stop_unless_waiting, waiting
from talentry.session.event_queue import EventQueue
from talentry.session.journal import Journal, TimeSource
from talentry.session.state import Session
from talentry.stores import Store
from talentry.trace import events as ev
from talentry.trace.erasure import is_erased

MAX_QUEUE_SECONDS = 600

_enclosing: ContextVar[tuple[Journal, ...]] = ContextVar("talentry_journals", default=())


@contextlib.asynccontextmanager
async def open_session(
    store: Store,
    session: str,
    run_id: str,
    clock: TimeSource,
    stream: EventQueue | None = None,
    *,
    to_erase: bool = False,
) -> AsyncIterator[Journal]:
    """Hold the session once its earlier turns have ended, and yield a journal for the run."""
    outer = tuple(journal for journal in _enclosing.get() if journal.is_open)
    if any(journal.session.name == session and journal.store.place == store.place for journal in outer):
        raise SessionError(
            f"A turn of session {session!r} cannot start another turn of it: each would wait for the other. "
            "To call another agent, use as_tool()."
        )
    try:
        async with asyncio.timeout(MAX_QUEUE_SECONDS) as queueing, store.hold(session):
            queueing.reschedule(None)
            journal = Journal(store, await _load(store, session), run_id, clock, stream)
            if is_erased(journal.session.events) and not to_erase:
                # Limits and prohibitions would miss the calls whose arguments are gone.
                raise SessionError(f"A user was erased from session {session!r}, so it cannot go on. Start a new one.")
            _enclosing.set((*outer, journal))
            journal.observers.start(journal.session)
            try:
                await _recover(journal)
                if journal.session.expiring:
                    await _expire_approvals(journal)
                yield journal
            finally:
                _enclosing.set(outer)
                _close(journal, is_lone=session == run_id)
    except TimeoutError:
        if not queueing.expired():
            raise
        raise SessionError(f"Session {session!r} has been busy for {MAX_QUEUE_SECONDS} s with another turn.") from None


async def load_recovered(store: Store, name: str, clock: TimeSource, patience: float) -> Session:
    """Load a session. If it is free within `patience` seconds, the calls of a dead process are closed first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience) as deadline, open_session(store, name, "", clock):
            deadline.reschedule(None)
    return Session(name, await store.load(name))


class _SharedHold:
    """Holds a session in a task of its own, since whoever came first need not be the last to leave."""

    def __init__(self, store: Store, session: str, clock: TimeSource) -> None:
        self.users = 0
        self.opened: asyncio.Future[Journal] = asyncio.get_running_loop().create_future()
        self._released = asyncio.Event()
        self.task = asyncio.create_task(self._hold(store, session, clock))

    async def _hold(self, store: Store, session: str, clock: TimeSource) -> None:
        async with open_session(store, session, "", clock) as journal:
            self.opened.set_result(journal)
            await self._released.wait()

    async def release(self) -> None:
        self._released.set()
        if not self.opened.done():
            self.task.cancel()
        await asyncio.wait([self.task])


_holds: dict[tuple[object, ...], _SharedHold] = {}


@contextlib.asynccontextmanager
async def share_session(store: Store, session: str, run_id: str, clock: TimeSource) -> AsyncIterator[Journal]:
    """Like `open_session`, but the tasks of one event loop hold the session together."""
    key, outer = (asyncio.get_running_loop(), store.place, session), _enclosing.get()
    hold = _holds[key] = _holds.get(key) or _SharedHold(store, session, clock)
    hold.users += 1
    try:
        if not hold.opened.done():
            either: list[asyncio.Future[Any]] = [hold.opened, hold.task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if hold.task.done():
            hold.task.result()  # raises why the session could not be opened
        journal = hold.opened.result()
        _enclosing.set((*outer, journal))
        yield journal.for_run(run_id)
    finally:
        _enclosing.set(outer)
        hold.users -= 1
        if not hold.users:
            del _holds[key]
            await hold.release()


async def catch_up(store: Store, session: Session) -> bool:
    """Apply the events that have been stored since. Return False if the session was deleted, erased or begun anew."""
    if not session.events:
        return False
    last = session.events[-1]
    tail = await store.load(session.name, last.seq)
    if not tail or is_erased(tail) or (tail[0].run_id, tail[0].time) != (last.run_id, last.time):
        return False
    for event in tail[len(session.events) - last.seq :]:  # another task may have applied some meanwhile
        session.apply(event)
    return True


async def _load(store: Store, name: str) -> Session:
    """Load a session, from the cache if it is there, so that a turn pays only for the events since the last."""
    cached = store.session_cache.pop(name)
    if isinstance(cached, Session) and await catch_up(store, cached):
        return cached
    return Session(name, await store.load(name))


async def _recover(journal: Journal) -> None:
    """Record the calls in flight as interrupted: the session is held, so nobody else is running them."""
    session = journal.session
    # Children come first, so that a parent finds their calls pending.
    for run_id in sorted(session.in_flight, key=lambda run_id: -session.runs[run_id].started.seq):
        inside = journal.for_run(run_id)
        await interrupt_calls(inside, "its process ended, or lost the store")
        if inside.run.pending:
            await end_run(inside, waiting(inside.run))


async def _expire_approvals(journal: Journal) -> None:
    """Refuse the calls whose request for approval has expired. Their runs can then be resumed."""
    now = journal.clock().timestamp()
    for run, call in journal.session.expired_calls(now):
        refused = ev.CallRefused(call.id, call.name, "approval", "The request for approval has expired.")
        await close_call(journal.for_run(run.id), refused, ev.CallDecided(call.id, call.name, "expired"))
        top = journal.for_run(journal.session.ledger.lineage[run.id][-1])
        await stop_unless_waiting(top, f"{ev.DECIDED}; an approval has expired")


def _close(journal: Journal, is_lone: bool) -> None:
    journal.is_open = False
    journal.observers.close()
    journal.session.ledger.finders.clear()  # they would keep the agent alive
    if not is_lone and journal.failure is None and journal.session.events:
        session = journal.session
        journal.store.session_cache.put(session.name, session, session.size, cost=len(session.events))
