"""Checks the whole record of a SQL store, and seals it with another secret."""

from talentry.errors import FormatError, RecordAltered
from talentry.stores import run_index, shared_values
from talentry.stores.cache import Cache
from talentry.stores.chain import COUNTERS, Chain, Counter, Head, head_rows
from talentry.stores.counts import Execute
from talentry.stores.store import Heads, Verification

_WITHOUT_HEAD = (
    "SELECT DISTINCT session FROM {} t WHERE NOT EXISTS (SELECT 1 FROM talentry_heads WHERE session = t.session)"
)


def verify(execute: Execute, chain: Chain, earlier: Heads) -> Verification:
    """Check one session at a time. Others may write meanwhile."""
    chain.check_secret(execute)
    found = Verification(chain.is_keyed)
    counters = _counters(execute, chain)  # first, so that each number which they have given out has its head
    if len(counters) != COUNTERS:
        found.problems.append(RecordAltered(None, None, "the count of its sessions was changed"))
    seen, reader = set(), shared_values.Reader(execute, Cache())
    for number, session, body, seal in head_rows(execute):
        seen.add(number)
        try:
            head = chain.unsealed(Head, body, seal)
            if head is None or (head.id, head.session) != (number, session):
                raise RecordAltered(session, None, f"the head of session number {number} was changed")
            _check_session(execute, chain, reader, head, earlier, found)
        except RecordAltered as problem:
            found.problems.append(problem)
    # Ranges, as the counter of a store without a secret may have been set to anything.
    for numbers in [*(range(counter.id, counter.next, COUNTERS) for counter in counters), earlier]:
        for _, number in zip(range(100), (number for number in numbers if number not in seen), strict=False):
            seen.add(number)
            found.problems.append(RecordAltered(None, None, f"session number {number} is gone, and was not deleted"))
    strays = " UNION ".join(map(_WITHOUT_HEAD.format, ("talentry_events", "talentry_runs")))
    found.problems += (RecordAltered(name, None, "it has no head") for (name,) in execute(strays, ()).fetchall())
    return found


def reseal(execute: Execute, old: Chain, new: Chain) -> None:
    """Chain everything anew, in the caller's transaction. A record that does not verify is left as it is."""
    for table in ("talentry_counters", "talentry_heads"):
        execute(f"UPDATE {table} SET id = id", ())  # holds back other writers
    if problems := verify(execute, old, {}).problems:
        raise problems[0]
    for counter in _counters(execute, old):
        new.save_counter(execute, counter)
    for _, _, body, seal in head_rows(execute):
        head = old.unsealed(Head, body, seal)
        assert head
        new.relink(execute, head)
    execute("UPDATE talentry_secret SET fingerprint = ?", (new.fingerprint,))


def _counters(execute: Execute, chain: Chain) -> list[Counter]:
    rows = execute("SELECT id, body, seal FROM talentry_counters", ()).fetchall()
    return [counter for number, *row in rows if (counter := chain.unsealed(Counter, *row)) and counter.id == number]


def _check_session(
    execute: Execute, chain: Chain, reader: shared_values.Reader, listed: Head, earlier: Heads, found: Verification
) -> None:
    head, events = chain.read(execute, listed.session) if listed.session else (None, [])
    if listed.session is None or head is None or head.id != listed.id:  # it may have gone since it was listed
        found.deleted += 1
        return
    found.sessions += 1
    found.events += head.length
    found.erased += head.erased_at is not None
    found.heads[head.id] = head.length, head.link, head.erased_at
    length, link, erased_at = earlier.get(head.id, found.heads[head.id])
    is_erased_since = (head.erased_at or 0) > (erased_at or 0)
    if not is_erased_since and [link] != [stored for _, stored in events[length - 1 : length]]:
        raise RecordAltered(head.session, length - 1, "the events up to here are not those of the saved heads")
    try:
        agrees = run_index.agrees(execute, listed.session, reader.events(listed.session, events))
    except RecordAltered:
        if chain.is_current(execute, head):
            raise
        return
    except FormatError as error:
        raise RecordAltered(head.session, None, f"it cannot be read ({error})") from None
    if not agrees and chain.head(execute, listed.session) == head:
        raise RecordAltered(head.session, None, "the list of its runs does not agree with its events")
