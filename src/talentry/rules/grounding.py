"""The rule against invented values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from talentry._support import shortened
from talentry.errors import DefinitionError
from talentry.rules.schema_checks import SchemaCheckedRule, fields_of
from talentry.rules.spellings import keys_at, spellings_at
from talentry.rules.wording import sentence
from talentry.tools.constants import constants_of
from talentry.tools.evidence import Source
from talentry.tools.names import suggestion
from talentry.tools.rule import Proposal, Refuse, Rule, Ruling
from talentry.tools.tool import Tool
from talentry.tools.values import amount_in

_FIELD_NAME = re.compile(r"[a-z_][A-Za-z_]*\d?")
_SOURCES = {
    "any": ("the user's words or a tool's result", "Ask the user, or look it up"),
    "user": ("the user's words", "Ask the user for it"),
    "tools": ("a tool's result", "Look it up"),
}
_UNTRUSTED = "comes from untrusted content, such as a mail or a web page, or from a result that it may have shaped"
_ASK_INSTEAD = {
    "any": "Do not pass it through another tool. Ask the user to write out the value",
    "tools": "Do not pass it through another tool. Ask the user what to look up",
}


def grounded(*arguments: str, source: Source = "any", allow_untrusted: bool = False, why: str = "") -> Rule:
    """Allow a call only if the user or a tool gave these arguments' values, whole.

    Args:
        arguments: Names, or paths such as "flights.number". Each item of a list or object is checked.
        source: "user" or "tools" to accept only that one.
        allow_untrusted: Accept untrusted results too. The rule then stops guesses, but not what a stranger has planted.
    """
    if not arguments or not all(isinstance(argument, str) for argument in arguments):
        raise DefinitionError("grounded takes the names of one or more arguments.")
    if source not in _SOURCES:
        raise DefinitionError(f"grounded takes source='any', 'user' or 'tools', not {source!r}.")
    if allow_untrusted and source == "user":
        raise DefinitionError("grounded with source='user' accepts no results, so it cannot have allow_untrusted.")
    return Grounded(arguments, source, why, allow_untrusted)


@dataclass(frozen=True)
class Grounded(SchemaCheckedRule):
    paths: tuple[str, ...]
    source: Source
    why: str
    allow_untrusted: bool = False

    @property
    def name(self) -> str:
        return f"grounded({', '.join(self.paths)})"

    def describe(self) -> str:
        return sentence(f"copy {' and '.join(self.paths)} exactly from {_SOURCES[self.source][0]}", self.why)

    def arguments(self) -> tuple[str, ...]:
        return tuple(path.partition(".")[0] for path in self.paths)

    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        return next(filter(None, (_follow_path(tool, path)[1] for path in self.paths)), None)

    async def check(self, call: Proposal) -> Ruling:
        for path in self.paths:
            name, *inner = path.split(".")
            if name in call.amended and self.source != "tools":
                continue
            if name not in call.given or _is_default(call, name) or await self._was_copied(call, name):
                continue
            try:
                chosen = list(spellings_at(call.args[name], inner, bool(inner) and _follow_path(call.tool, path)[0]))
            except KeyError as absent:
                return Refuse(sentence(f"{name} needs the field {absent}", self.why))
            for shown, spellings in chosen + await _chosen_keys(call, name, inner):
                if not await self._has_source(call, spellings):
                    text = f"{path}={shortened(repr(shown), 80)} {await self._objection(call, spellings)}"
                    return Refuse(sentence(text, self.why))
        return None

    async def _has_source(self, call: Proposal, spellings: list[Any]) -> bool:
        for text in spellings:
            if await call.evidence.has_source(text, self.source, call.asked_at):
                return True
        return self.allow_untrusted and await _is_untrusted(call, spellings)

    async def _objection(self, call: Proposal, spellings: list[Any]) -> str:
        where, advice = _SOURCES[self.source]
        if self.source != "user" and await _is_untrusted(call, spellings):
            return f"{_UNTRUSTED}. {_ASK_INSTEAD[self.source]}"
        return f"does not come from {where}. {advice}"

    async def _was_copied(self, call: Proposal, name: str) -> bool:
        """Return whether the argument, as the model wrote it, has a source. A validator may have changed it since."""
        written = call.given[name]
        for text in written if isinstance(written, list) and written else [written]:
            if not (isinstance(text, str) and await self._has_source(call, [text])):
                return False
        return True


async def _chosen_keys(call: Proposal, name: str, inner: list[str]) -> list[tuple[Any, list[Any]]]:
    """Return the keys that may be data, as the account is in {"GB11HOME": 50}, with their spellings."""
    keys = [spelt for key in keys_at(call.args[name], inner) for spelt in spellings_at(key, ())]
    declared = set(constants_of(call.tool.parameters)) if keys else set()
    return [
        (key, spellings)
        for key, spellings in keys
        if key not in declared and (not _FIELD_NAME.fullmatch(str(key)) or await _is_untrusted(call, spellings))
    ]


async def _is_untrusted(call: Proposal, spellings: list[Any]) -> bool:
    for text in spellings:
        if await call.evidence.has_untrusted_source(text, call.asked_at):
            return True
    return False


def _is_default(call: Proposal, name: str) -> bool:
    """Return whether the argument has its default. Models in strict mode write out even those they have not chosen."""
    schema = call.tool.parameters["properties"][name]
    if not isinstance(schema, dict) or "default" not in schema:
        return False
    if isinstance(call.args[name], Decimal):  # its default is written as a string
        return bool(amount_in(schema["default"]) == call.args[name])
    return bool(schema["default"] == call.values[name])


def _follow_path(tool: Tool, path: str) -> tuple[bool, str | None]:
    """Return whether the schema declares every field on the path, and what is wrong if it rules one out."""
    schemas = [tool.parameters]
    for name in path.split("."):
        fields, is_open = fields_of(schemas, tool.parameters)
        if name not in fields:
            if is_open:
                return False, None
            return False, f"names `{path}`, but there is no field `{name}`.{suggestion(name, fields)}"
        schemas = fields[name]
    return True, None
