"""TeamAgent: the one loop, with members for tools and a protocol to take its steps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Optional, Unpack

from talentry._support import resolved
from talentry.agents.agent import Agent, AgentOptions
from talentry.agents.chat import AnyModel, as_chat_model
from talentry.agents.delegation import Task, introduction, output_of
from talentry.enforcement.activation import MEMBERS
from talentry.engine.setup import Setup
from talentry.errors import DefinitionError
from talentry.messages import Message, Reply, ToolCall
from talentry.providers.model import OnDelta, Request
from talentry.session.closing import at_a_limit
from talentry.session.journal import Journal
from talentry.session.state import RunState
from talentry.talents.talent import Talent
from talentry.teams.blackboard import Blackboard
from talentry.teams.contract_net import ContractNet
from talentry.teams.handoff import Handoff
from talentry.teams.hierarchical import Hierarchical
from talentry.teams.market import Market
from talentry.teams.protocol import Assignment, Finish, Stop, TeamProtocol, check_members
from talentry.teams.sequential import Sequential
from talentry.teams.state import TeamState, has_exited
from talentry.teams.swarm import Swarm
from talentry.tools.context import Context
from talentry.tools.results import jsonable
from talentry.tools.tool import Tool
from talentry.trace import events as ev

_BY_NAME: dict[str, type[TeamProtocol]] = {
    "sequential": Sequential,
    "hierarchical": Hierarchical,
    "swarm": Swarm,
    "handoff": Handoff,
    "contract_net": ContractNet,
    "market": Market,
    "blackboard": Blackboard,
}


class TeamAgent(Agent):
    """Members are any agents, teams included. Only a supervised protocol needs a model."""

    default_max_steps = 50

    def __init__(
        self,
        model: AnyModel | None = None,
        *,
        members: Iterable[Agent],
        protocol: TeamProtocol | str = "hierarchical",
        **options: Unpack[AgentOptions],
    ) -> None:
        self.members = _by_name(members)
        self.protocol = _protocol(protocol)
        self.protocol.check(self.members)
        self.model = None if model is None else as_chat_model(model)
        if self.protocol.supervised and not self.model:
            raise DefinitionError(f"The protocol {type(self.protocol).__name__} needs a model for its supervisor.")
        self._member_tools = [self._tool_for(member) for member in self.members.values()]
        super().__init__(self.model or _NoModel(), **options)

    def setup(
        self,
        started: ev.RunStarted | None = None,
        talents: Iterable[Talent] = (),
        tools: Sequence[Tool] = (),
        deps: Any = None,
    ) -> Setup:
        setup = super().setup(started, talents, tools, deps)
        instruction = f"{setup.instruction}\n\n{self.protocol.instruction}"
        return replace(
            setup, instruction=instruction, tools={**setup.tools, MEMBERS: self._member_tools}, lead=self._lead
        )

    async def _lead(self, journal: Journal) -> Reply | ev.RunEnded | None:
        run = journal.run
        if not self.protocol.supervised and (objection := _objection_to_answer(journal)):
            # The protocol has had its say. A model can still put the answer into shape, or meet a duty.
            return None if self.model else ev.RunEnded("stopped", f"the team's answer was not accepted: {objection}")
        if has_exited(run) and not journal.session.duties.owed_by(run.id):
            return ev.RunEnded("done", direct=True)
        move = await resolved(self.protocol.next(TeamState(self.members, run, journal.session)))
        match move:
            case None:
                return None
            case Stop() if reopened := _to_take_up(run):
                await journal.record(*reopened)
                return run.reply
            case Stop():
                return at_a_limit(run, move.reason)
            case Finish():
                return Reply.of("" if move.output is None and not self._output else ev.as_text(jsonable(move.output)))
        assignments = [move] if isinstance(move, Assignment) else list(move)
        if not assignments:
            raise DefinitionError("A protocol's next() gave no assignment. End with Finish or Stop.")
        check_members((assignment.member for assignment in assignments), self.members)
        return Reply.of("", *map(_as_call, assignments))

    def _tool_for(self, member: Agent) -> Tool:
        async def assign(ctx: Context[Any], task: Task, label: str = "", works: bool = True) -> Any:
            return await self._work(ctx, Assignment(member.name, task, label, works))

        async def delegate(ctx: Context[Any], task: Task) -> Any:
            return await self._work(ctx, Assignment(member.name, task))

        handler = delegate if self.protocol.supervised else assign
        handler.__annotations__["return"] = Optional[member.output_type]  # noqa: UP045 - it may be any form of type
        tool = Tool.from_function(handler, name=member.name, description=introduction(member))
        return replace(tool, delegates=True, parallel=True, agent=member)

    async def _work(self, ctx: Context[Any], assignment: Assignment) -> Any:
        journal: Journal = ctx._turn.journal
        team, supervised = TeamState(self.members, journal.run, journal.session), self.protocol.supervised
        outputs = jsonable(team.outputs)
        text = [assignment.task, *(f"Stored as {key}:\n{ev.as_text(value)}" for key, value in outputs.items())]
        if instruction := not supervised and (journal.run.started.instruction or self.instruction):
            text.append(f"For the whole team: {instruction}")
        if isinstance(above := team.attrs.get(ev.OUTPUTS_ATTR), dict):
            outputs = above | outputs
        run = await self.members[assignment.member].run_inside(
            ctx,
            [Message.user("\n\n".join(text), *team.media)],
            attrs={ev.OUTPUTS_ATTR: outputs} if outputs else None,
            tools=self.protocol.tools_for(assignment, team),
            scope="given" if not assignment.works else "own" if supervised else "shared",
        )
        return output_of(run)


class _NoModel:
    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        raise DefinitionError("This step needs a model, and the team has none.")


def _by_name(members: Iterable[Agent]) -> dict[str, Agent]:
    named: dict[str, Agent] = {}
    for member in members:
        if not isinstance(member, Agent):
            raise DefinitionError(f"A member is an agent, not {member!r}. SimpleAgent takes a plain function.")
        if member.name in named:
            raise DefinitionError(f"Two members are named {member.name}. Give each a name= of its own.")
        named[member.name] = member
    if not named:
        raise DefinitionError("A team needs at least one member.")
    return named


def _protocol(given: TeamProtocol | str) -> TeamProtocol:
    if isinstance(given, TeamProtocol):
        return given
    if kind := _BY_NAME.get(str(given).strip().lower()):
        return kind()
    raise DefinitionError(
        f"protocol= takes one of {', '.join(_BY_NAME)}, or an instance of a TeamProtocol, not {given!r}. "
        "A graph needs its edges: talentry.teams.Graph(Edge('a', 'b'), ...)."
    )


def _as_call(assignment: Assignment) -> ToolCall:
    arguments: dict[str, Any] = {"task": assignment.task}
    arguments |= {"label": assignment.label} if assignment.label else {}
    return ToolCall(assignment.member, arguments if assignment.works else arguments | {"works": False})


def _to_take_up(run: RunState) -> list[ev.CallReopened]:
    """The last round's calls that had failed before the run was resumed: their cause may have passed."""
    ends = (run.closed[call.id] for call in run.reply.tool_calls if call.id in run.closed) if run.reply else ()
    failed = (end for end in ends if isinstance(end, ev.CallRefused) or end.outcome != "ok")
    return [ev.CallReopened(end.call_id, end.tool) for end in failed if end.seq < run.resumed_at]


def _objection_to_answer(journal: Journal) -> str | None:
    answered = False
    for event in journal.run.events:
        if event.run_id == journal.run_id:
            answered |= isinstance(event, ev.ModelReplied) and not event.reply.tool_calls
            if answered and isinstance(event, ev.ModelTold):
                return event.text
    return None
