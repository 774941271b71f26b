"""Finds a write that the same caller has left unsettled in another conversation, as before a crash or a restart."""

import asyncio
import contextlib
from typing import NamedTuple

from talentry.session.journal import TimeSource
from talentry.session.opening import open_session
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.stores import Store
from talentry.trace import events as ev

_MAX_RUNS = 100
_MAX_STOPPED = 3
_DECISION_SECONDS = 24 * 3600
"""After this, the same call is taken for a new request, and not for the repeat that collects a person's decision."""


class EarlierRun(NamedTuple):
    session: str
    run: RunState

    @property
    def has_started(self) -> bool:
        """Whether its tool has been called. If not, the call is about an approval."""
        call = self.run.direct_call
        return any(isinstance(e, ev.CallStarted) and call and e.call_id == call.id for e in self.run.events)

    @property
    def is_under_way(self) -> bool:
        return any(slot.in_flight for slot in self.run.open.values())


async def unsettled_runs(store: Store, clock: TimeSource, call_key: str, but: str, patience: float) -> list[EarlierRun]:
    """Return the runs of this call in other sessions whose caller has not got their outcome, newest first.

    Another process that is making the call gets `patience` seconds to finish it.
    """
    rows = reversed(await store.runs(call=call_key, last=_MAX_RUNS))
    others = [row for row in rows if row.session != but and row.id not in store.live_runs.cancellers]
    stopped = [row for row in others if row.status == "stopped"][:_MAX_STOPPED]
    found = []
    for row in (row for row in others if row.status != "stopped" or row in stopped):
        if row.status == "running":
            # Opening the session records the call as interrupted if its process has died.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience), open_session(store, row.session, "", clock):
                    pass
        session = Session(row.session, await store.load(row.session))
        if (run := session.runs.get(row.id)) is None or run.started.call_key != call_key:
            continue
        is_fresh = bool(run.pending) or clock().timestamp() - run.events[-1].time < _DECISION_SECONDS
        if (earlier := EarlierRun(row.session, run)).is_under_way or (is_fresh and _awaits_its_caller(run, session)):
            found.append(earlier)
    return found


def _awaits_its_caller(run: RunState, session: Session) -> bool:
    return bool(run.pending) or (run.id in session.uncollected.by_run and bool(run.decisions))
