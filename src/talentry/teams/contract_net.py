"""The protocol in which members bid, and the best bid is awarded."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from talentry.agents.delegation import introduction
from talentry.talents.hooks import ask_gate
from talentry.talents.prompt import Prompt
from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol
from talentry.teams.protocol_tools import protocol_tool
from talentry.teams.state import TeamState
from talentry.tools.tool import Tool

_PARAMETERS = {
    "confidence": {"type": "number", "minimum": 0, "maximum": 1, "description": "That you can do it. 0 declines."},
    "plan": {"type": "string", "description": "How you would do it."},
}


@dataclass(frozen=True)
class Bid:
    member: str
    confidence: float
    plan: str


@dataclass(frozen=True)
class ContractNet(TeamProtocol):
    """An auction. A bidder has no tool but `bid`. If the winner fails before any write, the next best gets the task.

    Args:
        score: Ranks the bids. A tie goes to the member that is listed first.
    """

    score: Callable[[Bid], float] = lambda bid: bid.confidence

    async def next(self, team: TeamState) -> Move:
        if not team.reports:
            return [Assignment(name, await _call_for_bids(name, team), "bid", works=False) for name in team.members]
        awarded = [report for report in team.reports if report.label == "award"]
        if awarded and awarded[-1].ok:
            return Finish(awarded[-1].output)
        bids = [Bid(report.member, **call) for report in team.reports for call in report.calls("bid")[-1:]]
        left = [bid for bid in bids if bid.confidence and all(bid.member != report.member for report in awarded)]
        if awarded and (awarded[-1].had_effect or not left):
            return Stop.after(awarded[-1])
        if not left:
            failures = "".join(f"; {report.text.rstrip('.')}" for report in team.reports if not report.ok)
            return Stop(f"no member has bid for the task{failures}")
        best = max(left, key=self.score)
        return Assignment(best.member, team.brief(then=f"Your bid has won. Now do it. Your plan: {best.plan}"), "award")

    def tools_for(self, assignment: Assignment, team: TeamState) -> Tool | None:
        def bid(confidence: float, plan: str) -> str:
            return "Noted."

        if assignment.works:
            return None
        about = "Bid for the task, or decline it."
        return protocol_tool(bid, about, _PARAMETERS, required=list(_PARAMETERS), exits=True)


async def _call_for_bids(name: str, team: TeamState) -> str:
    """Write a member's invitation to bid. It names no tool that the request may not use."""
    member = team.members[name]
    policy, prompt = member.policy(), Prompt(team.brief(), attrs=team.attrs)
    usable = replace(policy, talents=[t for t in policy.talents if await ask_gate(t, prompt)]).declared_tools()
    tools = ", ".join(tool.name for tool in usable[:50]) or "none"
    return team.brief(then=f"Do not do this yet: call bid. You are {name}. {introduction(member)} Your tools: {tools}.")
