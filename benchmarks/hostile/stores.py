"""Stores that keep one log of all sessions, so that turns which race can be judged in the order of their commits."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from talentry import Event, MemoryStore
from talentry.stores import LimitReached, Reservation, Store
from talentry.stores.sqlite import SQLiteStore


class Denied(NamedTuple):
    """The store had no room for a call. By the time its refusal is recorded, another session may have made some."""

    call_id: str


class _Logged(Store):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.log: list[tuple[str, Event | Denied]] = []
        self._one_at_a_time = asyncio.Lock()

    async def append(self, session: str, events: Sequence[Event], reservation: Reservation | None = None) -> None:
        await asyncio.sleep(0)  # so that other sessions get between a check and its record
        async with self._one_at_a_time:
            try:
                await super().append(session, events, reservation)
            except LimitReached:
                # A dry run's event is no call's.
                self.log += [(session, Denied(event.call_id)) for event in events if hasattr(event, "call_id")]
                raise
            self.log += [(session, event) for event in events]


class LoggedMemoryStore(_Logged, MemoryStore):
    pass


class LoggedSQLiteStore(_Logged, SQLiteStore):
    pass
