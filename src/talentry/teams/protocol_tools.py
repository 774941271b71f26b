"""The tools that protocols give to members, with the members' names in their schemas."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from talentry.agents.agent import Agent
from talentry.agents.delegation import introduction
from talentry.tools.tool import Tool

TEXT = {"type": "string", "minLength": 1}


def member_schema(members: Mapping[str, Agent]) -> dict[str, Any]:
    about = "\n".join(f"{name}: {introduction(member)}" for name, member in members.items())
    return {"type": "string", "enum": list(members), "description": about}


def protocol_tool(
    handler: Callable[..., Any],
    description: str,
    parameters: Mapping[str, Any],
    *,
    required: Sequence[str] = (),
    definitions: Mapping[str, Any] | None = None,
    exits: bool = False,
) -> Tool:
    """Make a tool for a protocol. The record of its call is its whole effect, so it is safe to repeat."""

    async def on_the_loop(**arguments: Any) -> Any:  # it reads the run's state, which a thread must not
        return handler(**arguments)

    schema = {"properties": parameters, "required": list(required), "additionalProperties": False}
    schema |= {"$defs": definitions} if definitions else {}
    return Tool.from_schema(
        handler.__name__, description, schema, on_the_loop, idempotent=True, hearsay=True, untrusted=False, exits=exits
    )
