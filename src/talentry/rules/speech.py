"""Rules about the wording of what the agent says."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from talentry._support import leaves
from talentry.errors import DefinitionError
from talentry.rules.patterns import Checked, Pattern, checked_pattern, group_names, in_words, matches, without_comments
from talentry.rules.references import Tools, links_to
from talentry.rules.result_fields import missing_field, values_in
from talentry.rules.wording import listed, sentence, with_values
from talentry.tools.context import Context
from talentry.tools.evidence import EarlierCall
from talentry.tools.rule import Link, Refuse, Rule, SpeechRule, copied
from talentry.tools.tool import Tool
from talentry.tools.values import amount_in, canonical

_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,29}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})(?:\.[0-9]{1,30})?")
_LAST_NUMBER = re.compile(r"\b[^\W\d]*+\d[\d\W_]*+\Z")
_LONGEST_NUMBER = 100


def never_say(pattern: Pattern, *, why: str = "") -> Rule:
    """Keep what `pattern` matches from the user. It goes in a Talent's list of rules, and holds while it sleeps too.

    Args:
        pattern: A regular expression, which ignores letter case unless it is compiled. Or a function of
            `(text, ctx)`, which returns whether the text is forbidden.
        why: What the model reads in the pattern's place. End users never read either.
    """
    return NeverSay(checked_pattern(pattern, "never_say"), why)


def must_say(pattern: Pattern, *, once: Tools | None = None, why: str = "") -> Rule:
    """Have the final answer match `pattern`. It goes in a Talent's list of rules.

    Args:
        pattern: A regular expression, or a function of `(text, ctx)`. For each call of `once`, a match's named
            groups have to equal the call's arguments, or its result's fields, of those names.
        once: The tool whose success in the run makes it due. Without one, it is due while the Talent is active.
        why: The reason, for the model.
    """
    links = () if once is None else links_to([once], "claim")
    if once is not None and not links:
        raise DefinitionError("once= needs a tool. Leave it out for a rule that holds while its Talent is active.")
    return MustSay(checked_pattern(pattern, "must_say"), links, why)


def say_only_after(pattern: Pattern, *tools: Tools, why: str = "") -> Rule:
    """Let the agent say what `pattern` matches only once one of `tools` has succeeded in the session.

    It goes in a Talent's list of rules, and holds while the Talent sleeps too.

    Args:
        pattern: A regular expression, which ignores letter case unless it is compiled. Each named group has to
            equal the call's argument of that name. Or a function of `(text, ctx)`, which returns whether the text
            makes the claim, or its matches.
        why: The reason, for the model.
    """
    pattern = checked_pattern(pattern, "say_only_after")
    links = links_to(tools, "claim", group_names(pattern))
    if not links:
        raise DefinitionError("say_only_after needs the tool whose success makes the claim true.")
    return SayOnlyAfter(pattern, links, why)


@dataclass(frozen=True)
class NeverSay(SpeechRule):
    pattern: Checked
    why: str

    @property
    def name(self) -> str:
        return "never_say"  # users read a rule's name, and the pattern may be the secret

    def describe(self) -> str:
        return self.why or f"Never write {in_words(self.pattern)}."

    def check_text(self, text: str, ctx: Context[Any]) -> Refuse | None:
        if next(matches(self.pattern, text, ctx), None) is None:
            return None
        reason = sentence("It says something that must never be said", self.why)
        return Refuse(reason, note=f"It has {in_words(self.pattern)}.")

    def may_begin_at(self, text: str, ctx: Context[Any]) -> int:
        # A pattern cannot tell what may become a match. It is numbers that go on after a full stop or a line's end.
        number = _LAST_NUMBER.search(text, max(0, len(text) - _LONGEST_NUMBER))
        return number.start() if number else len(text)


@dataclass(frozen=True)
class MustSay(SpeechRule):
    pattern: Checked
    tools: tuple[Link, ...]
    why: str
    talent: str = ""

    forbids = keeps_secrets = False
    advice = "Give your whole answer again, with that in it."

    @property
    def name(self) -> str:
        return f"must_say({listed(self.tools, 'or')})" if self.tools else "must_say"

    def describe(self) -> str:
        lead = f"Once {listed(self.tools, 'or')} has succeeded, your" if self.tools else "Your"
        return sentence(f"{lead} final answer must have {self._what}", self.why)

    def links(self) -> tuple[Link, ...]:
        return self.tools

    def across(self, talent: str) -> Rule:
        return copied(self, talent=talent)

    def is_dormant(self, talents: Collection[str]) -> bool:
        return not self.tools and self.talent not in talents

    def problem(self, known: Mapping[str, Tool]) -> str | None:
        for tool in (known[link.tool] for link in self.tools if link.tool in known):
            arguments = tool.parameters.get("properties", {})
            if problem := missing_field((name for name in group_names(self.pattern) if name not in arguments), tool):
                return problem
        return None

    def check_text(self, text: str, ctx: Context[Any]) -> Refuse | None:
        return None

    def check_answer(self, text: str, ctx: Context[Any], calls: Sequence[EarlierCall]) -> Refuse | None:
        if self.tools and not calls:
            return None
        said = list(matches(self.pattern, without_comments(text), ctx))
        if said and all(any(_tells_of(call, groups) for groups in said) for call in calls):
            return None
        return Refuse(sentence(f"It lacks {self._what}", self.why))

    @property
    def _what(self) -> str:
        named = " and ".join(group_names(self.pattern)) if self.tools else ""
        return in_words(self.pattern) + (f", with the real {named} of each call" if named else "")


def _tells_of(call: EarlierCall, groups: Mapping[str, str]) -> bool:
    """Whether each group is the call's argument or its result's field of that name, or stands in a plain result."""
    result = call.recorded_result
    for name, text in groups.items():
        real = [*leaves(canonical(call.args.get(name))), *values_in(result, name)]
        if not real and isinstance(result, str | int):
            real = [result, *re.findall(rf"(?<![\w-]){re.escape(text)}(?![\w-])", str(result))]
        spelled = [each for value in real for each in (str(value), *_possible_values(str(value))[1:])]
        if not any(value in spelled for value in _possible_values(text)):
            return False
    return True


@dataclass(frozen=True)
class SayOnlyAfter(SpeechRule):
    pattern: Checked
    tools: tuple[Link, ...]
    why: str

    is_announced = keeps_secrets = False
    advice = "If the user asked for that, make the call. Otherwise answer without it."

    @property
    def name(self) -> str:
        return f"say_only_after({listed(self.tools, 'or')})"

    def describe(self) -> str:
        return sentence(f"Report {listed(self.tools, 'or')} as done only after it has succeeded", self.why)

    def links(self) -> tuple[Link, ...]:
        return self.tools

    def check_text(self, text: str, ctx: Context[Any]) -> Refuse | None:
        for claimed in matches(self.pattern, text, ctx):
            if not self._is_true(claimed, ctx):
                lack = f"{listed(self.tools, 'or')} has not succeeded{with_values(claimed)}"
                return Refuse(sentence(f"It reports something as done, but {lack}", self.why))
        return None

    def _is_true(self, claimed: Mapping[str, str], ctx: Context[Any]) -> bool:
        # A claim that names nothing is about the latest try.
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
