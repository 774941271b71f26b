"""The hash chain of the SQL stores.

Each event has a link, which covers its body and the link before. Each session has a sealed head, which says where its
chain ends. Heads are numbered without gaps and never removed, so that a session cannot vanish unnoticed.
"""

import hmac
import os
import random
import secrets
from collections.abc import Iterator, Sequence
from typing import NoReturn, TypeVar

import msgspec
from msgspec.structs import replace

from talentry.errors import DefinitionError, RecordAltered, StoreError
from talentry.stores.counts import Execute
from talentry.stores.store import conflict

S = TypeVar("S", bound=msgspec.Struct)

SECRET_VARIABLE = "TALENTRY_STORE_SECRET"
COUNTERS = 16
"""Sessions take their numbers from this many counters, so that new ones seldom wait for each other."""
_SHORTEST_SECRET = 16
_TABLES = (
    "talentry_heads (id BIGINT PRIMARY KEY, session TEXT UNIQUE, body TEXT NOT NULL, seal TEXT NOT NULL,"
    " indexed BIGINT NOT NULL DEFAULT 0, is_behind INTEGER NOT NULL DEFAULT 1)",  # these two are the search index's
    "talentry_counters (id INTEGER PRIMARY KEY, body TEXT NOT NULL, seal TEXT NOT NULL)",
    "talentry_secret (fingerprint TEXT NOT NULL)",
)
_BEHIND_INDEX = "CREATE INDEX talentry_heads_behind ON talentry_heads (is_behind, session) WHERE is_behind = 1"
# One statement, so that the head and the events are from the same moment.
_READ = (
    "SELECT -1, body, seal FROM talentry_heads WHERE session = ?"
    " UNION ALL SELECT number, body, link FROM talentry_events WHERE session = ? AND number >= ? ORDER BY 1"
)
_PAGE = "SELECT number, body FROM talentry_events WHERE session = ? AND number > ? ORDER BY number LIMIT 100"


class Head(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    id: int
    session: str | None
    """None once it has been deleted."""
    salt: str = ""
    """The link before the first. An erasure replaces it, so that no copy of an old link confirms a guess."""
    length: int = 0
    link: str = ""
    erased_at: float | None = None


class Counter(msgspec.Struct, frozen=True, tag=True):
    id: int
    next: int


class Chain:
    """Writes and checks links and seals with one secret, or with none."""

    def __init__(self, secret: str | None) -> None:
        if secret is not None and not (isinstance(secret, str) and len(secret) >= _SHORTEST_SECRET):
            raise DefinitionError(f"A store's secret is a random string of at least {_SHORTEST_SECRET} characters.")
        self.is_keyed = secret is not None
        self._key = os.fsencode(secret or "")

    def create_tables(self, execute: Execute) -> None:
        for table in _TABLES:
            execute(f"CREATE TABLE {table}", ())
        execute(_BEHIND_INDEX, ())
        for number in range(COUNTERS):
            execute("INSERT INTO talentry_counters VALUES (?, ?, ?)", (number, *self.sealed(Counter(number, number))))
        execute("INSERT INTO talentry_secret VALUES (?)", (self.fingerprint,))

    @property
    def fingerprint(self) -> str:
        """Tells a wrong secret from an edit. Nothing is trusted because of it."""
        return self._digest("secret") if self.is_keyed else ""

    def check_secret(self, execute: Execute) -> None:
        stored = next((row[0] for row in execute("SELECT fingerprint FROM talentry_secret", ()).fetchall()), "")
        if stored == self.fingerprint:
            return
        if not self.is_keyed:
            raise StoreError(f"This store is sealed with a secret, and none is set. Set {SECRET_VARIABLE}.")
        if stored:
            raise StoreError(
                f"This store is sealed with another secret. Either {SECRET_VARIABLE} or secret= is wrong, "
                "or the record was rewritten by somebody who does not have it."
            )
        raise StoreError(
            "A secret is set, and this store is not sealed with one. If it ever was, the record has been rewritten. "
            "If the secret is new, run `talentry runs seal` once."
        )

    def read(self, execute: Execute, session: str, start: int = 0) -> tuple[Head | None, list[tuple[str, str]]]:
        """Return the head, and each event's body and link from `start` on, or raise RecordAltered."""
        rows = execute(_READ, (session, session, max(0, start - 1))).fetchall()
        if not rows:
            return None, []
        head = self._head_in(execute, session, rows[0][1:] if rows[0][0] == -1 else ("", ""))
        position = max(0, start - 1)
        link, events = head.salt, []
        for number, body, stored in rows[1:]:
            if number != position:
                raise RecordAltered(session, position, "the event is missing")
            # The event before `start` gives only its link, which those after it and the head vouch for.
            link = stored if number < start else self._link(link, number, body)
            if link != stored or number >= head.length:
                raise RecordAltered(session, position, "the event was edited, moved or put in")
            events += [(body, link)] * (number >= start)
            position += 1
        if start <= head.length and (position, link) != (head.length, head.link):
            raise RecordAltered(session, position, "the events from here on were cut off")
        return head, events

    def head(self, execute: Execute, session: str) -> Head | None:
        rows = execute("SELECT body, seal FROM talentry_heads WHERE session = ?", (session,)).fetchall()
        return self._head_in(execute, session, rows[0]) if rows else None

    def is_current(self, execute: Execute, head: Head) -> bool:
        """Return whether its session has been neither deleted nor erased since."""
        now = self.head(execute, head.session or "")
        return now is not None and now.salt == head.salt

    def begin(self, execute: Execute, session: str) -> Head:
        """Give a new session its number and its head."""
        lock = "UPDATE talentry_counters SET id = id WHERE id = ? RETURNING body, seal"
        rows = execute(lock, (number := random.SystemRandom().randrange(COUNTERS),)).fetchall()
        if not (counter := rows and self.unsealed(Counter, *rows[0])) or counter.id != number:
            self._fail(execute, None, "the count of its sessions was changed")
        self.save_counter(execute, Counter(number, counter.next + COUNTERS))
        head = restarted(Head(counter.next, session))
        insert = "INSERT INTO talentry_heads (id, session, body, seal) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        if not execute(insert, (head.id, session, *self.sealed(head))).rowcount:
            raise conflict(session)
        return head

    def extend(self, execute: Execute, old: Head, head: Head, bodies: Sequence[str]) -> None:
        """Add events after `head`, which takes the place of `old`."""
        link, rows = head.link, []
        for number, body in enumerate(bodies, head.length):
            rows.append((head.session, number, body, link := self._link(link, number, body)))
        self.move_head(execute, old, replace(head, length=head.length + len(rows), link=link))
        for row in rows:
            if not execute("INSERT INTO talentry_events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row).rowcount:
                raise RecordAltered(head.session, row[1], "the event was put in")

    def move_head(self, execute: Execute, old: Head, new: Head) -> None:
        """Raise SessionConflict unless the head is still `old`. This is what fences a process that was thought dead."""
        # Setting the name, even to what it is, would rewrite its index.
        rename, name = ("", ()) if new.session == old.session else (", session = ?", (new.session,))
        anew = "" if new.salt == old.salt else ", indexed = 0"
        update = f"UPDATE talentry_heads SET body = ?, seal = ?, is_behind = ?{anew}{rename} WHERE id = ? AND body = ?"
        if not execute(update, (*self.sealed(new), int(new.session is not None), *name, old.id, _json(old))).rowcount:
            raise conflict(old.session or "")

    def relink(self, execute: Execute, head: Head) -> None:
        """Chain and seal a session's events as they stand, a page at a time."""
        last, link = -1, head.salt
        while page := execute(_PAGE, (head.session, last)).fetchall():
            for last, body in page:
                link = self._link(link, last, body)
                update = "UPDATE talentry_events SET link = ? WHERE session = ? AND number = ?"
                execute(update, (link, head.session, last))
        self.move_head(execute, head, replace(head, length=last + 1, link=link))

    def save_counter(self, execute: Execute, counter: Counter) -> None:
        execute("UPDATE talentry_counters SET body = ?, seal = ? WHERE id = ?", (*self.sealed(counter), counter.id))

    def sealed(self, value: Head | Counter) -> tuple[str, str]:
        return (body := _json(value)), self._digest(body)

    def unsealed(self, kind: type[S], body: object, seal: object) -> S | None:
        """Return the value, or None if the seal is not its own."""
        try:
            return msgspec.json.decode(str(body), type=kind) if self._digest(str(body)) == seal else None
        except msgspec.DecodeError:
            return None

    def _head_in(self, execute: Execute, session: str, row: Sequence[str]) -> Head:
        head = self.unsealed(Head, *row)
        if head is None or head.session != session:
            self._fail(execute, session, "its head is missing, or was changed")
        return head

    def _fail(self, execute: Execute, session: str | None, problem: str) -> NoReturn:
        self.check_secret(execute)
        raise RecordAltered(session, None, problem)

    def _link(self, before: str, number: int, body: str) -> str:
        return self._digest(f"link {before} {number} {body}")

    def _digest(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()


def restarted(head: Head) -> Head:
    """Return the head of an empty chain, with a new salt."""
    salt = secrets.token_hex(16)
    return replace(head, salt=salt, length=0, link=salt)


def head_rows(execute: Execute) -> Iterator[tuple[int, str | None, str, str]]:
    """Yield the rows of all heads in order, a page at a time."""
    last = -(2**63)
    following = "SELECT id, session, body, seal FROM talentry_heads WHERE id > ? ORDER BY id LIMIT 500"
    while page := execute(following, (last,)).fetchall():
        yield from page
        last = page[-1][0]


def _json(value: Head | Counter) -> str:
    return msgspec.json.encode(value).decode()
