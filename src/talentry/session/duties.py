"""The calls that a session still owes before it may answer."""

from collections import defaultdict

from talentry.session.ledger import Ledger
from talentry.tools.values import fingerprint
from talentry.trace import events as ev

_Key = tuple[tuple[str, ...], str]


class Duties:
    """The open duties of a session.

    One that a call has opened binds the session, but of nested runs only those that the call was made in.
    A standing one binds only the request, or the nested run, that took it on.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._opened = {shadow: _Opened() for shadow in (False, True)}
        self._standing: defaultdict[str, dict[tuple[tuple[str, ...], str | None, bool], ev.Duty]] = defaultdict(dict)
        self._succeeded_in: set[tuple[str, str]] = set()

    def owed_by(self, run_id: str, shadow: bool = False) -> list[ev.Duty]:
        run_id = self._debtor(run_id)
        standing, opened = self._standing.get(run_id, {}).values(), self._opened[shadow]
        unmet = {_key(duty): duty for duty in standing if duty.shadow == shadow and not self._is_done(duty, run_id)}
        lineage, entries = self._ledger.lineage, self._ledger.entries
        if len(lineage[run_id]) == 1:
            return list((unmet | opened.duties).values())
        own = (key for key, calls in opened.openers.items() if any(run_id in lineage[entries[c].run_id] for c in calls))
        return list((unmet | {key: opened.duties[key] for key in own}).values())

    def add_standing(self, event: ev.TalentsChecked) -> None:
        for duty in event.duties:
            self._standing[self._debtor(event.run_id)].setdefault((duty.tools, duty.standing, duty.shadow), duty)

    def forget_shadowed(self) -> None:
        """Drop the duties of shadowed rules, once they have been reported with an answer."""
        self._opened[True] = _Opened()

    def apply(self, event: ev.CallFinished | ev.CallInterrupted) -> None:
        """Open and meet duties at the end of a call, which the ledger has applied already."""
        entry = self._ledger.entries.get(event.call_id)
        if entry is None or not isinstance(started := entry.opened, ev.CallStarted):
            return
        if entry.finished is event:
            for run_id in self._ledger.lineage[started.run_id]:
                self._succeeded_in.add((event.tool, self._debtor(run_id)))
            for opened in self._opened.values():
                opened.meet(started)
        for duty in started.duties:
            if entry.may_have_happened:
                self._opened[duty.shadow].add(duty, event)
            else:
                self._opened[duty.shadow].withdraw(duty, event.call_id)

    def _debtor(self, run_id: str) -> str:
        """Return the run that owes this run's standing duties: a nested one itself, or else its request."""
        return run_id if len(self._ledger.lineage[run_id]) > 1 else self._ledger.request_of(run_id)

    def _is_done(self, duty: ev.Duty, run_id: str) -> bool:
        if duty.standing == "session":
            return any(self._ledger.succeeded(tool, {}) for tool in duty.tools)
        return any((tool, run_id) in self._succeeded_in for tool in duty.tools)


class _Opened:
    """The duties that calls have opened, indexed so that a call costs the same however many have piled up."""

    def __init__(self) -> None:
        self.duties: dict[_Key, ev.Duty] = {}
        self.openers: dict[_Key, dict[str, int]] = {}
        """For each duty, the calls that opened it and when they ended."""
        self._matched_on: defaultdict[str, set[tuple[tuple[str, ...], tuple[str, ...]]]] = defaultdict(set)
        """For each tool, the kinds of duty that it can meet: their tools, and the names of their arguments."""

    def add(self, duty: ev.Duty, ending: ev.CallEvent) -> None:
        self.duties[key := _key(duty)] = duty
        self.openers.setdefault(key, {})[ending.call_id] = ending.seq
        for tool in duty.tools:
            self._matched_on[tool].add((duty.tools, tuple(duty.matching)))

    def withdraw(self, duty: ev.Duty, call_id: str) -> None:
        """Remove the duty of a call that turned out to have had no effect."""
        if (key := _key(duty)) in self.openers:
            self.openers[key].pop(call_id, None)
            self._close_if_settled(key)

    def meet(self, call: ev.CallStarted) -> None:
        for tools, names in self._matched_on.get(call.tool, ()):
            key = tools, fingerprint({name: call.values.get(name) for name in names})
            if key in self.openers:
                self.openers[key] = {opener: seq for opener, seq in self.openers[key].items() if seq > call.seq}
                self._close_if_settled(key)

    def _close_if_settled(self, key: _Key) -> None:
        if not self.openers[key]:
            del self.openers[key], self.duties[key]


def _key(duty: ev.Duty) -> _Key:
    return duty.tools, fingerprint(duty.matching)
