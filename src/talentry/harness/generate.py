"""The Generate Talent, with which a model defines a sub-agent of its own."""

from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from talentry.errors import DefinitionError, ToolError
from talentry.harness.grants import expand
from talentry.harness.project import OWN_FOLDER
from talentry.harness.subagents import NAME, SubAgent
from talentry.harness.task import Task
from talentry.library.folders import Folder
from talentry.library.terminal.disk import read_bytes, replace_bytes
from talentry.library.terminal.workspace import Workspace
from talentry.rules import approval, at_most
from talentry.talents.talent import Talent
from talentry.tools.context import Context
from talentry.tools.tool import tool

MAX_GENERATED = 50


class Generate(Talent):
    """`task` is the Talent that will run them. Without a `workspace`, none can be saved."""

    description = "Define a specialist sub-agent when none of the listed ones fits."

    def __init__(self, task: Task, workspace: Folder | None = None) -> None:
        self._task, self._workspace = task, None if workspace is None else Workspace(workspace)

    @tool(
        hearsay=True,
        untrusted=False,
        rules=[
            at_most(MAX_GENERATED, scope="session"),
            approval(when=lambda args: args["saveToFile"], why="A saved agent is loaded in later sessions too."),
        ],
    )
    def generate(
        self,
        name: Annotated[str, Field(pattern=NAME)],
        description: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1024)],
        systemPrompt: Annotated[str, Field(min_length=1, max_length=32_000)],
        ctx: Context[Any],
        tools: list[str] | None = None,
        skills: list[str] | None = None,
        saveToFile: bool = False,
    ) -> dict[str, Any]:
        """Define a sub-agent, which you can then call with `task`.

        Args:
            tools: Permission names, such as read, grep, edit, bash or webfetch. By default it has all of yours.
            skills: Those that it should read before it begins.
            saveToFile: Keep it beyond this conversation.
        """
        if self._task.find(name, ctx):
            raise ToolError(f"There is an agent named {name} already.")
        try:
            expand(tools or (), self._task.owners)
        except DefinitionError as error:
            raise ToolError(str(error)) from None
        if skills:
            systemPrompt += f"\n\nBefore you begin, read these skills: {', '.join(skills)}."
            tools = None if tools is None else [*tools, "skill"]
        agent = SubAgent(
            name.lower(), " ".join(description.split()), systemPrompt, None if tools is None else (*tools,)
        )
        if saveToFile:
            self._save(agent)
        return {"sub_agent": asdict(agent), "note": "Of these tools, it gets only those that you have yourself."}

    def _save(self, agent: SubAgent) -> None:
        if self._workspace is None:
            raise ToolError("Agents cannot be saved here. Call again without saveToFile.")
        path = self._workspace.readable(f"{OWN_FOLDER}/agents/{agent.name}.md")
        if read_bytes(path) is not None:
            raise ToolError(f"{path.name} exists already. Choose another name.")
        replace_bytes(path, agent.markdown().encode(errors="replace"))
