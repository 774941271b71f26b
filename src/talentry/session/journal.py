"""The one way in which a run changes anything: an event goes to the store, the views and the stream."""

import asyncio
import contextlib
import copy
import logging
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from talentry.errors import SessionError
from talentry.session.event_queue import EventQueue
from talentry.session.observers import Observers
from talentry.session.state import RunState, Session
from talentry.stores import LimitReached, Reservation, Store
from talentry.trace.events import ChildTextDelta, Event, TextDelta

Clock = Callable[[], datetime]

MAX_QUEUE_SECONDS = 600
_KEPT_VIEWS = 256

logger = logging.getLogger("talentry")
_enclosing: ContextVar[tuple["Journal", ...]] = ContextVar("talentry_journals", default=())
_views: WeakKeyDictionary[Store, OrderedDict[str, Session]] = WeakKeyDictionary()
_views_lock = threading.RLock()


def system_clock() -> datetime:
    return datetime.now(UTC)


@dataclass(slots=True)
class _Shared:
    """What the journals of all the runs under one hold of a session have in common."""

    failure: Exception | None = None
    appending: asyncio.Lock = field(default_factory=asyncio.Lock)
    admitting: asyncio.Lock = field(default_factory=asyncio.Lock)


class Journal:
    def __init__(self, store: Store, session: Session, run_id: str, clock: Clock, stream: EventQueue | None) -> None:
        self.store = store
        self.session = session
        self.run_id = run_id
        self.is_open = True
        self.clock = clock
        self.audience = Observers()
        self._stream = stream
        self._streams_for = run_id
        self._shared = _Shared()
        self.admitting = self._shared.admitting
        """Held from the check of a call to the record of its intent, so that no two pass a limit together."""
        self._watch_task()

    def for_run(self, run_id: str) -> "Journal":
        """The same log, written for another run of the session."""
        other = copy.copy(self)
        other.run_id = run_id
        other._watch_task()
        return other

    def _watch_task(self) -> None:
        self._task = asyncio.current_task()
        self._earlier_cancellations = self._task.cancelling() if self._task else 0

    @property
    def streaming(self) -> bool:
        return self._stream is not None

    @property
    def failure(self) -> Exception | None:
        return self._shared.failure

    @property
    def run(self) -> RunState:
        return self.session.run(self.run_id)

    async def record(self, *events: Event, reservation: Reservation | None = None) -> None:
        """All or none. Once the store has failed, nothing more is recorded, and so no tool starts."""
        async with self._shared.appending:
            if self.failure is not None:
                raise self.failure
            for offset, event in enumerate(events):
                self._stamp(event, offset)
            try:
                await self.store.append(self.session.name, events, reservation)
            except asyncio.CancelledError:
                self._publish(events if await self.store.load(self.session.name, events[0].seq) else ())
                raise
            except LimitReached:
                raise
            except Exception as error:
                self._shared.failure = error
                raise
            self._publish(events)

    async def delete(self) -> None:
        await self.store.delete(self.session.name)
        self.session = Session(self.session.name)

    def announce(self, event: Event) -> None:
        """Stream an event without storing it."""
        if self._stream is not None:
            self._stamp(event)
            if event.parent_id and isinstance(event, TextDelta):
                self._stamp(event := ChildTextDelta(event.text))
            self._stream.put(event)

    @property
    def is_cancelled(self) -> bool:
        return self._task is not None and self._task.cancelling() > self._earlier_cancellations

    async def checkpoint(self, wait_for_reader: bool = True) -> None:
        """Before each effect. A stream's reader gets to see, and to stop, what is about to happen."""
        if self.is_cancelled:  # a tool has swallowed the cancellation
            raise asyncio.CancelledError
        if self.failure is not None:
            raise self.failure
        if self._stream is not None and wait_for_reader:
            await self._stream.all_read()

    def _stamp(self, event: Event, offset: int = 0) -> None:
        event.seq, event.time, event.run_id = len(self.session.events) + offset, self.clock().timestamp(), self.run_id
        if run := self.session.runs.get(self.run_id):
            event.parent_id = run.started.parent_id

    def _publish(self, events: Sequence[Event]) -> None:
        for event in events:
            self.session.apply(event)
            logger.debug("%r", event)
            self.audience.show(event)
            if self._stream is not None and self._streams_for in self.session.ledger.lineage[event.run_id]:
                self._stream.put(event)


@contextlib.asynccontextmanager
async def open_journal(
    store: Store, session: str, run_id: str, clock: Clock, stream: EventQueue | None = None
) -> AsyncIterator[Journal]:
    """Wait for the session's earlier turns, and load it."""
    outer = tuple(journal for journal in _enclosing.get() if journal.is_open)
    if any(journal.session.name == session and journal.store.place == store.place for journal in outer):
        raise SessionError(
            f"A turn of session {session!r} cannot start another turn of it: each would wait for the other. "
            "To call another agent, use as_tool()."
        )
    try:
        async with asyncio.timeout(MAX_QUEUE_SECONDS) as queueing, store.hold(session):
            queueing.reschedule(None)
            journal = Journal(store, await _caught_up(store, session), run_id, clock, stream)
            _enclosing.set((*outer, journal))
            journal.audience.gather(journal.session)
            try:
                yield journal
            finally:
                _enclosing.set(outer)
                _let_go(journal, is_lone=session == run_id)
    except TimeoutError:
        if not queueing.expired():
            raise
        raise SessionError(f"Session {session!r} has been busy for {MAX_QUEUE_SECONDS} s with another turn.") from None


def _let_go(journal: Journal, is_lone: bool) -> None:
    journal.is_open = False
    journal.audience.dismiss()
    journal.session.ledger.finders.clear()  # they would keep the agent, and so the store, alive
    if not is_lone and journal.failure is None:
        _keep(journal.store, journal.session)


async def _caught_up(store: Store, name: str) -> Session:
    """The views of a recent session are kept, so that a turn pays only for the events since the last."""
    with _views_lock:
        kept = _views[store].pop(name, None) if store in _views else None
    return kept if kept and await catch_up(store, kept) else Session(name, await store.load(name))


async def catch_up(store: Store, session: Session) -> bool:
    """Apply the events that have been stored since. False if the session has been deleted, or begun anew."""
    if not session.events:
        return False
    last = session.events[-1]
    tail = await store.load(session.name, last.seq)
    if not tail or (tail[0].run_id, tail[0].time) != (last.run_id, last.time):
        return False
    for event in tail[len(session.events) - last.seq :]:  # another task may have applied some meanwhile
        session.apply(event)
    return True


def _keep(store: Store, session: Session) -> None:
    with _views_lock:
        kept = _views.setdefault(store, OrderedDict())
        kept[session.name] = session
        if len(kept) > _KEPT_VIEWS:
            kept.popitem(last=False)
