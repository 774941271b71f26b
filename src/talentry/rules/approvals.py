"""The rule that brings in a person."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from talentry._support import MaybeAwaitable
from talentry.errors import DefinitionError
from talentry.rules.predicates import OfCall, applies
from talentry.rules.references import argument_names
from talentry.rules.windows import duration
from talentry.rules.wording import sentence
from talentry.tools.context import Context
from talentry.tools.rule import Ask, Proposal, Refuse, Rule, Ruling
from talentry.trace.events import ApprovalNeed

_Verdict = MaybeAwaitable[bool | Refuse]
ArgumentTest = Callable[[Mapping[str, Any]], _Verdict] | Callable[[Mapping[str, Any], Context[Any]], _Verdict]


def approval(
    *,
    when: ArgumentTest | None = None,
    by: str | Sequence[str] | None = None,
    count: int = 1,
    expires: timedelta | float | None = None,
    amend: str | Sequence[str] | None = None,
    why: str = "",
) -> Rule:
    """Have a person approve the call, once every other rule passes.

    With `by` or `count`, approvers need names, the run's own `user` never counts, and nothing else may be amended
    than what `amend` lists.

    Args:
        when: A test of `(args)` or `(args, ctx)`. Without it, every call needs approval.
        by: The role that an approver needs, or several of which one is enough.
        count: How many different people have to approve.
        expires: How long the request may wait, and how long its approval then lasts.
        amend: The arguments that an approver may change.
        why: The reason, for the model and for the person.
    """
    test = None if when is None else OfCall.given(when, "when=")
    if type(count) is not int or count < 1:
        raise DefinitionError(f"count= takes a whole number of people, 1 or more, not {count!r}.")
    roles = tuple(by) if isinstance(by, list | tuple | set | frozenset) else () if by is None else (by,)
    if by is not None and not (roles and all(isinstance(role, str) and role for role in roles)):
        raise DefinitionError(f"by= takes a role or several, not {by!r}.")
    roles = tuple(sorted(map(str, roles)))
    who = ApprovalNeed("approval", why, roles, count).who
    default = f"{who[0].upper()}{who[1:]} {'has' if count == 1 else 'have'} to approve this call."
    lifetime = None if expires is None else duration(expires, "expires=")
    amendable = None if amend is None else argument_names(amend, "amend=")
    return Approval(test, why, Ask(why or default, by=roles, count=count, expires=lifetime, amend=amendable))


@dataclass(frozen=True)
class Approval(Rule):
    when: OfCall | None
    why: str
    ask: Ask
    may_ask = True

    @property
    def name(self) -> str:
        return "approval"

    def describe(self) -> str:
        needs, need = "may need" if self.when else "needs", ApprovalNeed(self.name, "", self.ask.by, self.ask.count)
        whose = f"the approval of {need.who}" if need.is_restricted else "a person's approval"
        return sentence(f"{needs} {whose}, which is requested for you when you call it", self.why)

    def arguments(self) -> tuple[str, ...]:
        return self.ask.amend or ()

    async def check(self, call: Proposal) -> Ruling:
        if (ruling := await applies(self.when, call)) is not True:
            return ruling
        return self.ask
