"""Rules about how often, and how much."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from typing import Literal, get_args

from talentry._support import names
from talentry.errors import DefinitionError
from talentry.rules.references import argument_names
from talentry.rules.schema_checks import SchemaCheckedRule, json_types
from talentry.rules.wording import sentence, with_values
from talentry.tools.evidence import Subject
from talentry.tools.rule import Claim, Proposal, Refuse, Rule, Ruling
from talentry.tools.tool import Tool
from talentry.tools.values import amount_in, canonical, fingerprint

Scope = Literal["run", "session", "store"]
_SCOPE_PHRASES = {"run": "in one request", "session": "in this conversation", "store": "ever"}


def at_most(
    n: float | Decimal,
    *,
    scope: Scope,
    of: str | None = None,
    per: str | Sequence[str] | None = None,
    per_attr: str | Sequence[str] | None = None,
    why: str = "",
) -> Rule:
    """Allow `n` calls in the scope. Calls that await approval, and writes that may have happened, count.

    Args:
        of: Limit the sum of this argument instead of the number of calls.
        per: Count apart for each value of these arguments.
        per_attr: With scope="store", count apart for each value of these attrs, such as "user".
        why: The reason, for the model.
    """
    limit = amount_in(n)
    if limit is None or isinstance(n, str) or (of is None and limit % 1):
        raise DefinitionError(f"at_most needs a {'' if of else 'whole '}number of 0 or more, not {n!r}.")
    if scope not in get_args(Scope):
        raise DefinitionError(f"at_most needs scope='run', 'session' or 'store', not {scope!r}.")
    if per_attr and scope != "store":
        raise DefinitionError("per_attr= needs scope='store': a run or a session has just one user.")
    if not isinstance(of, str | None):
        raise DefinitionError(f"of= takes the name of one argument, not {of!r}.")
    return AtMost(limit, scope, of, argument_names(per, "per="), argument_names(per_attr, "per_attr="), why)


@dataclass(frozen=True)
class AtMost(SchemaCheckedRule):
    limit: Decimal
    scope: Scope
    of: str | None
    per: tuple[str, ...]
    per_attr: tuple[str, ...]
    why: str
    talent: str | None = None

    @property
    def name(self) -> str:
        return f"at_most({self.limit}{f' of {self.of}' if self.of else ''})"

    def describe(self) -> str:
        keys = " and ".join(self.per + self.per_attr)
        return sentence(f"at most {self._allowance(f' for each {keys}' if keys else '')}", self.why)

    def arguments(self) -> tuple[str, ...]:
        return self.per + names(self.of)

    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        if self.of and (kinds := json_types(tool, self.of)) and kinds.isdisjoint({"number", "string"}):
            return f"adds up `{self.of}`, which is no number."
        return None

    def across(self, talent: str) -> Rule:
        rule = copy.copy(self)  # dataclasses.replace would lose `shadowed`, which is no field
        object.__setattr__(rule, "talent", talent)
        return rule

    async def check(self, call: Proposal) -> Ruling:
        amount = amount_in(call.values.get(self.of)) if self.of else Decimal(1)
        if amount is None:
            # A negative amount would make room for a larger one.
            return Refuse(f"{self.of} has to be a number of 0 or more.")
        subject = Subject(self.talent or call.tool.name, is_talent=self.talent is not None)
        matching = {name: call.values.get(name) for name in self.per}
        if self.scope == "store":
            # Otherwise all callers without the attr would share one allowance.
            if missing := [name for name in self.per_attr if call.ctx.attrs.get(name) is None]:
                return Refuse(f"This call is limited for each {missing[0]}, and the request has no such attr.")
            attrs = {name: canonical(call.ctx.attrs[name]) for name in self.per_attr}
            key = sha256(fingerprint([subject.name, subject.is_talent, self.of, matching, attrs]).encode()).hexdigest()
            return Claim(key, self.limit, amount, sentence(self._exceeded(matching), self.why))
        run_id = call.ctx.run_id if self.scope == "run" else None
        left = self.limit - call.evidence.used(subject, matching, self.of, run_id, but=call.ctx.call_id)
        if amount <= left:
            return None
        text = self._exceeded(matching)
        return Refuse(sentence(f"{text}: {max(left, Decimal(0))} is left" if self.of else text, self.why), final=True)

    def _exceeded(self, matching: Mapping[str, object]) -> str:
        return f"This call would exceed the limit of {self._allowance(with_values(matching, 'for'))}"

    def _allowance(self, each: str) -> str:
        unit = f"as the sum of {self.of}" if self.of else "call" if self.limit == 1 else "calls"
        across = f" across the tools of {self.talent}" if self.talent else ""
        return f"{self.limit} {unit}{across}{each} {_SCOPE_PHRASES[self.scope]}"
