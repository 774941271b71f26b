"""The protocol in which a member passes the conversation to another, with a memo."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from talentry.errors import ToolError
from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol, check_members
from talentry.teams.protocol_tools import TEXT, member_schema, protocol_tool
from talentry.teams.state import TeamState
from talentry.tools.tool import Tool

_MAX_REPEATS = 3


@dataclass(frozen=True)
class Handoff(TeamProtocol):
    """A protocol of handoffs. The first member begins, and whoever answers keeps the conversation for the next turn.

    Args:
        routes: To whom each member may hand off. By default, to any other.
    """

    routes: Mapping[str, Collection[str]] | None = None
    max_handoffs: int = 10

    def check(self, members: Collection[str]) -> None:
        check_members((name for source, to in (self.routes or {}).items() for name in (source, *to)), members)

    def next(self, team: TeamState) -> Move:
        if not team.reports:
            holders = (report.member for report in team.latest_first() if report.output is not None)
            return Assignment(next(holders, next(iter(team.members))), team.brief())
        last = team.reports[-1]
        if not last.ok:
            return Stop.after(last)
        if not last.calls("hand_off"):
            return Finish(last.output)
        handoffs = [
            (report.member, call["to"], call["memo"])
            for report in team.reports
            for call in report.calls("hand_off")[:1]
        ]
        source, to, _ = handoffs[-1]
        if Counter(handed[:2] for handed in handoffs)[source, to] >= _MAX_REPEATS:
            return Stop(f"ping-pong: {source} has handed off to {to} {_MAX_REPEATS} times")
        if len(handoffs) > self.max_handoffs:
            return Stop(f"no answer within max_handoffs={self.max_handoffs}")
        memos = [f"{source} handed this to {to}: {memo}" for source, to, memo in handoffs]
        return Assignment(to, team.brief(then="\n".join([*memos, f"You are {to}. Take over."])))

    def tools_for(self, assignment: Assignment, team: TeamState) -> Tool | None:
        def hand_off(to: str, memo: str) -> str:
            if len(team.calls("hand_off")) > before:
                raise ToolError("You have handed off already.")
            return f"{to} takes over."

        before = sum(len(report.calls("hand_off")) for report in team.reports)
        allowed = team.members if self.routes is None else self.routes.get(assignment.member, ())
        others = {name: team.members[name] for name in allowed if name != assignment.member}
        parameters = {"to": member_schema(others), "memo": TEXT | {"description": "What you have learnt and done."}}
        about = "Pass the conversation to a colleague who suits it better. That ends your part."
        return protocol_tool(hand_off, about, parameters, required=["to", "memo"], exits=True) if others else None
