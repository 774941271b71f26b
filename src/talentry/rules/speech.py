"""Rules about what the agent says."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from talentry.errors import DefinitionError
from talentry.rules.predicates import check_predicate
from talentry.rules.references import Tools, links_to
from talentry.rules.wording import listed, sentence, with_values
from talentry.search.folding import plain
from talentry.tools.context import Context
from talentry.tools.rule import Link, Refuse, Rule, SpeechRule
from talentry.tools.values import amount_in, canonical

Pattern = str | re.Pattern[str] | Callable[[str, Context[Any]], Any]
_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,29}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})(?:\.[0-9]{1,30})?")
_EMPHASIS = re.compile(r"[*`]|(?<!\w)_++|(?<!_)_++(?!\w)")


def say_only_after(pattern: Pattern, *tools: Tools, why: str = "") -> Rule:
    """Let the agent say what `pattern` matches only once one of `tools` has succeeded in the session.

    It goes in a Talent's list of rules, and holds while the Talent sleeps too.

    Args:
        pattern: A regular expression, which ignores letter case unless it is compiled. Each named group has to
            equal the call's argument of that name. Or a function of `(text, ctx)`, which returns whether the text
            makes the claim, or its matches.
        why: The reason, for the model.
    """
    if callable(pattern):
        check_predicate(pattern, "The pattern of say_only_after", "text", "ctx")
        if inspect.iscoroutinefunction(pattern):
            raise DefinitionError("The pattern of say_only_after reads a stream as it comes, so it cannot be async.")
    else:
        pattern = _compiled(pattern)
    links = links_to(tools, "claim", pattern.groupindex if isinstance(pattern, re.Pattern) else ())
    if not links:
        raise DefinitionError("say_only_after needs the tool whose success makes the claim true.")
    return SayOnlyAfter(pattern, links, why)


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        compiled = pattern if isinstance(pattern, re.Pattern) else re.compile(pattern, re.IGNORECASE)
        matches_anything = compiled.search("")
    except (re.error, TypeError) as error:
        raise DefinitionError(f"{pattern!r} is not a regular expression for text: {error}.") from None
    if matches_anything:
        raise DefinitionError(f"{compiled.pattern!r} matches an empty text, so every answer would count as the claim.")
    return compiled


@dataclass(frozen=True)
class SayOnlyAfter(SpeechRule):
    pattern: re.Pattern[str] | Callable[[str, Context[Any]], Any]
    tools: tuple[Link, ...]
    why: str

    @property
    def name(self) -> str:
        return f"say_only_after({listed(self.tools, 'or')})"

    def describe(self) -> str:
        return sentence(f"Report {listed(self.tools, 'or')} as done only after it has succeeded", self.why)

    def links(self) -> tuple[Link, ...]:
        return self.tools

    def check_text(self, text: str, ctx: Context[Any]) -> Refuse | None:
        # A claim reads the same in bold, across lines, or with typographic quotes and hyphens.
        for spelling in dict.fromkeys([text, " ".join(_EMPHASIS.sub("", plain(text)).split())]):
            for claimed in self._claims(spelling, ctx):
                if not self._is_true(claimed, ctx):
                    lack = f"{listed(self.tools, 'or')} has not succeeded{with_values(claimed)}"
                    return Refuse(sentence(f"It reports something as done, but {lack}", self.why))
        return None

    def _claims(self, text: str, ctx: Context[Any]) -> Iterator[dict[str, str]]:
        """Yield, for each place where the text makes the claim, the arguments that it names."""
        found = self.pattern.finditer(text) if isinstance(self.pattern, re.Pattern) else self.pattern(text, ctx)
        if inspect.isawaitable(found):
            getattr(found, "close", lambda: None)()
            raise TypeError("a pattern cannot be async")
        for match in filter(None, found if isinstance(found, Iterator | list | tuple) else [found]):
            groups = match.groupdict() if isinstance(match, re.Match) else {}
            yield {name: plain(value).strip() for name, value in groups.items() if value}

    def _is_true(self, claimed: Mapping[str, str], ctx: Context[Any]) -> bool:
        # A claim that names nothing is about this request, if one of the tools was tried for it.
        if not claimed and ctx.came_to_nothing(*(link.tool for link in self.tools)):
            return False
        return any(
            ctx.calls.last(link.tool, **dict(zip(claimed, values, strict=True)))
            for link in self.tools
            for values in itertools.product(*map(_possible_values, claimed.values()))
        )


def _possible_values(text: str) -> list[Any]:
    """Return what the argument may have been: this text, the number it spells, or the word without its capital."""
    if _NUMBER.fullmatch(text):
        return [text, canonical(amount_in(text.replace(",", "")))]
    return [text, text[0].lower() + text[1:]] if text[:2].istitle() and text[1:2].islower() else [text]
