"""Puts an Enforcer's rules, by name, on tools that another framework or server runs."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from talentry._support import shortened
from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.policy import Policy
from talentry.enforcement.rule_set import RuleSet
from talentry.errors import DefinitionError, ToolError
from talentry.tools.names import suggestion
from talentry.tools.schema import explained
from talentry.tools.signature import SchemaSignature
from talentry.tools.tool import Tool
from talentry.tools.values import InvalidArguments, canonical

_OPEN_TO_MORE = ("patternProperties", "allOf", "anyOf", "oneOf", "$ref")


@dataclass(frozen=True)
class ExternalTool:
    """A tool as its own framework describes it."""

    name: str
    parameters: Mapping[str, Any]
    validate: Callable[[dict[str, Any]], Mapping[str, Any]] | None = field(default=None, compare=False)
    """Gives the typed arguments that the tool will get, or raises. Without it, they are checked by `parameters`."""
    read_only: bool = False
    idempotent: bool = False
    hearsay: bool = False
    """It runs an agent, so a model writes its results."""


class ExternalTools:
    """Joins an Enforcer's policy with a framework's tools.

    Args:
        allow_missing: The rules may name tools that the framework lacks. By default that is taken for a mistake.
    """

    def __init__(self, enforcer: Enforcer, allow_missing: bool = False) -> None:
        if not isinstance(enforcer, Enforcer):
            raise DefinitionError(f"The rules come from an Enforcer, not from a {type(enforcer).__name__}.")
        self.enforcer, self._allow_missing = enforcer, allow_missing
        self._version = ""
        self._named: dict[str, Tool] = {}
        self._seen: dict[str, tuple[ExternalTool, Tool]] = {}

    @property
    def ruled(self) -> set[str]:
        """The names of the tools that have a rule, that a rule names, or that the Enforcer declares."""
        policy = self._own_policy()
        return {*self._named, *(tool.name for tool in policy.declared_tools())}

    @property
    def has_rules_on_answers(self) -> bool:
        rule_set, ruled = _ruled_tools(self._own_policy())
        return bool(rule_set.speech) or any(link.kind == "duty" for _, link in rule_set.mentions(ruled))

    @property
    def holds_back_streams(self) -> bool:
        """Whether an enforced rule on speech has to see a reply before a stream shows any of it."""
        rules = () if self.enforcer.log_only else _ruled_tools(self._own_policy())[0].speech
        return any(rule.forbids and not rule.shadowed for _, rule in rules)

    def refuse_out_of_reach(self, names: Iterable[str | None], why: str) -> None:
        """Raise if the rules name one of these, which run where no adapter can stand before them."""
        if (given := set(names)) and (found := self.ruled.intersection(given)):
            raise DefinitionError(f"The rules name {min(found)}, which they cannot guard: {why}.")

    def policy(self, external: Iterable[ExternalTool], is_partial: bool = False) -> Policy:
        """Return the policy with these tools. Where the Enforcer declares one too, its types and options hold.

        With `is_partial`, the framework may have more tools than these, so none counts as missing.
        """
        policy = self._own_policy()
        declared, tools = {tool.name: tool for tool in policy.declared_tools()}, {}
        for given in external:
            if (seen := self._seen.get(given.name)) is None or seen[0] != given:
                seen = self._seen[given.name] = given, self._tool_for(given, declared.get(given.name))
            tools[given.name] = seen[1]
        for name in self._named.keys() - tools.keys():
            # It may belong to another agent, or be hidden for now.
            if name in self._seen:
                tools[name] = self._seen[name][1]
            elif self._allow_missing or is_partial or (name in declared and declared[name].read_only):
                tools[name] = self._named[name]
            else:
                listed = shortened(", ".join(sorted(self._seen)), 500) or "there are none"
                raise DefinitionError(
                    f"The rules name {name}, which is none of the tools: {listed}."
                    f"{suggestion(name, self._seen)} If it is not always there, allow missing tools."
                )
        return with_tools(policy, (tool for name, tool in tools.items() if name not in declared))

    def _own_policy(self) -> Policy:
        policy = self.enforcer.policy()
        if self._version != (version := self.enforcer.policy_version):
            self._named, self._seen, self._version = _named_in(policy), {}, version
        return policy

    def _tool_for(self, given: ExternalTool, declared: Tool | None) -> Tool:
        if declared:
            _check_agreement(declared, given)
            return declared
        signature = _Checked(given) if given.name in self._named else _Unchecked(given)
        options = {"read_only": given.read_only, "idempotent": given.idempotent, "hearsay": given.hearsay}
        return Tool.from_signature(given.name, signature, _absent, **options)


def with_tools(policy: Policy, tools: Iterable[Tool]) -> Policy:
    return replace(policy, tools={**policy.tools, "the other framework": list(tools)})


def placeholder(name: str, arguments: Collection[str] = ()) -> Tool:
    """Return a tool of which only the name and some arguments are known. It takes anything, and cannot be run."""
    return Tool.from_signature(name, _Unchecked(ExternalTool(name, {"properties": dict.fromkeys(arguments)})), _absent)


def named_arguments(policy: Policy) -> dict[str, list[str]]:
    """Return each tool that has a rule or that a rule names, with those of its arguments that rules name."""
    rule_set, ruled = _ruled_tools(policy)
    named: dict[str, list[str]] = {}
    for tool in ruled:
        named.setdefault(tool.name, []).extend(name for rule in tool.rules for name in rule.arguments())
    for _, link in rule_set.mentions(ruled):
        named.setdefault(link.tool, []).extend(link.arguments)
    return named


def _ruled_tools(policy: Policy) -> tuple[RuleSet, list[Tool]]:
    rule_set = RuleSet(policy.talents, policy.rules)
    own = [rule_set.guarded(tool, talent) for talent in policy.talents for tool in talent.declared_tools()]
    own += (tool for tools in policy.tools.values() for tool in tools)
    by_name = (rule_set.guarded(placeholder(link.tool), None) for _, link in rule_set.targets)
    return rule_set, [tool for tool in (*own, *by_name) if tool.rules]


def _named_in(policy: Policy) -> dict[str, Tool]:
    return {name: placeholder(name, arguments) for name, arguments in named_arguments(policy).items()}


def _check_agreement(declared: Tool, given: ExternalTool) -> None:
    """Raise if an argument that is left out would have one value for the rules, and another for the tool."""
    theirs, required = given.parameters.get("properties") or {}, given.parameters.get("required") or ()
    for name, ours in declared.parameters.get("properties", {}).items():
        if name not in theirs:
            raise DefinitionError(f"The Enforcer declares {given.name} with `{name}`, which the tool does not take.")
        is_optional = name not in required and name not in declared.parameters.get("required", ())
        defaults = [schema.get("default") if isinstance(schema, dict) else None for schema in (ours, theirs[name])]
        defaults[0] = declared.signature.defaults.get(name, defaults[0])
        if is_optional and len({str(canonical(default)) for default in defaults}) > 1:
            raise DefinitionError(
                f"The Enforcer declares {given.name} with {name}={defaults[0]!r}, "
                f"but the tool's default is {defaults[1]!r}."
            )


class _Unchecked(SchemaSignature):
    """For a tool that no rule names. Its framework alone judges its arguments."""

    def __init__(self, tool: ExternalTool) -> None:
        properties: dict[str, Any] = {name: {} for name in tool.parameters.get("properties") or ()}
        super().__init__(tool.name, "", {"properties": properties, "additionalProperties": True})
        self._typed = tool.validate or dict

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        with contextlib.suppress(Exception):
            return dict(canonical(self._typed(deepcopy(arguments))))
        return deepcopy(arguments)


class _Checked(SchemaSignature):
    def __init__(self, tool: ExternalTool) -> None:
        super().__init__(tool.name, "", dict(tool.parameters))
        self._typed = tool.validate

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._typed:
            try:
                typed = dict(self._typed(deepcopy(arguments)))
            except ValidationError as error:
                raise InvalidArguments(explained(error)) from None
            # An alias may have filled an argument that the rules would take to have been left out.
            if unknown := arguments.keys() - self.parameters["properties"].keys() - typed.keys():
                raise InvalidArguments(f"{min(unknown)}: there is no such argument")
            return typed
        # A server may take `Amount` for `amount`, which the rules would then not have seen.
        schema = self.parameters
        is_open = schema.get("additionalProperties") or any(word in schema for word in _OPEN_TO_MORE)
        known = {name.casefold() for name in schema["properties"]}
        for name in arguments.keys() - schema["properties"].keys():
            if name.casefold() in known or (known and not is_open):
                raise InvalidArguments(f"{name}: there is no such argument")
        return super().validate(arguments)


def _absent(**arguments: Any) -> None:
    raise ToolError("This tool is not available here.")
