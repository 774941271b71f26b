"""Tool lists and long system texts, which the SQL stores keep once for all the events that have them.

The stored event names the copy by its SHA-256 digest, so the event's link in the hash chain covers the copy too.
A copy goes with the last session that has it.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_type_hints

import msgspec
from msgspec.structs import replace

from talentry.errors import RecordAltered
from talentry.stores.cache import Cache
from talentry.stores.counts import Execute
from talentry.stores.dialects import Dialect
from talentry.trace import codec
from talentry.trace import events as ev

TABLES = (
    "TABLE talentry_shared (digest TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "TABLE talentry_sharers (session TEXT, digest TEXT, PRIMARY KEY (session, digest))",
    "INDEX talentry_sharers_by_digest ON talentry_sharers (digest)",
)
_UNUSED = "NOT EXISTS (SELECT 1 FROM talentry_sharers WHERE digest = ?)"


class Encoded(NamedTuple):
    bodies: list[str]
    copies: dict[str, bytes]
    """By digest."""


class _References(msgspec.Struct):
    shared: dict[str, str] = {}
    """The digests of the event's fields that are stored empty."""


def encode(events: Iterable[ev.Event]) -> Encoded:
    encoded = Encoded([], {})
    for event in events:
        digests = {}
        for name in codec.REPEATED_FIELDS.get(type(event), ()):
            if len(copy := codec.encode(getattr(event, name))) >= codec.MIN_SHARED_BYTES:
                digests[name] = hashlib.sha256(copy).hexdigest()
                encoded.copies[digests[name]] = copy
        if digests:
            emptied = replace(event, **{name: getattr(event, name)[:0] for name in digests})
            body = b'%b,"shared":%b}' % (codec.encode(emptied)[:-1], codec.encode(digests))
        else:
            body = codec.encode(event)
        encoded.bodies.append(body.decode())
    return encoded


def add(execute: Execute, dialect: Dialect, session: str, copies: Mapping[str, bytes]) -> None:
    for digest in sorted(copies):
        while not execute(f"SELECT 1 FROM talentry_shared WHERE digest = ? {dialect.keeping}", (digest,)).fetchall():
            insert = "INSERT INTO talentry_shared VALUES (?, ?) ON CONFLICT DO NOTHING"
            execute(insert, (digest, copies[digest].decode()))
        execute("INSERT INTO talentry_sharers VALUES (?, ?) ON CONFLICT DO NOTHING", (session, digest))


def remove(execute: Execute, dialect: Dialect, session: str) -> None:
    released = execute("DELETE FROM talentry_sharers WHERE session = ? RETURNING digest", (session,)).fetchall()
    for (digest,) in sorted(released):
        # In a statement of its own, so that the next one sees the sessions that have come or gone meanwhile.
        execute(f"SELECT 1 FROM talentry_shared WHERE digest = ? {dialect.owning}", (digest,)).fetchall()
        execute(f"DELETE FROM talentry_shared WHERE digest = ? AND {_UNUSED}", (digest, digest))


class Reader:
    """Decodes stored events. It checks each copy once, and takes the values of those that pass from `decoded`."""

    def __init__(self, execute: Execute, decoded: Cache[Any]) -> None:
        self._execute, self._decoded = execute, decoded
        self._checked: Cache[Any] = Cache(decoded.max_bytes)

    def events(self, session: str, rows: Sequence[tuple[str, str]]) -> list[ev.Event]:
        events = [codec.decode(body) for body, _ in rows]
        for event, (body, _) in zip(events, rows, strict=True):
            if type(event) in codec.REPEATED_FIELDS and '"shared":' in body:
                for name, digest in msgspec.json.decode(body, type=_References).shared.items():
                    setattr(event, name, self._checked.get(digest) or self._read(session, event, name, digest))
        return events

    def _read(self, session: str, event: ev.Event, name: str, digest: str) -> Any:
        rows = self._execute("SELECT body FROM talentry_shared WHERE digest = ?", (digest,)).fetchall()
        copy = str(rows[0][0]).encode() if rows else b""
        if hashlib.sha256(copy).hexdigest() != digest:
            raise RecordAltered(session, event.seq, f"the shared copy of the event's {name} was edited or removed")
        value = self._decoded.get(digest) or msgspec.json.decode(copy, type=get_type_hints(type(event))[name])
        for cache in (self._decoded, self._checked):
            cache.put(digest, value, len(copy))
        return value
