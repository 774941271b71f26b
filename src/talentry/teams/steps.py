"""The extension through which a team's protocol takes the loop's steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from talentry._support import resolved
from talentry.agents.agent import Agent
from talentry.engine.extensions import Extension, GiveUp, NextStep, Retry
from talentry.errors import DefinitionError
from talentry.messages import Reply, ToolCall
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.teams.protocol import Assignment, Finish, Stop, TeamProtocol, check_members
from talentry.teams.state import TeamState, has_exited
from talentry.tools.results import jsonable
from talentry.trace import events as ev


@dataclass(frozen=True)
class ProtocolSteps(Extension):
    protocol: TeamProtocol
    members: Mapping[str, Agent]
    has_model: bool
    has_output_type: bool

    async def next_step(self, run: RunState, session: Session) -> NextStep:
        if not self.protocol.supervised and (rejection := _answer_rejection(run)):
            # The protocol has finished. A model can still put the answer into shape, or meet a duty.
            if self.has_model:
                return None
            return ev.RunEnded("stopped", f"the team's answer was not accepted: {rejection}")
        if has_exited(run) and not session.duties.owed_by(run.id):
            return ev.RunEnded("done", direct=True)
        match move := await resolved(self.protocol.next(TeamState(self.members, run, session))):
            case None:
                return None
            case Stop():
                return Retry(failed) if (failed := _failed_before_resume(run)) else GiveUp(move.reason)
            case Finish():
                is_empty = move.output is None and not self.has_output_type
                return Reply.of("" if is_empty else ev.as_text(jsonable(move.output)))
        assignments = [move] if isinstance(move, Assignment) else list(move)
        if not assignments:
            raise DefinitionError("A protocol's next() gave no assignment. End with Finish or Stop.")
        check_members((assignment.member for assignment in assignments), self.members)
        return Reply.of("", *map(_as_call, assignments))


def _as_call(assignment: Assignment) -> ToolCall:
    arguments: dict[str, Any] = {"task": assignment.task}
    arguments |= {"label": assignment.label} if assignment.label else {}
    return ToolCall(assignment.member, arguments if assignment.works else arguments | {"works": False})


def _failed_before_resume(run: RunState) -> list[ev.CallReopened]:
    """Reopen the last round's calls that had failed before the run was resumed: their cause may have passed."""
    ends = (run.closed[call.id] for call in run.reply.tool_calls if call.id in run.closed) if run.reply else ()
    failed = (end for end in ends if isinstance(end, ev.CallRefused) or end.outcome != "ok")
    return [ev.CallReopened(end.call_id, end.tool) for end in failed if end.seq < run.resumed_at]


def _answer_rejection(run: RunState) -> str | None:
    answered = False
    for event in run.events:
        if event.run_id == run.id:
            answered |= isinstance(event, ev.ModelReplied) and not event.reply.tool_calls
            if answered and isinstance(event, ev.ModelTold):
                return event.text
    return None
