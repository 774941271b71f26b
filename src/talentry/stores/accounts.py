"""The store-wide part of an append, which every store runs as the same SQL."""

from collections.abc import Sequence

from talentry.stores import counts, watches
from talentry.stores.counts import Execute
from talentry.stores.store import Reservation
from talentry.trace.events import Event


def create_tables(execute: Execute) -> None:
    for table in (*counts.TABLES, *watches.TABLES):
        execute(f"CREATE {table}", ())


def account_for(
    execute: Execute, events: Sequence[Event], reservation: Reservation | None, attrs_of: watches.AttrsOf
) -> None:
    """Track the events' calls and make the reservation, or raise LimitReached."""
    watches.mark(execute, events, attrs_of)
    if reservation is not None:
        watches.check(execute, reservation, events[-1].time)
        counts.reserve(execute, reservation, events[-1].time)
        if reservation.is_release and "effects" not in reservation.keep:
            watches.unmark(execute, reservation.call_id)
