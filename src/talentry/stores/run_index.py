"""The table by which the SQL stores find runs. All that it holds follows from the events."""

from collections.abc import Iterable
from typing import Any

from talentry.stores.counts import Execute
from talentry.stores.store import owner_keys, settles_call, status_set_by
from talentry.trace import events as ev


def add(execute: Execute, session: str, event: ev.Event) -> None:
    if isinstance(event, ev.RunStarted):
        execute("INSERT INTO talentry_runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", _row(session, event, "running"))
    elif status := status_set_by(event):
        settled = ", call_key = NULL" if settles_call(event) else ""
        execute(f"UPDATE talentry_runs SET status = ?{settled} WHERE id = ?", (status, event.run_id))


def agrees(execute: Execute, session: str, events: Iterable[ev.Event]) -> bool:
    starts, statuses, settled = [], {}, set()
    for event in events:
        if isinstance(event, ev.RunStarted):
            starts.append(event)
        elif status := status_set_by(event):
            statuses[event.run_id] = status
            settled.update([event.run_id] * settles_call(event))
    rows = execute("SELECT * FROM talentry_runs WHERE session = ? ORDER BY seq", (session,)).fetchall()
    return rows == [
        _row(session, start, statuses.get(start.run_id, "running"), start.run_id in settled) for start in starts
    ]


def _row(session: str, start: ev.RunStarted, status: str, is_settled: bool = False) -> tuple[Any, ...]:
    keys = *owner_keys(start.attrs).values(), None if is_settled else start.call_key or None
    return start.run_id, session, start.agent, status, start.time, start.seq, start.parent_id, *keys
