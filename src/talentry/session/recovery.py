"""Closes what a dead process or a cancellation has left in the air."""

from talentry.session.closing import close_call, end_run, waiting
from talentry.session.journal import Journal
from talentry.trace import events as ev


async def recover(journal: Journal) -> None:
    """Whoever holds the session knows that nobody else is at work on it, so a call in flight was cut off."""
    session = journal.session
    # Children come first, so that a parent finds their calls pending.
    for run_id in sorted(session.in_flight, key=lambda run_id: -session.runs[run_id].started.seq):
        inside = journal.for_run(run_id)
        await interrupt_calls(inside, "its process ended, or lost the store")
        if inside.run.pending:
            await end_run(inside, waiting(inside.run))


async def interrupt_calls(journal: Journal, cause: str) -> None:
    for slot in [slot for slot in journal.run.open.values() if slot.in_flight]:
        call = slot.call
        await close_call(journal, ev.CallInterrupted(call.id, call.name, f"{call.name} was under way when {cause}."))
