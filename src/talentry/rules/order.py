"""Rules about what has to come first, and what must not have."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

from talentry._support import MaybeAwaitable
from talentry.errors import DefinitionError
from talentry.rules.predicates import check_predicate, verdict_of
from talentry.rules.references import Pairs, Same, Tools, links_to, pairs_in, values_for
from talentry.rules.schema_checks import SchemaCheckedRule, never_equal
from talentry.rules.wording import listed, sentence, with_same, with_values
from talentry.tools.evidence import EarlierCall
from talentry.tools.rule import Link, LookUp, Proposal, Refuse, Rule, Ruling
from talentry.tools.tool import Tool

ResultTest = Callable[[Any, Mapping[str, Any]], MaybeAwaitable[bool | Refuse]]
_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60}


def after(
    *tools: Tools,
    any_of: Tools = (),
    same: Same = None,
    where: ResultTest | None = None,
    within: timedelta | float | None = None,
    stale_after: Tools = (),
    auto: bool = False,
    why: str = "",
) -> Rule:
    """Allow a call only once all of `tools` have succeeded, and the model has seen the results.

    Args:
        any_of: Tools of which one is enough.
        same: Arguments that both calls must agree on. A dict maps this call's names to the earlier call's.
        where: A test of `(result, args)`: the latest matching result, and this call's arguments.
        within: How old the result may be, as a timedelta or in seconds.
        stale_after: Writes that make the result stale, if they come later and agree on `same`.
        auto: The runtime makes a missing or stale look-up itself, if that tool is read-only and `same` gives all
            the arguments that it needs. Without `within`, a result is stale once the run has ended or waited.
            The model reads of the rule only when it refuses.
        why: The reason, for the model. Say in it what `where` tests.
    """
    if where is not None:
        check_predicate(where, "where=", "result", "args")
    pairs = pairs_in(same)
    theirs = [name for _, name in pairs]
    needed = links_to(tools, "after", theirs) + links_to([any_of], "after_any", theirs)
    if not needed:
        raise DefinitionError("after needs at least one tool.")
    age = None if within is None else _age(within)
    return After(needed, pairs, where, age, links_to([stale_after], "stale_after"), why, auto)


def _age(within: timedelta | float) -> timedelta:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (age := within if isinstance(within, timedelta) else timedelta(seconds=within)) > timedelta(0):
            return age
    raise DefinitionError(f"within= takes a timedelta or a number of seconds above 0, not {within!r}.")


def never_after(*tools: Tools, same: Same = None, why: str = "") -> Rule:
    """Refuse a call once any of `tools` has had its effect, or may have had it.

    Args:
        same: Only if both calls agree on these arguments. A dict maps this call's names to the earlier call's.
    """
    pairs = pairs_in(same)
    links = links_to(tools, "never_after", [theirs for _, theirs in pairs])
    if not links:
        raise DefinitionError("never_after needs at least one tool.")
    return NeverAfter(links, pairs, why)


@dataclass(frozen=True)
class After(SchemaCheckedRule):
    needed: tuple[Link, ...]
    same: Pairs
    where: ResultTest | None
    within: timedelta | None
    stale_after: tuple[Link, ...]
    why: str
    auto: bool

    @property
    def name(self) -> str:
        return f"after({self._steps()})"

    @property
    def is_announced(self) -> bool:  # type: ignore[override]
        # Told the condition, a small model judges it for itself, and wrongly.
        return not self.auto

    def describe(self) -> str:
        steps = f"an automatic {self._steps()}" if self.auto else f"you have seen {self._steps()} succeed"
        text = f"only after {steps}{with_same(self.same)}"
        if self.within:
            text += f", within the last {_in_words(self.within)}"
        if self.stale_after:
            text += f", with no {listed(self.stale_after, 'or')} since"
        return sentence(text + (", and only if the result allows it" if self.where else ""), self.why)

    def arguments(self) -> tuple[str, ...]:
        return tuple(ours for ours, _ in self.same)

    def links(self) -> tuple[Link, ...]:
        return self.needed + self.stale_after

    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        compared = [(link, self.same) for link in self.needed]
        for link in (link for link in self.stale_after if link.tool in known):
            compared.append((link, self._write_pairs(known[link.tool].parameters.get("properties", {}))))
        return never_equal(tool, compared, known) or self._not_automatic(known)

    def _not_automatic(self, known: Mapping[str, Tool]) -> str | None:
        for group in self._groups if self.auto else ():
            obstacles = [self._obstacle(known[name]) if name in known else None for name in group]
            if all(obstacles):
                return f"has auto=True, but {obstacles[0]}."
        return None

    def _obstacle(self, look_up: Tool) -> str | None:
        """Return why the runtime cannot make this call itself, or None if it can."""
        missing = set(look_up.parameters.get("required", ())) - {theirs for _, theirs in self.same}
        if not look_up.read_only:
            return f"{look_up.name} is not read_only, and the runtime makes no write of its own"
        return f"same= does not give {look_up.name} its `{min(missing)}`" if missing else None

    async def check(self, call: Proposal) -> Ruling:
        for group in self._groups:
            if (refusal := await self._check_one_of(group, call)) is not None:
                return refusal
        return None

    @cached_property
    def _groups(self) -> list[tuple[str, ...]]:
        return self.prerequisites()

    async def _check_one_of(self, tools: Sequence[str], call: Proposal) -> Refuse | LookUp | None:
        matching = values_for(self.same, call.values)
        histories = [found for tool in tools if (found := call.evidence.succeeded(tool, matching))]
        newest = _latest([history[-1] for history in histories])
        seen = newest if self.auto else _latest([_last_before(call.asked_at, history) for history in histories])
        step = f"{' or '.join(tools)}{with_values(matching)}"
        if newest is None or (seen is None and newest.shown_at is None):
            return self._look_up(tools, call, f"First call {step}. Then call {call.tool.name} again")
        staleness = self._staleness(seen, call) if seen else None
        is_unread = newest is not seen and newest.shown_at is not None
        if seen is None or (staleness and is_unread and not self._staleness(newest, call)):
            return self._refuse(f"You asked before you had seen the result of {step}. Read it, then call again")
        if staleness:
            return self._look_up(tools, call, f"The result of {step} is stale, since {staleness}. Call it again first")
        if self.where is not None:
            # A result that came in since, as while the call awaited approval, has to pass as well.
            for earlier in dict.fromkeys((seen, newest)):
                if not (verdict := await verdict_of(self.where(earlier.result, call.args))):
                    default = self.why or f"The result of {step} does not allow this call."
                    return verdict if isinstance(verdict, Refuse) else Refuse(default, final=True)
        return None

    def _look_up(self, tools: Sequence[str], call: Proposal, text: str) -> Refuse | LookUp:
        refusal = self._refuse(text)
        for name in tools if self.auto else ():
            if (tool := call.evidence.find_tool(name, call.ctx.run_id)) and not self._obstacle(tool):
                return LookUp(name, {theirs: _look_up_value(call, ours) for ours, theirs in self.same}, refusal.reason)
        return refusal

    def _staleness(self, earlier: EarlierCall, call: Proposal) -> str | None:
        for write in self.stale_after:
            takes = call.evidence.parameters(write.tool) or {}
            matching = values_for(self._write_pairs(takes), call.values)
            changed = call.evidence.last_effect(write.tool, matching, but=call.ctx.call_id)
            if changed is not None and changed > earlier.started_at and changed != earlier.finished_at:
                return f"{write.tool} has run after it"
        if self.within and call.ctx.now - earlier.time > self.within:
            return f"it is more than {_in_words(self.within)} old"
        # It costs the model nothing to look again, and the world has moved on while a person thought or typed.
        if self.auto and not self.within and earlier.started_at < call.evidence.turn_began_at:
            return "it is from before this turn"
        return None

    def _write_pairs(self, takes: Mapping[str, Any]) -> Pairs:
        """Return the `same` pairs on which a stale_after write is matched: those that it takes, under either name."""
        return tuple(
            (ours, ours if ours in takes else theirs) for ours, theirs in self.same if ours in takes or theirs in takes
        )

    def _steps(self) -> str:
        groups = [" or ".join(group) for group in self.prerequisites()]
        return " and ".join(f"({group})" if " or " in group and len(groups) > 1 else group for group in groups)

    def _refuse(self, text: str) -> Refuse:
        return Refuse(sentence(text, "" if self.where else self.why))


def _look_up_value(call: Proposal, name: str) -> Any:
    """Return an argument for a look-up: as rules compare it, but a secret or an object as the model wrote it."""
    value = call.values.get(name)  # no tool takes this form of a secret or an object
    return value if isinstance(call.args.get(name), str | int | float | Decimal) else call.given.get(name, value)


def _in_words(age: timedelta) -> str:
    seconds = age.total_seconds()
    unit, size = next(((unit, size) for unit, size in _UNITS.items() if seconds % size == 0), ("second", 1))
    return f"{seconds / size:.10g} {unit}{'' if seconds == size else 's'}"


def _last_before(seq: int, calls: Sequence[EarlierCall]) -> EarlierCall | None:
    return next((call for call in reversed(calls) if call.shown_at is not None and call.shown_at < seq), None)


def _latest(calls: Sequence[EarlierCall | None]) -> EarlierCall | None:
    return max(filter(None, calls), key=lambda call: call.finished_at, default=None)


@dataclass(frozen=True)
class NeverAfter(SchemaCheckedRule):
    blockers: tuple[Link, ...]
    same: Pairs
    why: str

    @property
    def name(self) -> str:
        return f"never_after({listed(self.blockers, 'or')})"

    def describe(self) -> str:
        return sentence(f"never after {listed(self.blockers, 'or')}{with_same(self.same)}", self.why)

    def arguments(self) -> tuple[str, ...]:
        return tuple(ours for ours, _ in self.same)

    def links(self) -> tuple[Link, ...]:
        return self.blockers

    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        return never_equal(tool, [(link, self.same) for link in self.blockers], known)

    async def check(self, call: Proposal) -> Ruling:
        matching = values_for(self.same, call.values)
        for blocker in self.blockers:
            if call.evidence.last_effect(blocker.tool, matching, but=call.ctx.call_id) is not None:
                text = f"{blocker.tool} has run{with_values(matching)}, so this call is no longer possible"
                return Refuse(sentence(text, self.why), final=True)
        return None
