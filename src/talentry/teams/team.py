"""TeamAgent: the ordinary agent loop, with members as tools and a protocol that chooses the steps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Optional, Unpack

from typing_extensions import TypeForm

from talentry._support import Deps
from talentry.agents.agent import TEXT, Agent, AgentOptions, TextOutput
from talentry.agents.chat import AnyModel, as_chat_model
from talentry.agents.delegation import TaskText, introduction, output_of
from talentry.enforcement.policy import Policy
from talentry.engine.nesting import session_of
from talentry.engine.setup import Setup
from talentry.errors import DefinitionError
from talentry.messages import Message, Reply
from talentry.providers.model import OnDelta, Request
from talentry.talents.talent import Talent
from talentry.teams.blackboard import Blackboard
from talentry.teams.contract_net import ContractNet
from talentry.teams.handoff import Handoff
from talentry.teams.hierarchical import Hierarchical
from talentry.teams.market import Market
from talentry.teams.protocol import Assignment, TeamProtocol
from talentry.teams.sequential import Sequential
from talentry.teams.state import TeamState
from talentry.teams.steps import ProtocolSteps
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


class TeamAgent(Agent[Deps, TextOutput]):
    """An agent made of members, which are any agents, teams included. Only a supervised protocol needs a model."""

    default_max_steps = 50

    def __init__(
        self,
        model: AnyModel | None = None,
        *,
        members: Iterable[Agent],
        protocol: TeamProtocol | str = "hierarchical",
        output_type: TypeForm[TextOutput] = TEXT,
        **options: Unpack[AgentOptions],
    ) -> None:
        self.members = _by_name(members)
        self.protocol = _protocol(protocol)
        self.protocol.check(self.members)
        self.model = None if model is None else as_chat_model(model)
        if self.protocol.supervised and not self.model:
            raise DefinitionError(f"The protocol {type(self.protocol).__name__} needs a model for its supervisor.")
        self._member_tools = [self._tool_for(member) for member in self.members.values()]
        super().__init__(self.model or _NoModel(), output_type=output_type, **options)

    def policy(self, talents: Iterable[Talent] = (), tools: Sequence[Tool] = ()) -> Policy:
        policy = super().policy(talents, tools)
        return replace(policy, tools={**policy.tools, "the team's members": self._member_tools}, unshared=self.members)

    def setup(
        self,
        started: ev.RunStarted | None = None,
        talents: Iterable[Talent] = (),
        tools: Sequence[Tool] = (),
        deps: Any = None,
    ) -> Setup:
        setup = super().setup(started, talents, tools, deps)
        steps = ProtocolSteps(self.protocol, self.members, self.model is not None, self._output is not None)
        instruction = f"{setup.instruction}\n\n{self.protocol.instruction}"
        return replace(setup, instruction=instruction, extensions=[*setup.extensions, steps])

    def _tool_for(self, member: Agent) -> Tool:
        async def assign(ctx: Context[Any], task: TaskText, label: str = "", works: bool = True) -> Any:
            return await self._run_member(ctx, Assignment(member.name, task, label, works))

        async def delegate(ctx: Context[Any], task: TaskText) -> Any:
            return await self._run_member(ctx, Assignment(member.name, task))

        handler = delegate if self.protocol.supervised else assign
        handler.__annotations__["return"] = Optional[member.output_type]  # noqa: UP045 - it may be any form of type
        tool = Tool.from_function(handler, name=member.name, description=introduction(member))
        return replace(tool, delegates=True, parallel=True, agent=member)

    async def _run_member(self, ctx: Context[Any], assignment: Assignment) -> Any:
        session = session_of(ctx)
        team_run, supervised = session.run(ctx.run_id), self.protocol.supervised
        team = TeamState(self.members, team_run, session)
        outputs = jsonable(team.outputs)
        text = [assignment.task, *(f"Stored as {key}:\n{ev.as_text(value)}" for key, value in outputs.items())]
        if instruction := not supervised and (team_run.started.instruction or self.instruction):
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
