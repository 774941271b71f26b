"""Rules across sessions in SQL: the calls of watched tools, and what the store remembers of rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import msgspec

from talentry.stores.counts import EVER, Execute
from talentry.stores.store import LimitReached, Reservation
from talentry.tools.claims import Definition, Watch
from talentry.trace import events as ev

AttrsOf = Callable[[str], Mapping[str, Any]]
"""From a run's id to the attrs that it began with."""

TABLES = (
    "TABLE talentry_definitions (tool TEXT, body TEXT, PRIMARY KEY (tool, body))",
    "TABLE talentry_marks (call_id TEXT, key TEXT, at DOUBLE PRECISION NOT NULL, version BIGINT NOT NULL,"
    " PRIMARY KEY (call_id, key))",
    "INDEX talentry_marks_by_time ON talentry_marks (key, at)",
    "INDEX talentry_marks_by_version ON talentry_marks (key, version)",
    "TABLE talentry_version (id INTEGER PRIMARY KEY, version BIGINT NOT NULL)",
)
_RUNNING = 2**62
"""Added to the version at which a call started, until it ends."""
_LONGEST_CALL_SECONDS = 600
"""After this, a call with no end is taken to have died with its process, and makes no newer look-up stale."""
# It also locks the one row, so that no two transactions check and mark at the same time.
_NEXT_VERSION = (
    "INSERT INTO talentry_version VALUES (0, 1)"
    " ON CONFLICT (id) DO UPDATE SET version = talentry_version.version + 1 RETURNING version"
)
_MARK = (
    "INSERT INTO talentry_marks VALUES (?, ?, ?, ?)"
    " ON CONFLICT (call_id, key) DO UPDATE SET at = excluded.at, version = excluded.version"
)
_ENDS = (ev.CallFinished, ev.CallInterrupted, ev.CallSuspended, ev.CallRefused)


def version(execute: Execute) -> int:
    return next((int(row[0]) for row in execute("SELECT version FROM talentry_version", ()).fetchall()), 0)


def definitions(execute: Execute) -> list[Definition]:
    rows = execute("SELECT body FROM talentry_definitions ORDER BY body", ()).fetchall()
    return [msgspec.json.decode(body, type=Definition) for (body,) in rows]


def define(
    execute: Execute, new: Sequence[Definition], calls_of: Callable[[str], Iterable[ev.Event]]
) -> list[Definition]:
    """Store the definitions, and return all that there are. A new Watch takes in the calls that were stored before."""
    now = _next_version(execute) if new else 0
    for definition in new:
        row = ascii(definition.tool) if isinstance(definition, Watch) else "", msgspec.json.encode(definition).decode()
        is_new = execute("INSERT INTO talentry_definitions VALUES (?, ?) ON CONFLICT DO NOTHING", row).rowcount
        if is_new and isinstance(definition, Watch):
            marks = _earlier_marks(definition, calls_of(definition.tool), now)
            while batch := list(islice(marks, 200)):  # other calls wait meanwhile
                places = ", ".join(["(?, ?, ?, ?)"] * len(batch))
                execute(f"INSERT INTO talentry_marks VALUES {places} ON CONFLICT DO NOTHING", [*chain(*batch)])
    return definitions(execute)


def mark(execute: Execute, events: Sequence[ev.Event], attrs_of: AttrsOf) -> None:
    """Keep track of the calls of watched tools."""
    for event in events:
        if isinstance(event, (ev.CallStarted, *_ENDS)):
            # Escaped, as a model may make up a name that a database does not take.
            rows = execute("SELECT body FROM talentry_definitions WHERE tool = ?", (ascii(event.tool),)).fetchall()
            now = _next_version(execute) if rows else 0
            if rows and isinstance(event, ev.CallStarted):
                attrs = attrs_of(event.run_id)
                for watch in (msgspec.json.decode(body, type=Watch) for (body,) in rows):
                    execute(_MARK, (event.call_id, watch.key(event.values, attrs), event.time, _RUNNING + now))
            elif rows:
                settle = "UPDATE talentry_marks SET at = ?, version = ? WHERE call_id = ?"
                execute(settle, (event.time, now, event.call_id))


def check(execute: Execute, reservation: Reservation, now: float) -> None:
    """Raise LimitReached if another call stands in this one's way."""
    if reservation.conditions:
        _next_version(execute)
    for condition in reservation.conditions:
        if condition.after_version is None:
            test, values = "at >= ? ORDER BY at", [EVER if condition.since is None else condition.since]
        else:
            test = f"version > ? AND (version NOT BETWEEN {_RUNNING} AND ? OR at > ?) ORDER BY version"
            values = [condition.after_version, _RUNNING + condition.after_version, now - _LONGEST_CALL_SECONDS]
        # Without the order, PostgreSQL may read the whole table in the hope of an early match.
        statement = f"SELECT 1 FROM talentry_marks WHERE key = ? AND call_id NOT IN (?, ?) AND {test} LIMIT 1"
        if execute(statement, (condition.key, reservation.call_id, condition.but, *values)).fetchall():
            raise LimitReached(condition)


def unmark(execute: Execute, call_id: str) -> None:
    execute("DELETE FROM talentry_marks WHERE call_id = ?", (call_id,))


def _next_version(execute: Execute) -> int:
    return int(execute(_NEXT_VERSION, ()).fetchall()[0][0])


def _earlier_marks(watch: Watch, events: Iterable[ev.Event], now: int) -> Iterator[tuple[str, str, float, int]]:
    """Yield a mark for each of the watched tool's calls that may have had its effect."""
    attrs: dict[str, Mapping[str, Any]] = {}
    calls: dict[str, tuple[ev.CallStarted, ev.Event | None]] = {}
    repeated: set[str] = set()  # an error of these says nothing about their earlier attempt
    for event in events:
        if isinstance(event, ev.RunStarted):
            attrs[event.run_id] = event.attrs
        elif isinstance(event, ev.CallStarted) and event.tool == watch.tool:
            if event.call_id in calls:
                repeated.add(event.call_id)
            calls[event.call_id] = event, None
        elif isinstance(event, ev.CallDecided) and event.verdict == "did_not_happen":
            repeated.discard(event.call_id)
        elif isinstance(event, ev.CallFinished) and event.outcome == "error" and event.call_id not in repeated:
            calls.pop(event.call_id, None)
        elif isinstance(event, _ENDS) and event.call_id in calls:
            calls[event.call_id] = calls[event.call_id][0], event
    for started, ended in calls.values():
        key = watch.key(started.values, attrs.get(started.run_id, {}))
        yield started.call_id, key, (ended or started).time, now if ended else _RUNNING + now
