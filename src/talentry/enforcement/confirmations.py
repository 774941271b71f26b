"""What a user's next message does to a read-back that waits: a plain yes confirms it, and all else withdraws it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from talentry.enforcement.decisions import record_decision
from talentry.enforcement.identity import person_in
from talentry.messages import Message
from talentry.rules.confirmations import plain_reply
from talentry.session.closing import close_call, end_run, waiting, withdraw_calls
from talentry.session.journal import Journal
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.trace import events as ev
from talentry.trace.run import Approve, Pending

_MAX_YES = 200
_WITHDRAWN = "The user has not confirmed this call. Read their next message."


def run_confirmed_by(
    messages: Sequence[Message], session: Session, agent: str, identity: Mapping[str, Any]
) -> RunState | None:
    """Return the run whose read-back these messages are a plain yes to."""
    said = [message for message in messages if message.role == "user" and not message.from_runtime]
    if len(said) != 1 or said[0].media:
        return None
    for run, (first, *_) in _read_backs(session)[-1:]:
        is_theirs = run.started.agent == agent and person_in(run.started.identity or {}) == person_in(identity)
        if is_theirs and is_plain_yes(said[0].text, first):
            return run
    return None


def is_plain_yes(text: str, call: Pending) -> bool:
    reply = plain_reply(text) if len(text) <= _MAX_YES else ""
    return bool(reply and re.fullmatch(call.needs[0].accepts or "", reply, re.IGNORECASE))


async def confirm(journal: Journal, messages: Sequence[Message], attrs: dict[str, Any]) -> None:
    """Resume the run with the user's yes. If they cannot have seen the read-back yet, it only comes up again."""
    run = journal.run
    was_shown = bool(run.started.request_id) or _answers_the_user(journal.session, run)
    await journal.record(ev.RunResumed(attrs, said=messages[-1].text))
    if was_shown:
        first = next(call for call in run.pending if call.kind == "confirmation")
        await record_decision(journal, Approve(first.id), ev.Approver(""), 0)


async def withdraw_read_backs(journal: Journal, but: RunState | None = None) -> None:
    for run, calls in (found for found in _read_backs(journal.session) if found[0] is not but):
        for call in calls:
            owner = next(inner for inner in run.tree() if call.call_id in inner.open)
            refused = ev.CallRefused(call.call_id, call.name, ev.CANCELLED, _WITHDRAWN)
            await close_call(journal.for_run(owner.id), refused, ev.CallDecided(call.call_id, call.name, "withdrawn"))
        if not run.pending:
            await withdraw_calls(journal.for_run(run.id), "An earlier call was not confirmed.")
        await end_run(journal.for_run(run.id), waiting(run) if run.pending else ev.RunEnded("stopped", ev.UNCONFIRMED))


def _read_backs(session: Session) -> list[tuple[RunState, list[Pending]]]:
    """Return the top-level runs that have read-backs pending, the one that asked last at the end."""
    runs = (session.runs[run_id] for run_id in session.reading_back)
    found = [(run, calls) for run in runs if (calls := [call for call in run.pending if call.kind == "confirmation"])]
    session.reading_back = dict.fromkeys(run.id for run, _ in found)
    return found


def _answers_the_user(session: Session, run: RunState) -> bool:
    """Whether the run's last turn was the reply to what the user did last, and not, say, to an approver's decision."""
    for event in reversed(session.events):
        is_this_run = session.ledger.lineage[event.run_id][-1] == run.id
        if isinstance(event, ev.CallDecided):
            return is_this_run and event.by_user
        is_message = isinstance(event, ev.RunStarted) or (isinstance(event, ev.RunResumed) and event.said)
        if is_message and event.parent_id is None:
            return is_this_run
    return False
