"""The lists by which the memory store finds runs."""

import bisect
import itertools
from dataclasses import dataclass

from talentry.stores.store import RunQuery, RunRow, owner_filter, owner_keys
from talentry.trace.events import RunStarted, Status

Keys = dict[str, str]
"""What a run has, or a query asks for, by the name of the filter."""


@dataclass(slots=True)
class _Run:
    id: str
    started: float
    keys: Keys


class RunLists:
    """For each value of each filter, the numbers of the runs that have it, in order. A query reads the shortest."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._runs: dict[int, _Run] = {}
        self._lists: dict[tuple[str, str], list[int]] = {}
        self._counter = itertools.count()

    def add(self, session: str, start: RunStarted) -> None:
        number = self._numbers[start.run_id] = next(self._counter)
        keys = {"all": "", "session": session, "agent": start.agent, "status": "running", **owner_keys(start.attrs)}
        if start.call_key:
            keys["call"] = start.call_key
        self._runs[number] = _Run(start.run_id, start.time, keys)
        for key in keys.items():
            self._lists.setdefault(key, []).append(number)

    def set_status(self, run_id: str, status: Status, settles_call: bool) -> None:
        keys = self._runs[number := self._numbers[run_id]].keys
        self._unlist(("status", keys["status"]), number)
        bisect.insort(self._lists.setdefault(("status", status), []), number)
        keys["status"] = status
        if settles_call and "call" in keys:
            self._unlist(("call", keys.pop("call")), number)

    def remove(self, run_id: str) -> None:
        for key in self._runs.pop(number := self._numbers.pop(run_id)).keys.items():
            self._unlist(key, number)

    def find(self, query: RunQuery) -> list[RunRow]:
        given = {name: query.get(name) for name in ("session", "agent", "status", "call")}
        wanted = {name: str(value) for name, value in given.items() if value is not None}
        wanted |= {"all": "", **owner_filter(query)}
        numbers = min((self._lists.get(key, []) for key in wanted.items()), key=len)
        before = query.get("before")
        end = len(numbers) if before is None else bisect.bisect_left(numbers, self._numbers.get(before, -1))
        newest = (self._runs[numbers[at]] for at in reversed(range(end)))
        found = itertools.islice((run for run in newest if wanted.items() <= run.keys.items()), query.get("last"))
        return [_row(run) for run in found][::-1]

    def _unlist(self, key: tuple[str, str], number: int) -> None:
        numbers = self._lists[key]
        del numbers[bisect.bisect_left(numbers, number)]
        if not numbers:
            del self._lists[key]


def _row(run: _Run) -> RunRow:
    return RunRow._make((run.id, run.keys["session"], run.keys["agent"], run.keys["status"], run.started))
