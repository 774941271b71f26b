"""The protocol in which members add tasks to a pool, and idle members take them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from talentry.errors import ToolError
from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol
from talentry.teams.protocol_tools import TEXT, member_schema, protocol_tool
from talentry.teams.state import TeamState
from talentry.tools.tool import Tool

_SUM_UP = "All tasks have been worked on. Answer the request from their results, and say what failed, if anything did."


@dataclass(frozen=True)
class Swarm(TeamProtocol):
    """A task pool. The first member gets the request and answers. In between, each member takes one task a round."""

    max_tasks: int = 64

    def next(self, team: TeamState) -> Move:
        first = next(iter(team.members))
        if not team.reports:
            return Assignment(first, team.brief())
        last = team.reports[-1]
        if not (last.label or last.ok):
            return Stop.after(last)
        if assignments := self._distribute(team):
            return assignments
        return Assignment(first, team.brief(team.reports, _SUM_UP)) if last.label else Finish(last.output)

    def tools_for(self, assignment: Assignment, team: TeamState) -> Tool:
        def add_tasks(tasks: list[str], member: str | None = None) -> str:
            if len(_pool(team)) + len(tasks) > self.max_tasks:
                raise ToolError(f"The pool takes {self.max_tasks} tasks in all, and has had {len(_pool(team))}.")
            return "Added. They are worked on once you have answered, so do not do them yourself."

        parameters = {"tasks": {"type": "array", "items": TEXT, "minItems": 1}, "member": member_schema(team.members)}
        about = "Put tasks into the team's pool. Any idle member takes them, unless you name one."
        return protocol_tool(add_tasks, about, parameters, required=["tasks"])

    def _distribute(self, team: TeamState) -> list[Assignment]:
        load, taken = Counter(report.member for report in team.reports), {report.label for report in team.reports}
        idle, assignments = sorted(team.members, key=lambda name: load[name]), []
        waiting = [(str(number), *task) for number, task in enumerate(_pool(team), 1) if str(number) not in taken]
        for label, task, wanted in sorted(waiting, key=lambda entry: entry[2] is None):
            if member := next((name for name in idle if wanted in (None, name)), None):
                idle.remove(member)
                assignments.append(Assignment(member, team.brief(then=f"Do only this part of it: {task}"), label))
        return assignments


def _pool(team: TeamState) -> list[tuple[str, Any]]:
    return [(task, added.get("member")) for added in team.calls("add_tasks") for task in added["tasks"]]
