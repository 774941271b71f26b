"""Counts, from a run's events, the workers that have died on it, and says what they died in."""

from collections.abc import Collection
from itertools import takewhile

from talentry.distributed.admission import ALONE_AFTER
from talentry.session.run_state import RunState
from talentry.trace import events as ev

MAX_CRASHES = ALONE_AFTER + 1


def count_crashes(run: RunState, handed_back: Collection[int]) -> int:
    """Return how many workers have died since the model's last reply. A resume by hand starts the count anew.

    `handed_back` has the sequence numbers at which those turns began that their workers gave back in good order.
    """
    resumed = next((e for e in reversed(run.events) if isinstance(e, ev.RunResumed) and e.run_id == run.id), None)
    if resumed is None or resumed.crashes is None:
        return 0
    return (0 if has_moved_on(run) else resumed.crashes) + (resumed.seq not in handed_back)


def has_moved_on(run: RunState) -> bool:
    """Return whether a model has replied, in this run or one inside it, since the run was last resumed."""
    return any(isinstance(event, ev.ModelReplied) for event in _last_turn(run))


def giving_up(run: RunState) -> ev.RunEnded:
    """Return the ending of a run that has killed its workers. It names tools alone, as arguments may be sensitive."""
    tools = dict.fromkeys(event.tool for event in _last_turn(run) if isinstance(event, ev.CallInterrupted))
    place = f"in {' or '.join(tools)}" if tools else "outside any tool, as in the model, a gate or a rule"
    account = f"{MAX_CRASHES} died or froze in one step, the last with no other run, {place}"
    return ev.RunEnded("failed", f"{ev.CRASHING}; {account}. Remove the cause, and resume the run")


def _last_turn(run: RunState) -> list[ev.Event]:
    """Return the events since the run was last resumed, newest first."""
    return list(takewhile(lambda event: event.seq > run.resumed_at, reversed(run.events)))
