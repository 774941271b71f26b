"""A run inside a call of another run. It has a history of its own, in the same session's log."""

from typing import Any

from msgspec.structs import replace

from talentry.enforcement.executor import executor_of
from talentry.engine.loop import Turn
from talentry.engine.setup import Setup
from talentry.errors import DefinitionError, ToolError
from talentry.messages import new_id
from talentry.session.state import Session
from talentry.tools.context import Context
from talentry.trace import events as ev
from talentry.trace.run import Run


def session_of(ctx: Context[Any]) -> Session:
    """Return the state of the session in which a tool has been called."""
    return executor_of(ctx).journal.session


async def run_child(ctx: Context[Any], started: ev.RunStarted, setup: Setup) -> Run:
    """Start the call's child of this key, or go on with it. However it ends, its Run says so."""
    parent = executor_of(ctx)
    slot = parent.journal.run.open.get(ctx.call_id)
    if not (slot and slot.in_flight and slot.started and slot.started.delegates):
        raise DefinitionError("An agent runs inside another only while a tool with delegates=True is being called.")
    if parent.depth_left < 1:
        raise ToolError("Agents cannot be nested any deeper. Do this without delegating.")
    attrs = parent.journal.run.attrs | started.attrs
    child = parent.journal.run.children.get(ctx.call_id, {}).get(started.key)
    journal = parent.journal.for_run(child.id if child else new_id("run"))
    if child is None:
        await journal.record(replace(started, attrs=attrs, parent_id=ctx.run_id, parent_call=ctx.call_id))
    elif child.status == "done":
        output = setup.enforcer.typed_output(child.output) if setup.output else child.output
        return journal.session.snapshot(child.id, output)
    else:
        await journal.record(ev.RunResumed(attrs))

    turn = Turn(setup, journal, parent)
    try:
        await turn.advance()
    except Exception:
        if journal.failure is not None:
            raise
    return journal.session.snapshot(journal.run_id, turn.output)
