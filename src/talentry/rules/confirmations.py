"""The rule that has the user confirm a call's real values."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import Any

from pydantic import BaseModel

from talentry._support import MaybeAwaitable, printable
from talentry.errors import DefinitionError
from talentry.rules.approvals import ArgumentTest
from talentry.rules.predicates import OfCall, applies, awaited
from talentry.rules.windows import duration
from talentry.rules.wording import sentence
from talentry.search.folding import plain
from talentry.tools.context import Context
from talentry.tools.rule import Ask, Proposal, Rule, Ruling

_Text = MaybeAwaitable[str]
ReadBack = str | Callable[[Mapping[str, Any]], _Text] | Callable[[Mapping[str, Any], Context[Any]], _Text]

_YES = "(?:y|yes|yep|yeah|ok|okay|sure|correct|that's correct|that's right|confirm|confirmed|go ahead|do it|proceed)"
_PLAIN_YES = rf"(?:I )?{_YES}(?:[,.! ]+(?:{_YES}|please|please do|thanks|thank you)){{0,3}}"


def confirmed(
    question: ReadBack,
    *,
    when: ArgumentTest | None = None,
    accepts: str | Sequence[str] | re.Pattern[str] | None = None,
    expires: timedelta | float | None = None,
    why: str = "",
) -> Rule:
    """Read the call's values back to the user, in the runtime's words, and run it only on their yes.

    Args:
        question: A format string over the arguments, or a function of `(args)` or `(args, ctx)`.
        when: A test of `(args)` or `(args, ctx)`. Without it, every call is read back.
        accepts: The whole messages that mean yes, or a compiled expression for them. By default, plain English ones.
        expires: How long the question may wait, and how long the yes then lasts.
    """
    lifetime = None if expires is None else duration(expires, "expires=")
    test = None if when is None else OfCall.given(when, "when=")
    if callable(question):
        return Confirmed(OfCall.given(question, "The question"), (), test, _pattern_of(accepts), lifetime, why)
    return Confirmed(question, _names_in(question), test, _pattern_of(accepts), lifetime, why)


@dataclass(frozen=True)
class Confirmed(Rule):
    question: str | OfCall
    named: tuple[str, ...]
    when: OfCall | None
    accepts: str
    expires: timedelta | None
    why: str
    may_ask = True

    @property
    def name(self) -> str:
        return "confirmed"

    def describe(self) -> str:
        needs = "may need" if self.when else "needs"
        return sentence(f"{needs} the user's yes, which is asked for when you call it. Do not ask yourself", self.why)

    def arguments(self) -> tuple[str, ...]:
        return self.named

    async def check(self, call: Proposal) -> Ruling:
        if (ruling := await applies(self.when, call)) is not True:
            return ruling
        if isinstance(self.question, str):
            text = _ReadBackFormatter().vformat(self.question, (), call.args)
        elif not (isinstance(text := await awaited(self.question(call)), str) and text.strip()):
            raise TypeError("the question of confirmed has to be text")
        return Ask(printable(text), expires=self.expires, amend=(), accepts=self.accepts)


class _ReadBackFormatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list | tuple | set | frozenset):
            return ", ".join(self.format_field(item, format_spec) for item in value) or "none"
        if isinstance(value, BaseModel | Mapping):
            fields = [": ".join(self.format_field(part, "") for part in pair) for pair in dict(value).items()]
            return f"({', '.join(fields)})"
        if isinstance(value, Enum):
            return self.format_field(value.value, format_spec)
        # On one line, so that a model's value cannot pass for a question of its own.
        return " ".join(format(value, format_spec).split())


def _names_in(template: object) -> tuple[str, ...]:
    if not (isinstance(template, str) and template.strip()):
        raise DefinitionError('confirmed takes a question, such as "Pay {amount} to {payee}?".')
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise DefinitionError(f"{template!r} is no format string: {error}.") from None
    return tuple(dict.fromkeys(re.split(r"[.\[]", field)[0] for field in fields))


def _pattern_of(accepts: str | Sequence[str] | re.Pattern[str] | None) -> str:
    if accepts is None or isinstance(accepts, re.Pattern):
        return accepts.pattern if accepts else _PLAIN_YES
    words: list[Any] = list(accepts) if isinstance(accepts, list | tuple | set | frozenset) else [accepts]
    if not (words and all(isinstance(word, str) and plain_reply(word) for word in words)):
        raise DefinitionError(f'accepts= takes the messages that mean yes, such as ["ja"], not {accepts!r}.')
    return "|".join(sorted(re.escape(plain_reply(word)) for word in words))


def plain_reply(text: str) -> str:
    """Return a reply without the case, spacing and closing marks that do not change what it says."""
    return " ".join(plain(text).lower().split()).strip(" .!¡。")
