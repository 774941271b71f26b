"""The Task Talent, which hands work to sub-agents."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from talentry.agents import delegation
from talentry.agents.chat import AnyModel, ChatModel, as_chat_model
from talentry.agents.react import ReActAgent
from talentry.enforcement.policy import Policy, Share
from talentry.errors import ToolError
from talentry.harness import grants
from talentry.harness.subagents import SubAgent, built_in_agents
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Talent
from talentry.tools.context import Context
from talentry.tools.tool import tool
from talentry.trace.events import as_text

MAX_TASKS = 5
MAX_STEPS = 50
MAX_REPORT_CHARS = 40_000


class SubTask(BaseModel):
    agent_name: str
    prompt: delegation.TaskText
    description: str = ""


class Task(Talent):
    """A Talent that hands work to sub-agents. Each uses a subset of its parent's tools in that run, and no others.

    Args:
        agents: Sub-agents to add to the built-in general, explore, plan and bash.
        models: The models that a sub-agent may name. One that names any other gets `model`.
        owners: For each name that a sub-agent's limits may use, the names of the Talents or tools behind it.
    """

    description = "Hand work to a sub-agent, to keep its details out of your own context."

    def __init__(
        self,
        model: AnyModel,
        agents: Iterable[SubAgent] = (),
        *,
        models: Mapping[str, AnyModel] | None = None,
        owners: Mapping[str, Iterable[str]] = grants.OWNERS,
    ) -> None:
        self.agents = built_in_agents()
        for agent in agents:  # the first agent with a name keeps it, so no workspace can redefine `explore`
            self.agents.setdefault(agent.name.lower(), agent)
        self.owners = {name: list(listed) for name, listed in owners.items()}
        for agent in self.agents.values():
            self._share_of(agent)  # raises for an unknown permission
        self._model = as_chat_model(model)
        self._models = {name: as_chat_model(other) for name, other in (models or {}).items()}

    def get_instruction(self, prompt: Prompt) -> str:
        listed = (f"- {agent.name}: {agent.description}" for agent in self.agents.values() if not agent.hidden)
        return "\n".join(["A sub-agent sees only the prompt that you give it. The agents:", *listed])

    @tool(delegates=True, parallel=True, max_result_chars=MAX_REPORT_CHARS)
    async def task(self, agent_name: str, prompt: delegation.TaskText, ctx: Context[Any], description: str = "") -> str:
        """Have a sub-agent do one task, and get its report. `description` is a title of a few words."""
        return await self._run(self._named(agent_name, ctx), prompt, ctx, "")

    @tool(delegates=True, max_result_chars=MAX_TASKS * MAX_REPORT_CHARS)
    async def multitask(
        self, tasks: Annotated[list[SubTask], Field(min_length=1, max_length=MAX_TASKS)], ctx: Context[Any]
    ) -> list[dict[str, str]]:
        """Have sub-agents do independent tasks at the same time. No two should change the same file."""
        agents = [self._named(each.agent_name, ctx) for each in tasks]

        async def report(number: int) -> dict[str, str]:
            heading = {"agent": agents[number].name, "description": tasks[number].description}
            try:
                return {**heading, "report": await self._run(agents[number], tasks[number].prompt, ctx, str(number))}
            except ToolError as error:
                return {**heading, "failed": str(error)}

        async with asyncio.TaskGroup() as group:
            reports = [group.create_task(report(number)) for number in range(len(tasks))]
        return [done.result() for done in reports]

    def find(self, name: str, ctx: Context[Any]) -> SubAgent | None:
        """Return the sub-agent with this name, or None. Those that the caller has generated are read from the trace."""
        made = (
            SubAgent(**call.result["sub_agent"]) for call in ctx.own_calls("generate") if "sub_agent" in call.result
        )
        return self.agents.get(name.lower()) or next((agent for agent in made if agent.name == name.lower()), None)

    def _named(self, name: str, ctx: Context[Any]) -> SubAgent:
        if (agent := self.find(name, ctx)) is None:
            listed = ", ".join(agent.name for agent in self.agents.values() if not agent.hidden)
            raise ToolError(f"There is no agent named {name}. Use one of: {listed}.")
        return agent

    async def _run(self, agent: SubAgent, prompt: str, ctx: Context[Any], key: str) -> str:
        child = _SubAgentRunner(self._models.get(agent.model, self._model), agent, self._share_of(agent))
        return as_text(delegation.output_of(await child.run_inside(ctx, prompt, key=key, scope="shared")))

    def _share_of(self, agent: SubAgent) -> Share:
        def behind(permissions: Iterable[str]) -> set[str]:
            return {name for permission in permissions for name in self.owners.get(permission, ())}

        only = None if agent.tools is None else behind(grants.granted(agent.tools, agent.deny, self.owners))
        return Share(only, behind(grants.restricted(agent.deny, self.owners)))


class _SubAgentRunner(ReActAgent):
    def __init__(self, model: ChatModel[Any, Any], agent: SubAgent, share: Share) -> None:
        self._share = share
        super().__init__(model, name=agent.name, instruction=agent.instruction, max_steps=MAX_STEPS)

    def policy(self, *args: Any, **kwargs: Any) -> Policy:
        """Return a policy with no Talents or tools, not even the model's, so that all come from the parent."""
        return replace(super().policy(*args, **kwargs), talents=(), tools={}, share=self._share)
