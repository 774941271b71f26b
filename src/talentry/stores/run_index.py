"""The table by which the SQL stores find runs. All that it holds follows from the events."""

from collections.abc import Iterable
from typing import Any

from talentry.stores.counts import Execute
from talentry.stores.store import owner_keys, status_set_by
from talentry.trace import events as ev


def add(execute: Execute, session: str, event: ev.Event) -> None:
    if isinstance(event, ev.RunStarted):
        execute("INSERT INTO talentry_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _row(session, event, "running"))
    elif status := status_set_by(event):
        execute("UPDATE talentry_runs SET status = ? WHERE id = ?", (status, event.run_id))


def agrees(execute: Execute, session: str, events: Iterable[ev.Event]) -> bool:
    starts, statuses = [], {}
    for event in events:
        if isinstance(event, ev.RunStarted):
            starts.append(event)
        elif status := status_set_by(event):
            statuses[event.run_id] = status
    rows = execute("SELECT * FROM talentry_runs WHERE session = ? ORDER BY seq", (session,)).fetchall()
    return rows == [_row(session, start, statuses.get(start.run_id, "running")) for start in starts]


def _row(session: str, start: ev.RunStarted, status: str) -> tuple[Any, ...]:
    keys = *owner_keys(start.attrs).values(), start.call_key or None
    return start.run_id, session, start.agent, status, start.time, start.seq, start.parent_id, *keys
