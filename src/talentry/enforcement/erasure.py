"""Erases one user from a session, and finds the Talents that keep more about them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

from msgspec.structs import replace

from talentry.enforcement.checks import UNKNOWN_TOOL
from talentry.enforcement.policy import Policy
from talentry.messages import new_id
from talentry.session.closing import end_run, withdraw_calls
from talentry.session.journal import Journal
from talentry.session.state import Session
from talentry.stores.store import is_owned_by
from talentry.tools.tool import Tool
from talentry.trace import events as ev
from talentry.trace.erasure import ERASED, erased, without_summary
from talentry.trace.owners import users_in

_UNSEEN = (UNKNOWN_TOOL, ev.CANCELLED, "max_refusals")
"""What refuses a call before its name is found to be a tool's."""


class Erasure(NamedTuple):
    """How much has been erased. Nested runs count with the run that they are in."""

    sessions: int
    runs: int
    facts: int


@runtime_checkable
class KeepsUserData(Protocol):
    """A Talent that keeps something about users outside the store, as Memory does."""

    def erase_user(self, user: str | int, tenant: str | int | None) -> int:
        """Erase it, and return how many items that was."""


@runtime_checkable
class _HasPolicy(Protocol):
    def policy(self) -> Policy: ...


def keepers_in(agent: object, seen: set[int]) -> Iterator[KeepsUserData]:
    """Yield such Talents of an agent, and of the agents that it calls."""
    if isinstance(agent, _HasPolicy) and id(agent) not in seen:
        seen.add(id(agent))
        policy = agent.policy()
        keepers = (talent for talent in policy.talents if isinstance(talent, KeepsUserData))
        # A tool of that name is for the model, and runs only under its rules.
        yield from (keeper for keeper in keepers if not isinstance(keeper.erase_user, Tool))
        for tool in policy.declared_tools():
            yield from keepers_in(tool.agent, seen)


async def erase_from(journal: Journal, owner: dict[str, Any]) -> int:
    """Erase the user's part of a held session, which takes no turn afterwards. Return the number of their runs."""
    session, user = journal.session, str(owner["user"])
    if not any(is_owned_by(event, owner) for event in session.events):
        return 0
    await _stop_runs(journal)
    replies = (event for event in session.events if isinstance(event, ev.ModelReplied))
    asked = {call.name for reply in replies for call in reply.calls}
    known = {e.tool for e in session.events if isinstance(e, ev.CallEvent) and getattr(e, "rule", "") not in _UNSEEN}
    invented = asked - known  # a model's own text, like any other
    theirs: set[str] = set()
    events: list[ev.Event] = []
    for event in session.events:
        # A run that they took over from somebody else is theirs from there on.
        if event.parent_id in theirs or is_owned_by(event, owner):
            theirs.add(event.run_id)
        if event.run_id in theirs:
            event = erased(event, user, invented)
        events.append(without_summary(event) if theirs else event)
    tops = {session.ledger.lineage[run_id][-1] for run_id in theirs}
    for ending in {e.run_id: e for e in events if isinstance(e, ev.RunEnded) and e.run_id in tops}.values():
        status: ev.Status = "stopped" if ending.status == "waiting" else ending.status
        now = journal.clock().timestamp()
        events.append(replace(ending, status=status, reason=ERASED, direct=False, seconds=0, seq=len(events), time=now))
    await journal.rewrite(events, session.name if _may_keep_name(session, owner) else new_id("erased"))
    return len(tops)


async def _stop_runs(journal: Journal) -> None:
    """Withdraw everybody's waiting calls: the rules could not judge them without the evidence that is about to go."""
    for run in [run for run in journal.session.runs.values() if not run.parent]:
        if run.withdrawable or run.status == "running":
            inside = journal.for_run(run.id)
            await inside.record(ev.RunResumed(run.attrs))
            await withdraw_calls(inside, "A user of this session has been erased.")
            await end_run(inside, ev.RunEnded("stopped", ev.CANCELLED))
    for run_id in journal.session.runs:
        journal.store.live_runs.clean_up(run_id)


def _may_keep_name(session: Session, owner: dict[str, Any]) -> bool:
    """Whether it is named like its run, or is also another user's and does not have this one's id in its name."""
    tops = (run.started for run in session.runs.values() if not run.parent)
    is_shared = any(users_in(start.attrs) and not is_owned_by(start, owner) for start in tops)
    return session.name in session.runs or (is_shared and str(owner["user"]).casefold() not in session.name.casefold())
