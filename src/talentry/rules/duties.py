"""The rule about what has to be done before the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from talentry.errors import DefinitionError
from talentry.rules.references import Pairs, Same, Tools, links_to, pairs_in, values_for
from talentry.rules.schema_checks import SchemaCheckedRule, never_equal
from talentry.rules.wording import listed, sentence, with_same
from talentry.tools.rule import Link, Proposal, Rule, Ruling
from talentry.tools.tool import Tool
from talentry.trace.events import Duty


def before_answer(
    tool: str | Tool | None = None,
    *,
    any_of: Tools = (),
    once: Tools = (),
    same: Same = None,
    scope: Literal["run", "session"] = "run",
    why: str = "",
) -> Rule:
    """Accept no answer until `tool`, or one of `any_of`, has succeeded.

    In a Talent's list of rules the duty is always owed, or with `once=`, after each call of those tools.
    On a tool, it is owed after each call of that tool.

    Args:
        same: Arguments that `tool` must take over from the call that opened the duty.
        scope: For a duty that is always owed: in every request, or once in the session.
    """
    if scope not in ("run", "session"):
        raise DefinitionError(f"before_answer takes scope='run' or 'session', not {scope!r}.")
    pairs = pairs_in(same)
    owed = links_to([any_of] if tool is None else [tool, any_of], "duty", [theirs for _, theirs in pairs])
    if not owed or (tool is not None and len(owed) > 1):
        raise DefinitionError(
            "before_answer takes one tool, or any_of=. To have several called, write one rule for each."
        )
    return BeforeAnswer(owed, links_to([once], "duty"), pairs, scope, why)


@dataclass(frozen=True)
class BeforeAnswer(SchemaCheckedRule):
    owed: tuple[Link, ...]
    triggers: tuple[Link, ...]
    same: Pairs
    scope: Literal["run", "session"]
    why: str

    @property
    def name(self) -> str:
        return f"before_answer({listed(self.owed, 'or')})"

    def describe(self) -> str:
        text = f"once it has run, call {listed(self.owed, 'or')}{with_same(self.same)} before you answer"
        return sentence(text, self.why)

    def arguments(self) -> tuple[str, ...]:
        return tuple(ours for ours, _ in self.same)

    def links(self) -> tuple[Link, ...]:
        return tuple(replace(link, condition="or another" * (len(self.owed) > 1)) for link in self.owed)

    def targets(self) -> tuple[Link, ...]:
        return self.triggers

    def standing_duty(self) -> Duty | None:
        if self.triggers:
            return None
        if self.same:
            raise DefinitionError(f"{self.name}: same= needs once=, the tool whose arguments are taken over.")
        return self._duty({}, self.scope)

    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        if self.triggers and all(trigger.tool != tool.name for trigger in self.triggers):
            return "has once=, so it belongs in the Talent's list of rules."
        if self.scope == "session":
            return "is owed after each call, so it takes no scope=."
        return never_equal(tool, [(link, self.same) for link in self.owed], known)

    async def check(self, call: Proposal) -> Ruling:
        return self._duty(values_for(self.same, call.values), None)

    def _duty(self, matching: dict[str, Any], standing: Literal["run", "session"] | None) -> Duty:
        first, *others = (link.tool for link in self.owed)
        return Duty(self.name, first, matching, self.why, standing, alternatives=tuple(others))
