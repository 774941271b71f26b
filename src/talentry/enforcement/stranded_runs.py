"""Finds the runs that a shutdown has stopped. By their status alone, they are lost among all other stopped runs."""

from collections.abc import Mapping
from typing import Any

from talentry.session.journal import Journal
from talentry.session.run_state import RunState
from talentry.stores import Pointer, Store
from talentry.stores.store import owner_keys
from talentry.tools.values import digest
from talentry.trace import events as ev


async def note_shutdown(journal: Journal) -> None:
    started, now = journal.run.started, journal.clock().timestamp()
    keys = _key(started.agent, None), _key(started.agent, started.attrs)
    await journal.store.update_pointers([Pointer(key, journal.run_id, journal.session.name, now) for key in keys])


async def shut_down_runs(store: Store, agent: str, owner: Mapping[str, Any] | None, last: int) -> list[Pointer]:
    """Return pointers to an owner's or to everybody's runs, newest first. Some may have been resumed since."""
    return await store.pointers(_key(agent, owner), last)


def is_stranded(run: RunState) -> bool:
    """Whether an agent's run has ended through no wish of its user, and waits to be resumed or cancelled."""
    if run.ending is None or run.started.request_id:
        return False
    return run.status == "failed" or (run.status == "stopped" and run.ending.cause == ev.SHUT_DOWN)


def _key(agent: str, owner: Mapping[str, Any] | None) -> str:
    return digest(ev.SHUT_DOWN, agent, owner and owner_keys(owner))
