"""Records the end of calls and of runs."""

from collections import Counter

from talentry.session.journal import Journal
from talentry.session.state import RunState
from talentry.stores import Reservation
from talentry.tools import cleanups
from talentry.trace import events as ev

CallEnd = ev.CallFinished | ev.CallRefused | ev.CallInterrupted | ev.CallSuspended | ev.QuestionAsked

_WAITS = {"approval": "awaits approval", "unknown": "has an unknown outcome", "question": "awaits an answer"}


async def close_call(journal: Journal, event: CallEnd, because: ev.CallDecided | None = None) -> None:
    """Record the call's end. If it cannot have had an effect, it gives back its store-wide places."""
    if journal.run.children and isinstance(event, ev.CallFinished | ev.CallRefused):
        await _close_children(journal, event)
    entry = journal.session.ledger.entries.get(event.call_id)
    ran = entry is not None and entry.state in ("running", "unknown")
    had_effect = (
        ran and may_have_happened(event) and not (isinstance(event, ev.CallInterrupted) and entry and entry.read_only)
    )
    denied = because is not None and because.verdict == "did_not_happen"
    frees = entry is not None and (denied or not (entry.may_have_happened or had_effect))
    # One append: a decision without its end would have the call run after a crash.
    events = [because, event] if because else [event]
    await journal.record(*events, reservation=Reservation(event.call_id) if frees else None)


def may_have_happened(closing: CallEnd | None) -> bool:
    return isinstance(closing, ev.CallInterrupted | ev.CallSuspended) or (
        isinstance(closing, ev.CallFinished) and closing.outcome != "error"
    )


async def withdraw_calls(journal: Journal, reason: str = "The run was cancelled.") -> None:
    """Close the run's open calls, except those whose outcome a person has to give."""
    for slot in journal.run.withdrawable:
        await close_call(journal, ev.CallRefused(slot.call.id, slot.call.name, "cancelled", reason))


async def end_run(journal: Journal, ending: ev.RunEnded) -> None:
    if ending.status == "stopped" and (owed := journal.session.duties.owed_by(journal.run_id)):
        ending.reason = f"{ending.reason}; unmet: {', '.join(dict.fromkeys(duty.rule for duty in owed))}"
    ending.pending = len(journal.run.pending)
    if ending.status != "waiting" or ending.reason == "cancelled":
        clean_up(journal.run)
    await journal.record(ending)


def clean_up(run: RunState) -> None:
    """Its children too, as one of them may have been left waiting."""
    for children in run.children.values():
        for child in children.values():
            clean_up(child)
    cleanups.run(run.id)


def waiting(run: RunState) -> ev.RunEnded:
    return ev.RunEnded("waiting", ", ".join(f"{call.name} {_WAITS[call.kind]}" for call in run.pending))


def at_a_limit(run: RunState, limit: str) -> ev.RunEnded:
    """Stopped, with an account. It holds names alone, as arguments may be sensitive."""
    calls = Counter(e.tool for e in run.events if isinstance(e, ev.CallFinished) and e.outcome == "ok")
    account = [limit, f"done so far: {_tallied(calls)}"] if calls else [limit]
    if run.plan:
        account.append(f"{sum(step.status == 'done' for step in run.plan)} of {len(run.plan)} planned steps done")
    return ev.RunEnded("stopped", "; ".join(account))


async def _close_children(journal: Journal, event: ev.CallFinished | ev.CallRefused) -> None:
    """Nobody will go on with them. If the call came to nothing, the model learns which writes were made even so."""
    children = journal.run.children.get(event.call_id, {}).values()
    for child in children:
        if child.withdrawable or child.status == "running":
            inside = journal.for_run(child.id)
            await withdraw_calls(inside, "The call that this run served has ended.")
            await end_run(inside, ev.RunEnded("waiting" if child.pending else "stopped", "cancelled"))
    if (isinstance(event, ev.CallRefused) or event.outcome != "ok") and (writes := journal.session.writes_of(children)):
        made = f" It had already called: {_tallied(writes)}."
        if isinstance(event, ev.CallRefused):
            event.reason += made
        else:
            event.outcome, event.result = "failed", event.result + made


def _tallied(calls: Counter[str]) -> str:
    return ", ".join(name if count == 1 else f"{name} ({count} times)" for name, count in calls.items())
