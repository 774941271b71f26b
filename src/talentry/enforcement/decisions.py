"""Checks and records people's decisions on pending calls: approvals, answers and unknown outcomes."""

from collections.abc import Iterable
from typing import Any

from talentry.enforcement.identity import IdentityOptions
from talentry.errors import SessionError
from talentry.session.closing import close_call
from talentry.session.journal import Journal
from talentry.session.run_state import RunState
from talentry.tools.results import jsonable
from talentry.trace import events as ev
from talentry.trace.run import Answer, Approve, Decision, DidNotHappen, Happened, Reject, RunAgain

_VERDICTS: dict[type, ev.Verdict] = {
    Approve: "approved",
    Reject: "rejected",
    Happened: "happened",
    DidNotHappen: "did_not_happen",
    RunAgain: "run_again",
    Answer: "answered",
}
_FITTING = {"approval": (Approve, Reject), "unknown": (Happened, DidNotHappen, RunAgain), "question": (Answer,)}


class DecideOptions(IdentityOptions, total=False):
    approve: Iterable[str] | str
    reject: Iterable[str] | str
    decisions: Iterable[Decision]
    by: str | None


def decisions_in(options: DecideOptions) -> list[Decision]:
    def ids(given: Iterable[str] | str) -> Iterable[str]:
        return [given] if isinstance(given, str) else given

    approvals = map(Approve, ids(options.get("approve", ())))
    return [*approvals, *map(Reject, ids(options.get("reject", ()))), *options.get("decisions", ())]


def fresh_decisions(decisions: Iterable[Decision], run: RunState) -> list[Decision]:
    """Check all the decisions, and return the new ones. Repeats are left out, so a double click is harmless."""
    fresh: dict[str, Decision] = {}
    for decision in decisions:
        if type(decision) not in _VERDICTS or not isinstance(decision.id, str):
            raise TypeError("approve= and reject= take ids, and decisions= takes values such as Approve(id).")
        if not isinstance(getattr(decision, "reason", getattr(decision, "text", "")), str):
            raise TypeError("The reason of a Reject and the text of an Answer are strings.")
        owner = _owner(run, decision.id)
        slot, made = owner.open.get(decision.id), owner.verdicts.get(decision.id)
        if slot and slot.waits_for:
            if not isinstance(decision, fitting := _FITTING[slot.waits_for]):
                choices = " or ".join(kind.__name__ for kind in fitting)
                raise SessionError(f"Call {decision.id} is pending as {slot.waits_for!r}: decide it with {choices}.")
            if isinstance(decision, RunAgain) and owner.is_abandoned:
                raise SessionError(f"Call {decision.id} cannot run again: the call that it served has ended.")
            if fresh.setdefault(decision.id, decision) != decision:
                raise SessionError(f"Call {decision.id} is given two different decisions.")
        elif made is None:
            pending = ", ".join(pending.id for pending in run.pending) or "none"
            raise SessionError(f"{decision.id!r} is not a pending call of this run. Pending: {pending}.")
        elif made != _VERDICTS[type(decision)]:
            raise SessionError(f"Call {decision.id} has been decided already: {made}.")
        elif _differs(decision, owner):
            raise SessionError(f"Call {decision.id} has been decided already: {made}, but not like this.")
    return list(fresh.values())


def _differs(again: Decision, run: RunState) -> bool:
    """Whether a repeat has another amendment or answer, whose author must not think that it was taken."""
    made = next(e for e in reversed(run.events) if isinstance(e, ev.CallDecided) and e.call_id == again.id)
    if isinstance(again, Approve) and again.arguments:
        return bool(jsonable(dict(again.arguments)) != made.arguments)
    return isinstance(again, Answer) and again.text != made.reason


async def record_decision(journal: Journal, decision: Decision, by: str | None, max_result_chars: int) -> None:
    journal = journal.for_run(_owner(journal.run, decision.id).id)
    tool = journal.run.open[decision.id].call.name
    reason = decision.reason if isinstance(decision, Reject) else decision.text if isinstance(decision, Answer) else ""
    amended = jsonable(dict(decision.arguments)) if isinstance(decision, Approve) and decision.arguments else None
    decided = ev.CallDecided(decision.id, tool, _VERDICTS[type(decision)], by, reason, amended)

    def finished(outcome: ev.Outcome, result: Any) -> ev.CallFinished:
        return ev.CallFinished(decision.id, tool, outcome, jsonable(result), max_result_chars)

    match decision:
        case Reject():
            text = f"A person rejected this call{f': {reason}' if reason else '.'}"
            await close_call(journal, ev.CallRefused(decision.id, tool, "approval", text), decided)
        case DidNotHappen():
            await close_call(journal, finished("error", "A person confirmed that this call had no effect."), decided)
        case Answer():
            await close_call(journal, finished("ok", decision.text), decided)
        case Happened(result=result):
            confirmed = "A person confirmed that this call had its effect." if result is None else result
            await close_call(journal, finished("ok", confirmed), decided)
        case _:
            await journal.record(decided)


def _owner(run: RunState, call_id: str) -> RunState:
    return next((inner for inner in run.tree() if call_id in inner.open or call_id in inner.verdicts), run)
