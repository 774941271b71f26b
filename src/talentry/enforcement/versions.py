"""The version of a policy: a digest of all that an agent declares, whichever Talents are awake."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import is_
from typing import Any, Protocol, runtime_checkable

from talentry.enforcement.fingerprint import Fingerprints
from talentry.enforcement.policy import Policy
from talentry.enforcement.rule_set import RulesByTool, RuleSet
from talentry.errors import DefinitionError
from talentry.rules.limits import AtMost
from talentry.talents.talent import Talent, TalentRules
from talentry.tools.collect import tools_inside
from talentry.tools.rule import Rule
from talentry.tools.tool import Tool

_LENGTH = 16
_OF_TALENT = ("name", "description", "instruction", "priority", "on_demand")
_HOOKS = ("is_supported", "on_attach", "get_instruction", "get_tools", "visible")
_HOOKS_GIVEN = ("_gate", "_on_attach", "_instruct", "_choose_tools")
_OF_TOOL = ("name", "read_only", "idempotent", "hearsay", "untrusted", "delegates", "exits", "return_direct")


@runtime_checkable
class Versioned(Protocol):
    identity_attrs: tuple[str, ...]

    def policy(self) -> Policy: ...
    def declared_instructions(self) -> list[str]: ...


class VersionCache:
    """An agent's version. It is made again only when a part of the agent, or of one that it calls, is replaced."""

    def __init__(self) -> None:
        self._known: tuple[list[Versioned], list[object], str] = [], [], ""  # replaced whole, as threads share it

    def get(self, agent: Versioned, turn: Policy | None = None) -> str:
        """Return the version, followed by `+` and a second digest if the turn's request brings Talents or rules."""
        own = agent.policy()
        below, known, version = self._known
        parts = _parts(agent, own)
        for other in below:
            parts += _parts(other, other.policy())
        # By identity, since a rule equals its shadowed copy.
        if len(parts) != len(known) or not all(map(is_, parts, known)):
            tools = own.declared_tools()
            agents = {id(tool.agent): tool.agent for tool in [*tools, *tools_inside(tools)[0]] if tool.agent}
            below = [other for other in agents.values() if isinstance(other, Versioned)]
            version = _Description().of_agents([agent, *below])
            self._known = below, [part for one in [agent, *below] for part in _parts(one, one.policy())], version
        if turn is None or (turn.talents == own.talents and turn.tools == own.tools):
            return version
        talents = [talent for talent in turn.talents if talent not in own.talents]
        declared = set(_plain(own))
        tools = [tool for tool in _plain(turn) if tool.rules and tool not in declared]
        return f"{version}+{_Description().of_request(talents, tools)}" if talents or tools else version


def _plain(policy: Policy) -> list[Tool]:
    return [tool for tools in policy.tools.values() for tool in tools]


def _parts(agent: Versioned, policy: Policy) -> list[object]:
    parts: list[object] = [policy.mode, policy.max_refusals, *agent.declared_instructions(), *_plain(policy)]
    parts += chain.from_iterable(policy.rules.values())
    for talent in policy.talents:
        parts += talent, _stored(talent, "instruction")
        if rules := _stored(talent, "rules"):
            parts += chain.from_iterable(map(_listed, rules.values())) if isinstance(rules, Mapping) else _listed(rules)
    return parts


def _stored(talent: Talent, name: str) -> Any:
    """Return the attribute, or None for a property, which may make an equal value anew at each turn."""
    return None if isinstance(getattr(type(talent), name), property) else getattr(talent, name)


def _listed(rules: Iterable[Rule] | Rule) -> Iterable[Rule]:
    return [rules] if isinstance(rules, Rule) else rules


class _Description:
    def __init__(self) -> None:
        self._digest = Fingerprints().of
        self._allowances: dict[int, int] = {}

    def of_agents(self, agents: Iterable[Versioned]) -> str:
        described = []
        for agent in agents:
            policy = agent.policy()
            options = policy.mode, policy.max_refusals, sorted(agent.identity_attrs), agent.declared_instructions()
            described.append((options, self._all(policy.talents, _plain(policy), policy.rules)))
        return self._digest(described)[:_LENGTH]

    def of_request(self, talents: Sequence[Talent], tools: list[Tool]) -> str:
        return self._digest(self._all(talents, tools, {}))[:_LENGTH]

    def _all(self, talents: Sequence[Talent], tools: list[Tool], rules: RulesByTool) -> object:
        guarded = RuleSet(talents, rules).guarded
        owned = [guarded(tool, talent) for talent in talents for tool in talent.declared_tools()]
        owned += (guarded(tool, None) for tool in tools)
        return [self._talent(talent) for talent in talents], [self._tool(tool) for tool in owned], self._rules(rules)

    def _talent(self, talent: Talent) -> object:
        options = [getattr(talent, name, None) for name in (*_OF_TALENT, *_HOOKS, *_HOOKS_GIVEN)]
        return options, self._rules(talent.rules)

    def _tool(self, tool: Tool) -> object:
        spec = None
        if tool.rules:  # the schema of any other is not made until its Talent wakes
            with suppress(DefinitionError):  # it is raised again when the tool is listed
                spec = tool.description, tool.parameters
        return [getattr(tool, name) for name in _OF_TOOL], tool.talent, spec, self._rules(tool.rules)

    def _rules(self, rules: TalentRules) -> object:
        if isinstance(rules, Mapping):
            return [(key, self._rules(listed)) for key, listed in rules.items()]
        return [(rule, self._allowance(rule)) for rule in _listed(rules)]

    def _allowance(self, rule: Rule) -> int | None:
        """Tell one limit on two tools from two equal limits."""
        numbers = self._allowances
        return numbers.setdefault(id(rule.subjects), len(numbers)) if isinstance(rule, AtMost) else None
