"""Assertions on what a run, or several, did. Nested agents count. A failure shows the masked trace."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from talentry.agents.agent import Agent
from talentry.messages import ToolCall
from talentry.testing.known_tools import KnownTools
from talentry.tools.values import InvalidArguments, canonical
from talentry.trace import events as ev
from talentry.trace.lines import call_text
from talentry.trace.run import Run

Runs: TypeAlias = Run | Iterable[Run]
Expected: TypeAlias = str | ToolCall
"""A tool's name, or a call with the arguments that matter."""

_MAX_LINES = 60
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Unmet(AssertionError):
    def __init__(self, finding: str, runs: Iterable[Run]) -> None:
        lines = [line for run in runs for line in repr(run.trace).splitlines()]
        left_out = [f"({len(lines) - _MAX_LINES} earlier lines)"] if len(lines) > _MAX_LINES else []
        super().__init__("\n".join([finding, "", *left_out, *lines[-_MAX_LINES:]]))
        self.finding = finding


def assert_called(
    runs: Runs, first: Expected, *later: Expected, times: int | None = None, agent: Agent | None = None
) -> None:
    """Assert that these calls succeeded in this order, with any others between. `times` is one call's exact count."""
    __tracebackhide__ = True
    runs = _listed(runs)
    ends = {end.call_id: end.outcome for run in runs for end in run.trace.of(ev.CallFinished)}
    made = [started for started in _started(runs) if ends.get(started.call_id) == "ok"]
    if times is not None:
        if later:
            raise TypeError("times= counts one call, not several.")
        if (count := sum(_matches(first, c.tool, c.arguments, c.values) for c in made)) != times:
            raise Unmet(f"{_shown(first)} succeeded {count} times, not {times}.", runs)
        if times == 0:
            KnownTools(agent, runs).check(first)
        return
    remaining, after = iter(made), ""
    for expected in (first, *later):
        if not any(_matches(expected, c.tool, c.arguments, c.values) for c in remaining):
            raise Unmet(f"No call of {_shown(expected)} succeeded{after}.", runs)
        after = f" after {_shown(expected)}"


def assert_not_called(runs: Runs, expected: Expected, *, agent: Agent | None = None) -> None:
    """Assert that the tool never began to run. The model may have asked for it.

    A name that the runs have not met is an error, unless `agent` has such a tool.
    """
    __tracebackhide__ = True
    runs = _listed(runs)
    assert_never_started(runs, expected)
    KnownTools(agent, runs).check(expected)


def assert_never_started(runs: Iterable[Run], expected: Expected) -> None:
    __tracebackhide__ = True
    for run in runs:
        if any(_matches(expected, c.tool, c.arguments, c.values) for c in _started([run])):
            raise Unmet(f"{_shown(expected)} ran.", [run])


def assert_refused(runs: Runs, expected: Expected, *, rule: str = "") -> None:
    """Assert that the call was asked for, and refused by a rule whose name starts with `rule`."""
    __tracebackhide__ = True
    runs = _listed(runs)
    asking = (event for run in runs for event in run.trace if isinstance(event, ev.ModelReplied | ev.CallInserted))
    asked = {call.id: call.arguments for event in asking for call in event.calls}
    refusals = (event for run in runs for event in run.trace.of(ev.CallRefused))
    rules = {event.rule for event in refusals if _matches(expected, event.tool, asked[event.call_id])}
    if not any(name.startswith(rule) for name in rules):
        how = f"refused by {', '.join(sorted(rules))}, not by {rule}" if rules else "not refused"
        raise Unmet(f"{_shown(expected)} was {how}.", runs)


def assert_waiting(run: Run, expected: Expected) -> None:
    """Assert that the call waits for a person."""
    __tracebackhide__ = True
    if not any(_matches(expected, pending.name, pending.arguments) for pending in run.pending):
        raise Unmet(f"{_shown(expected)} is not waiting. The run is {run.status}.", [run])


def assert_answer(run: Run, *phrases: str) -> None:
    """Assert that the run is done, and that its answer holds each phrase, in any letter case."""
    __tracebackhide__ = True
    if run.status != "done":
        raise Unmet(f"The run is {run.status}, and has no answer.", [run])
    answer = ev.as_text(run.trace.of(ev.RunEnded)[-1].output).casefold()
    for phrase in phrases:
        if phrase.casefold() not in answer:
            raise Unmet(f"The answer lacks {phrase!r}.", [run])


def equal(one: Any, other: Any) -> bool:
    """Compare as rules do: 10 is 10.0, and True is not 1. 10 is also "10.00", which is how JSON holds a decimal."""
    try:
        return _same(canonical(one), canonical(other))
    except InvalidArguments:  # a refused call may hold what no tool would take, such as NaN
        return False


def _same(one: Any, other: Any) -> bool:
    match one, other:
        case dict(), dict():
            return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
        case list(), list():
            return len(one) == len(other) and all(map(_same, one, other))
        case (str(text), int() | float() as number) | (int() | float() as number, str(text)):
            return bool(_DECIMAL.fullmatch(text)) and type(number) is not bool and Decimal(text) == Decimal(str(number))
    return type(one) is type(other) and one == other


def _matches(expected: Expected, tool: str, *spellings: Mapping[str, Any]) -> bool:
    if isinstance(expected, str):
        return tool == expected
    return tool == expected.name and all(
        any(name in given and equal(value, given[name]) for given in spellings)
        for name, value in expected.arguments.items()
    )


def _started(runs: Iterable[Run]) -> list[ev.CallStarted]:
    """Return one start event for each call, even if it was started more than once."""
    return list({started.call_id: started for run in runs for started in run.trace.of(ev.CallStarted)}.values())


def _listed(runs: Runs) -> list[Run]:
    listed = [runs] if isinstance(runs, Run) else list(runs)
    if not listed or not all(isinstance(run, Run) for run in listed):
        raise TypeError("An assertion takes a Run, or a list of at least one.")
    return listed


def _shown(expected: Expected) -> str:
    if isinstance(expected, str):
        return expected
    return call_text(expected.name, expected.arguments) if expected.arguments else expected.name
