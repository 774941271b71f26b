"""Finds a write that the same caller has left unsettled in another conversation, as before a crash or a restart."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from talentry.messages import ToolCall
from talentry.session.journal import TimeSource
from talentry.session.opening import load_recovered
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.stores import Store
from talentry.tools.values import fingerprint, loose, may_be_same
from talentry.trace import events as ev

E = TypeVar("E", ev.CallStarted, ev.ApprovalRequested)

_DECISION_SECONDS = 24 * 3600
"""After this, the same call is taken for a new request, and not for the repeat that collects a person's decision."""


class EarlierRun(NamedTuple):
    session: str
    run: RunState

    def is_cut_off(self, call: ToolCall, values: Mapping[str, Any]) -> bool:
        """Whether its tool has been called, and the new call is the same or, while nobody knows the outcome, may be."""
        if (started := self._last(ev.CallStarted)) is None:
            return False
        is_unknown = bool(self.run.pending) or self.is_under_way
        may_repeat = is_unknown and may_be_same(started.arguments, call.arguments, started.values, values)
        return may_repeat or self.is_same(call, values)

    def is_same(self, call: ToolCall, values: Mapping[str, Any]) -> bool:
        """Whether the new call is this one. A write that has started is known in any spelling."""
        opened = self._last(ev.CallStarted) or self._last(ev.ApprovalRequested)
        if opened is None or (first := self.run.direct_call) is None:
            return False
        spelling = loose if isinstance(opened, ev.CallStarted) else fingerprint
        return bool(
            spelling(call.arguments) == spelling(first.arguments) or spelling(values) == spelling(opened.values)
        )

    def _last(self, kind: type[E]) -> E | None:
        call = self.run.direct_call
        return next(
            (e for e in reversed(self.run.events) if isinstance(e, kind) and call and e.call_id == call.id), None
        )

    @property
    def has_started(self) -> bool:
        return self._last(ev.CallStarted) is not None

    @property
    def is_under_way(self) -> bool:
        return any(slot.in_flight for slot in self.run.open.values())


async def unsettled_runs(store: Store, clock: TimeSource, call_key: str, but: str, patience: float) -> list[EarlierRun]:
    """Return the runs of this call in other sessions whose caller has not got their outcome, newest first.

    Another process that is making the call gets `patience` seconds to finish it.
    """
    rows, found = reversed(await store.runs(call=call_key)), []
    for row in [row for row in rows if row.session != but and row.id not in store.live_runs.cancellers]:
        if row.status == "running":
            session = await load_recovered(store, row.session, clock, patience)
        else:
            session = Session(row.session, await store.load(row.session))
        if (run := session.runs.get(row.id)) is None or run.started.call_key != call_key:
            continue
        is_fresh = bool(run.pending) or clock().timestamp() - run.events[-1].time < _DECISION_SECONDS
        if (earlier := EarlierRun(row.session, run)).is_under_way or (is_fresh and _awaits_its_caller(run, session)):
            found.append(earlier)
    return found


def _awaits_its_caller(run: RunState, session: Session) -> bool:
    return bool(run.pending) or (run.id in session.uncollected.by_run and bool(run.decisions))
