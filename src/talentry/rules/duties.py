"""The rule about what has to be done before the answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from talentry.errors import DefinitionError
from talentry.rules.references import Pairs, Same, Tools, links_to, pairs_in, values_for
from talentry.rules.schema_checks import SchemaCheckedRule, never_equal
from talentry.rules.wording import sentence, with_same
from talentry.tools.rule import Link, Proposal, Rule, Ruling
from talentry.tools.tool import Tool
from talentry.trace.events import Duty


def before_answer(
    tool: str | Tool, *, once: Tools = (), same: Same = None, scope: Literal["run", "session"] = "run", why: str = ""
) -> Rule:
    """Accept no answer until `tool` has succeeded.

    In a Talent's list of rules the duty is always owed, or with `once=`, after each call of those tools.
    On a tool, it is owed after each call of that tool.

    Args:
        same: Arguments that `tool` must take over from the call that opened the duty.
        scope: For a duty that is always owed: in every request, or once in the session.
    """
    if scope not in ("run", "session"):
        raise DefinitionError(f"before_answer takes scope='run' or 'session', not {scope!r}.")
    pairs = pairs_in(same)
    owed = links_to([tool], "duty", [theirs for _, theirs in pairs])
    if len(owed) != 1:
        raise DefinitionError("before_answer takes one tool. Write one rule for each.")
    return BeforeAnswer(owed[0], links_to([once], "duty"), pairs, scope, why)


@dataclass(frozen=True)
class BeforeAnswer(SchemaCheckedRule):
    owed: Link
    triggers: tuple[Link, ...]
    same: Pairs
    scope: Literal["run", "session"]
    why: str

    @property
    def name(self) -> str:
        return f"before_answer({self.owed.tool})"

    def describe(self) -> str:
        text = f"once it has run, call {self.owed.tool}{with_same(self.same)} before you answer"
        return sentence(text, self.why)

    def arguments(self) -> tuple[str, ...]:
        return tuple(ours for ours, _ in self.same)

    def links(self) -> tuple[Link, ...]:
        return (self.owed,)

    def targets(self) -> tuple[Link, ...]:
        return self.triggers

    def standing_duty(self) -> Duty | None:
        if self.triggers:
            return None
        if self.same:
            raise DefinitionError(f"{self.name}: same= needs once=, the tool whose arguments are taken over.")
        return Duty(self.name, self.owed.tool, {}, self.why, standing=self.scope)

    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        if self.triggers and all(trigger.tool != tool.name for trigger in self.triggers):
            return "has once=, so it belongs in the Talent's list of rules."
        if self.scope == "session":
            return "is owed after each call, so it takes no scope=."
        return never_equal(tool, [(self.owed, self.same)], known)

    async def check(self, call: Proposal) -> Ruling:
        return Duty(self.name, self.owed.tool, values_for(self.same, call.values), self.why)
