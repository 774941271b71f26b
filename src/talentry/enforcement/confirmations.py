"""What a user's next message does to a read-back that waits: a plain yes confirms it, and all else withdraws it."""

import re
from collections.abc import Sequence
from typing import Any

from talentry.enforcement.decisions import record_decision
from talentry.enforcement.idempotency import NO_KEY, RequestKey
from talentry.enforcement.identity import Identity
from talentry.messages import Message
from talentry.rules.confirmations import plain_reply
from talentry.session.closing import close_call, stop_unless_waiting, withdraw_calls
from talentry.session.journal import Journal
from talentry.session.run_state import OpenCall, RunState
from talentry.session.state import Session
from talentry.stores import Store
from talentry.trace import events as ev
from talentry.trace.run import Approve, Pending

_MAX_YES = 200
_WITHDRAWN = "The user has not confirmed this call. Read their next message."


def run_confirmed_by(messages: Sequence[Message], session: Session, agent: str, identity: Identity) -> RunState | None:
    """Return the run whose read-back these messages are a plain yes to."""
    said = [message for message in messages if message.role == "user" and not message.from_runtime]
    if len(said) != 1 or said[0].media:
        return None
    for run in map(session.run, reversed(session.reading_back)):
        if first := run.read_back:
            is_theirs = run.started.agent == agent and identity.owns(run.started)
            return run if is_theirs and is_plain_yes(said[0].text, first) else None
    return None


def is_plain_yes(text: str, call: Pending) -> bool:
    reply = plain_reply(text) if len(text) <= _MAX_YES else ""
    return bool(reply and re.fullmatch(call.needs[0].accepts or "", reply, re.IGNORECASE))


async def events_on_arrival(store: Store, session: str) -> int:
    """Return how many of the session's events a message that comes now can reply to. Ask before waiting for the hold.

    Times could not tell: another machine's clock may have stamped the read-back.
    """
    if not await store.runs(session=session, status="waiting", last=1):
        return 0
    cached = store.session_cache.get(session)
    tail = await store.load(session, len(cached.events) - 1 if isinstance(cached, Session) else 0)
    return tail[-1].seq + 1 if tail else 0


async def confirm(
    journal: Journal, messages: Sequence[Message], attrs: dict[str, Any], seen: int, key: RequestKey = NO_KEY
) -> None:
    """Resume the run with the user's yes. If they may have meant something else, the read-back only comes up again."""
    run = journal.run
    first = run.read_back
    assert first
    asked = next(e for e in reversed(run.events) if isinstance(e, ev.ApprovalRequested) and e.call_id == first.call_id)
    # A double click or a retry may have waited for the very turn that asked.
    was_shown = asked.seq < seen and _was_shown_last(journal.session, run, asked)
    await journal.record(ev.RunResumed(attrs, said=messages[-1].text, key=key.key, request_digest=key.digest))
    if was_shown:
        await record_decision(journal, Approve(first.id), ev.Approver(""), 0)


async def withdraw_read_backs(journal: Journal, but: RunState | None = None) -> None:
    """Withdraw each call that waits for the user's yes, or that has only just got it and has not run."""
    for run in [journal.session.runs[run_id] for run_id in journal.session.reading_back]:
        calls = [(inner, slot) for inner in run.tree() for slot in inner.open.values() if _is_up_to_the_user(slot)]
        if run is but or not calls:
            continue
        for inner, slot in calls:
            decided = ev.CallDecided(slot.call.id, slot.call.name, "withdrawn") if slot.waits_for else None
            refused = ev.CallRefused(slot.call.id, slot.call.name, ev.CANCELLED, _WITHDRAWN)
            await close_call(journal.for_run(inner.id), refused, decided)
        if not run.pending:
            await withdraw_calls(journal.for_run(run.id), "An earlier call was not confirmed.")
        await stop_unless_waiting(journal.for_run(run.id), ev.UNCONFIRMED)
    journal.session.reading_back = {but.id: None} if but else {}


def _is_up_to_the_user(slot: OpenCall) -> bool:
    return slot.approvals is not None and slot.approvals.request.is_read_back and slot.started is None


def _was_shown_last(session: Session, run: RunState, asked: ev.ApprovalRequested) -> bool:
    """Whether the read-back is the last thing that the user was told, in reply to what they did last."""
    is_conversation = run.started.request_id is not None
    for event in reversed(session.events):
        is_this_run = session.ledger.lineage[event.run_id][-1] == run.id
        if isinstance(event, ev.RunResumed) and event.said:
            return is_this_run
        if is_conversation:
            # Its caller got the read-back from the call, but may have given another answer since.
            if isinstance(event, ev.RunEnded) and event.output is not None:
                return asked.reason in ev.as_text(event.output)
            if event is asked:
                return True
        elif isinstance(event, ev.CallDecided):
            return is_this_run and event.by_user
        elif isinstance(event, ev.RunStarted) and event.parent_id is None:
            return is_this_run
    return False
