"""The rule for any condition that the others cannot express."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from talentry._support import MaybeAwaitable
from talentry.rules.enum_values import as_compared
from talentry.rules.predicates import check_predicate, verdict_of
from talentry.tools.context import Context
from talentry.tools.rule import Proposal, Refuse, Rule, Ruling

Predicate = Callable[[Mapping[str, Any], Context[Any]], MaybeAwaitable[bool | Refuse]]


def only_if(predicate: Predicate, *, why: str = "", live: bool = False, announce: bool = True) -> Rule:
    """Allow a call only if `predicate(args, ctx)` is true. It may return Refuse(reason) to say more.

    Args:
        why: The condition in words, for the model. By default, the predicate's docstring.
        live: The predicate reads live data other than through `ctx.deps`, so an audit cannot check it.
        announce: With False, the model reads of the condition only when it refuses.
    """
    check_predicate(predicate, "The predicate of only_if", "args", "ctx")
    documented = inspect.getdoc(predicate) if inspect.isroutine(predicate) else None
    return OnlyIf(predicate, why or " ".join((documented or "").split()), live, announce)


@dataclass(frozen=True)
class OnlyIf(Rule):
    predicate: Predicate
    why: str
    live: bool
    is_announced: bool = True

    @property
    def name(self) -> str:
        name = getattr(self.predicate, "__name__", "<lambda>")
        return "only_if" if name == "<lambda>" else f"only_if({name})"

    def describe(self) -> str:
        return self.why or f"only if a further check passes ({self.name})."

    async def check(self, call: Proposal) -> Ruling:
        if self.live:
            call.ctx.deps  # noqa: B018 - an audit has none, and learns so that it cannot check this
        verdict = await verdict_of(self.predicate(as_compared(call.args, self.predicate), call.ctx))
        if verdict:
            return None
        return verdict if isinstance(verdict, Refuse) else Refuse(self.why or "The call does not meet this condition.")
