"""Keeps the fields of one tool's results out of another's arguments, or out of what is said."""

import html
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from talentry._support import leaves
from talentry.errors import DefinitionError
from talentry.rules.patterns import unescaped
from talentry.rules.references import Tools, links_to
from talentry.rules.result_fields import fields_in, fields_like, is_declared, missing_field
from talentry.rules.value_index import ValueIndex
from talentry.rules.wording import listed, sentence
from talentry.tools.context import Context
from talentry.tools.evidence import EarlierCall, Evidence
from talentry.tools.rule import Link, Proposal, Refuse, Rule, Ruling, SpeechRule
from talentry.tools.tool import Tool

logger = logging.getLogger("talentry")


def withhold(tool: Tools, *fields: str, why: str = "") -> Rule:
    """Keep the values of these fields, from every result of `tool` in the session, from being passed on.

    On a tool, they stay out of its arguments. In a Talent's list of rules, they stay out of what is said.

    Args:
        why: The reason, for the model.
    """
    links = links_to([tool], "claim")
    if not (links and fields and all(isinstance(name, str) and name.strip() for name in fields)):
        raise DefinitionError("withhold takes a tool and the names of its result's fields, each as a string.")
    if path := next((name for name in fields if "." in name), None):
        raise DefinitionError(f"withhold finds a field at any depth. Write {path.rpartition('.')[2]!r} for {path!r}.")
    return Withhold(links, fields, why)


@dataclass
class _Known:
    """The values from a session's results so far."""

    values: ValueIndex = field(default_factory=ValueIndex)
    calls_read: dict[str, int] = field(default_factory=dict)
    found: set[str] = field(default_factory=set)
    """The fields that a result has had."""


@dataclass(frozen=True)
class Withhold(SpeechRule):
    tools: tuple[Link, ...]
    fields: tuple[str, ...]
    why: str
    _known: WeakKeyDictionary[Evidence, _Known] = field(default_factory=WeakKeyDictionary, compare=False, repr=False)
    _reported: set[str] = field(default_factory=set, compare=False, repr=False)

    fits_tools = True

    @property
    def name(self) -> str:
        return f"withhold({listed(self.tools, 'or')})"

    def describe(self) -> str:
        return sentence(f"Never pass on {self._what}, in any spelling", self.why)

    def links(self) -> tuple[Link, ...]:
        return self.tools

    def problem(self, known: Mapping[str, Tool]) -> str | None:
        # Each field has to be in the result of one of the tools.
        problems = ([missing_field([name], known.get(link.tool)) for link in self.tools] for name in self.fields)
        return next((each[0] for each in problems if all(each)), None)

    async def check(self, call: Proposal) -> Ruling:
        # Without the keys too, since a value may be split over several arguments.
        texts = {
            "\n".join(map(str, leaves(dict(arguments), keys)))
            for arguments in (call.given, call.values)
            for keys in (False, True)
        }
        if any(self.check_text(each, call.ctx) is not None for text in texts for each in unescaped(text)):
            return Refuse(sentence(f"The arguments hold {self._what}. Call again without it", self.why))
        return None

    def check_text(self, text: str, ctx: Context[Any]) -> Refuse | None:
        if any(map(self._values(ctx).is_in, {text, unquote(html.unescape(text))})):
            return Refuse(sentence(f"It gives away {self._what}", self.why))
        return None

    def may_begin_at(self, text: str, ctx: Context[Any]) -> int:
        return self._values(ctx).may_begin_at(text)

    @property
    def _what(self) -> str:
        return f"the {' or '.join(self.fields)} from {listed(self.tools, 'or')}"

    def _values(self, ctx: Context[Any]) -> ValueIndex:
        """Return the session's values. Each result is read only once."""
        known = self._known.setdefault(ctx._evidence, _Known())
        for link in self.tools:
            calls = ctx._evidence.succeeded(link.tool, {})
            for call in calls[known.calls_read.get(link.tool, 0) :]:
                for name in self.fields:
                    if found := list(fields_in(call.recorded_result, name)):
                        known.found.add(name)
                    elif name not in known.found and not is_declared(name, ctx._evidence.find_tool(link.tool)):
                        found = self._meant_by(name, call)
                    for value in leaves([value for _, value in found]):
                        known.values.add(value)
            known.calls_read[link.tool] = len(calls)
        return known.values

    def _meant_by(self, name: str, call: EarlierCall) -> list[tuple[str, Any]]:
        """Return the fields that a name may have been meant for. It may also be right, and absent this time."""
        near = list(fields_like(call.recorded_result, name))
        if name not in self._reported:
            self._reported.add(name)
            taken = f"`{near[0][0]}` is withheld in its place" if near else "Nothing is withheld for it"
            logger.warning("%s: a result of %s has no field `%s`. %s.", self.name, call.tool, name, taken)
        return near
