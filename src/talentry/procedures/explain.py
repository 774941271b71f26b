"""What a request would be sent with, worked out with no model call."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from talentry._support import estimate_tokens
from talentry.agents.agent import Agent
from talentry.enforcement.activation import Activation
from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.external_tools import with_tools
from talentry.enforcement.rule_set import RuleSet
from talentry.enforcement.system_text import system_text, talent_block
from talentry.gateways import ToolGateway
from talentry.messages import ToolSpec
from talentry.procedures.catalog import catalog_of
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Talent
from talentry.trace.events import TalentState


@dataclass(frozen=True)
class Explanation:
    talents: tuple[TalentState, ...]
    system: str
    tools: list[ToolSpec]
    tokens: int
    """The estimated tokens of the system message and the tools."""
    tokens_saved: int
    """The estimated tokens of the declared instructions and tools that are left out."""


async def explain(agent: Enforcer, prompt: str, attrs: Mapping[str, Any] | None = None) -> Explanation:
    """For a plain Enforcer, give what a conversation would. The tools that it does not declare are left out."""
    placeholders = {}
    if isinstance(agent, Agent):
        setup = agent.setup()
        activation = Activation(setup.policy, Prompt(prompt, attrs=attrs))
        await activation.start(opened=(), ask_user="for_duties")
        system = system_text(setup.instruction, activation, setup.output.instruction if setup.output else "")
    else:
        placeholders = (await catalog_of(agent, attrs)).placeholders
        activation = Activation(with_tools(agent.policy(), placeholders.values()), Prompt(prompt, attrs=attrs))
        await activation.start(opened=None, ask_user="never")
        system = system_text(agent.instruction, activation)
    specs = [tool.spec for tool in activation.tools if tool.name not in placeholders]

    saved = 0
    for talent in activation.talents:
        awake = activation.active.get(talent.name)
        saved += tokens_left_out(talent, activation.rule_set, [tool.name for tool in awake.tools] if awake else None)
    return Explanation(activation.event().talents, system, specs, _tokens(system, specs), saved)


def tokens_left_out(talent: Talent, procedure: RuleSet, offered: Collection[str] | None) -> int:
    """Estimate the Talent's tokens that one request leaves out. `offered` names its listed tools; None if it sleeps."""
    known = talent.catalog if offered is not None and isinstance(talent, ToolGateway) else talent.declared_tools()
    hidden = [procedure.guarded(tool, talent) for tool in known if tool.name not in (offered or ())]
    text = talent_block(talent, talent.instruction, hidden) if offered is None else ""
    return _tokens(text, (tool.spec for tool in hidden))


def _tokens(text: str, specs: Iterable[ToolSpec]) -> int:
    return estimate_tokens(text + "".join(json.dumps(msgspec.to_builtins(spec), ensure_ascii=False) for spec in specs))
