"""Reads a call that a Conversation's caller makes, and gives what its repeats are known by."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from talentry.enforcement.checks import Refusal, validate
from talentry.enforcement.policy import Policy
from talentry.enforcement.rule_set import RuleSet
from talentry.messages import ToolCall
from talentry.tools.tool import Tool
from talentry.tools.values import call_values, digest, loose


def as_call(name: str, arguments: Mapping[str, Any] | str | None) -> ToolCall:
    """Make a call whose arguments are JSON, as a model's are. Text that is no JSON object makes an unreadable call."""
    if not (isinstance(name, str) and isinstance(arguments, Mapping | str | None)):
        raise TypeError("A call takes the tool's name, and its arguments as a mapping or as JSON text.")
    try:
        text = (
            arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}), default=msgspec.to_builtins)
        )
        if not isinstance(parsed := json.loads(text.strip() or "{}"), dict):
            raise ValueError("they are not an object")
        call_values(parsed, parsed, {})  # raises for what is too deep, or no finite number, and so could not be stored
    except (ValueError, RecursionError) as error:
        return ToolCall(name, problem=f"The arguments are not one valid JSON object: {error}.")
    return ToolCall(name, parsed)


class DirectCall:
    """A call with the declared tools of its name. Which of them is meant shows only once the gates have run."""

    def __init__(self, call: ToolCall, policy: Policy) -> None:
        self.call, self._policy = call, policy
        self._tools = [tool for tool in policy.declared_tools() if tool.name == call.name]
        self.is_repeatable = any(tool.repeatable for tool in self._tools)

    @cached_property
    def spellings(self) -> list[Mapping[str, Any]]:
        """Its arguments as they were given, and then as they validate."""
        spellings: list[Mapping[str, Any]] = [self.call.arguments]
        for tool in self._tools:
            with contextlib.suppress(Refusal):
                spellings.append(validate(tool, self.call).values)
        return spellings

    @property
    def values(self) -> Mapping[str, Any]:
        return self.spellings[-1]

    @property
    def may_ask(self) -> bool:
        """Whether a rule might put it to a person."""
        talents = self._policy.talents
        guarded = RuleSet(talents, self._policy.rules).guarded
        tools = (guarded(tool, owner) for tool in self._tools for owner in (None, *talents))
        return any(rule.may_ask for tool in tools for rule in tool.rules)

    def key(self, caller: str) -> str:
        """Return what the same call has in all of the caller's conversations."""
        return same_call_key(caller, self.call.name, self._tools, self.values)


def same_call_key(caller: str, name: str, tools: Iterable[Tool], values: Mapping[str, Any]) -> str:
    """Digest a call by what every call of its tool has to give, since a default may be computed."""
    required = {argument: values.get(argument) for tool in tools for argument in tool.parameters.get("required", ())}
    plain = {argument: value for argument, value in required.items() if not isinstance(value, dict | list)}
    return digest(caller, name, loose(plain))
