"""Decides which Talents take part in a turn, and gathers the tools that the turn may use."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from talentry._support import described, resolved
from talentry.enforcement.builtin_tools import ask_user, opener
from talentry.enforcement.cache import SmallCache
from talentry.enforcement.rule_set import RuleSet, check_names
from talentry.enforcement.tool_search import ToolSearch
from talentry.errors import DefinitionError, TalentError
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Finding, Talent, metadata_of
from talentry.tools.collect import collect_tools, tool_methods, tools_inside
from talentry.tools.deferred import DeferredTools
from talentry.tools.rule import SpeechRule, announced
from talentry.tools.tool import Tool
from talentry.trace.events import Duty, TalentsChecked, TalentState

MEMBERS = "the team's members"
"""The owner of the tools that call them, which a team keeps to itself."""

logger = logging.getLogger("talentry")


class VisibleTool(Struct):
    tool: Tool
    owner: str
    talent: Talent | None = None
    shelf: DeferredTools | None = None
    """For a listed tool that is on its Talent's shelf too, from which it may be taken during the turn."""

    @property
    def enabled(self) -> bool:
        return self.talent is None or self.talent.enabled

    @property
    def is_withdrawn(self) -> bool:
        return self.shelf is not None and self.shelf.get(self.tool.name) is None


@dataclass(slots=True)
class ActiveTalent:
    talent: Talent
    instruction: str
    tools: list[Tool]
    shelf: DeferredTools | None


@dataclass(frozen=True, slots=True)
class Share:
    """How much of what its parent has a child gets, by the names of Talents and of listed tools."""

    only: Collection[str] | None = None
    without: Collection[str] = ()

    def covers(self, *names: str) -> bool:
        wanted = self.only is None or any(name in self.only for name in names)
        return wanted and not any(name in self.without for name in names)

    def part_of(self, awake: ActiveTalent) -> ActiveTalent | None:
        name = awake.talent.name
        tools = [tool for tool in awake.tools if self.covers(name, tool.name)]
        if self.covers(name) and (tools or not awake.tools):
            return ActiveTalent(awake.talent, awake.instruction, tools, awake.shelf)
        return ActiveTalent(awake.talent, awake.instruction, tools, None) if tools else None


class Activation:
    """`tools` holds the tools that belong to no Talent, under the name of whoever brought them."""

    def __init__(
        self,
        talents: Iterable[Talent],
        tools: Mapping[str, Sequence[Tool]],
        prompt: Prompt,
        shadow: bool,
        recent: SmallCache | None = None,
    ) -> None:
        self.talents = sorted(talents, key=lambda talent: -talent.priority)
        self.shadow = shadow
        self.procedure = RuleSet(self.talents)
        self.offers: dict[str, VisibleTool] = {}
        self.awake: dict[str, ActiveTalent] = {}
        self.closed: dict[str, Talent] = {}
        """On-demand Talents that have passed their gate, and that the model has not opened."""
        self.shelves = ToolSearch(self._described_rules)
        self._above: Activation | None = None
        self._borrowed: set[str] = set()
        self.recent = recent or SmallCache()
        self._plain = tools
        self._prompt = prompt
        self._own: dict[str, Tool] = {}
        self._reasons: dict[str, str] = {}
        self._speech: list[SpeechRule] = []

    def nest_in(self, above: "Activation", share: Share | None) -> None:
        """Before `start`. The gates of shared Talents have run already, and their standing duties stay above."""
        if share:
            own = {talent.name for talent in self.talents}
            parts = {name: share.part_of(awake) for name, awake in above.awake.items() if name not in own}
            shared = {name: part for name, part in parts.items() if part}
            self.awake, self._borrowed = self.awake | shared, set(shared)
            self._reasons |= dict.fromkeys(shared, "its parent shares it")
            self.talents += (awake.talent for awake in shared.values())
            self.talents += (talent for name, talent in above.closed.items() if name not in own)
            taken = {tool.name for tool in self._own_declared()}
            lent = (tool for owner, tools in above._plain.items() if owner != MEMBERS for tool in tools)
            kept = [tool for tool in lent if tool.name not in taken and share.covers(tool.name)]
            self._plain = {**self._plain, "the team": kept}
            self.procedure = RuleSet(self.talents)
        self._above = above
        self.procedure.inherit(above.procedure, self.talents, above.shadow)
        if not above.shadow and above._hands_down_rules(share is not None):
            self.shadow = False

    def _hands_down_rules(self, shares_talents: bool) -> bool:
        lent = shares_talents and (self.talents or any(offer.tool.rules for offer in self.offers.values()))
        return bool(lent or self.procedure.names_tools)

    async def start(self, opened: Collection[str] = (), asks: bool = False) -> None:
        """`asks` gives the model a way to ask the user, as it needs while duties are open."""
        self._asks = asks
        for talent in self.talents:
            if talent.name in self._borrowed:
                continue
            finding = await self.gate(talent)
            self._reasons[talent.name] = finding.reason
            if finding and talent.on_demand and talent.name not in opened:
                self.closed[talent.name] = talent
            elif finding:
                await self._wake(talent)
        self._assemble()

    async def open(self, names: Iterable[str]) -> None:
        for name in names:
            await self._wake(self.closed.pop(name))
        self._assemble()

    def add_own(self, tool: Tool) -> None:
        """One of the runtime's tools. A user's tool of that name takes its place."""
        self._own[tool.name] = tool
        self.offers.setdefault(tool.name, VisibleTool(tool, "Talentry"))

    def offer(self, name: str) -> VisibleTool | None:
        """Listed, or on a shelf."""
        found = self.offers.get(name)
        if found and found.shelf is not None:  # the shelf knows whether it has been removed or replaced
            found = None
        for talent, tool in self.shelves.holding(name) if self.shelves.active else ():
            shelved = VisibleTool(self.procedure.guarded(tool, talent), f"Talent {talent.name}", talent)
            if found and found.talent is not talent:
                raise _clash(found, shelved)
            found = found or shelved
        return found

    def find_tool(self, name: str) -> Tool | None:
        """Also among the tools of sleeping Talents and of nested agents, whose earlier results are still evidence."""
        return offer.tool if (offer := self.offer(name)) else self._declared.get(name)

    def can_reach(self, name: str) -> bool:
        """Itself, or through an agent that it can call."""
        inside, complete = tools_inside(offer.tool for offer in self.offers.values())
        return self.offer(name) is not None or not complete or any(tool.name == name for tool in inside)

    def standing_duties(self) -> list[Duty]:
        own = (name for name in self.awake if name not in self._borrowed)
        rules = (rule for name in own for rule in self.procedure.standing.get(name, ()))
        return [replace(d, shadow=self.shadow or rule.shadowed) for rule in rules if (d := rule.standing_duty())]

    def speech_rules(self, shadowed: bool) -> list[SpeechRule]:
        return [rule for rule in self._speech if rule.shadowed == shadowed]

    def _gather_speech_rules(self) -> None:
        """Of sleeping Talents too, since a model that lacks a tool is the likeliest to pretend that it has used it.

        And of the whole tree of agents, since a supervisor retells what its members did.
        """
        delegating = [offer.tool for offer in self.offers.values() if offer.tool.delegates]
        agents = {id(tool.agent): tool.agent for tool in [*delegating, *tools_inside(delegating)[0]] if tool.agent}
        below = [rule for agent in agents.values() for rule in agent.speech_rules()]
        rules = [*self.procedure.speech_rules(self.shadow), *below, *(self._above._speech if self._above else ())]
        self._speech = list({id(rule): rule for rule in rules}.values())

    def event(self) -> TalentsChecked:
        states, sensitive = [], set[str]()
        for talent in self.talents:
            awake = self.awake.get(talent.name)
            names = tuple(tool.name for tool in awake.tools) if awake else ()
            reason = (
                "it is on demand, and has not been opened" if talent.name in self.closed else self._reasons[talent.name]
            )
            states.append(TalentState(talent.name, awake is not None, reason, names))
            if metadata_of(talent).sensitive:
                sensitive.update(names, (tool.name for tool in talent.declared_tools()))
        return TalentsChecked(tuple(states), tuple(sorted(sensitive)), tuple(self.standing_duties()))

    async def gate(self, talent: Talent) -> Finding:
        if not talent.enabled:
            return Finding(False, "it is disabled")
        try:
            return Finding.of(await resolved(talent.is_supported(self._prompt)))
        except Exception as error:
            logger.warning("%s.is_supported raised %s, so the Talent sleeps", talent.name, type(error).__name__)
            return Finding(False, f"is_supported raised {_error_text(talent, error)}")

    async def hook(self, talent: Talent, name: str) -> Any:
        try:
            return await resolved(getattr(talent, name)(self._prompt))
        except DefinitionError:
            raise
        except Exception as error:
            # Going on would leave the model with half a procedure.
            raise TalentError(f"{talent.name}.{name} raised {_error_text(talent, error)}") from error

    async def _wake(self, talent: Talent) -> None:
        await self.hook(talent, "on_attach")
        instruction = await self.hook(talent, "get_instruction") or ""
        tools = collect_tools(await self.hook(talent, "get_tools"))
        self.awake[talent.name] = ActiveTalent(talent, instruction, tools, await self.hook(talent, "get_shelf"))

    def _assemble(self) -> None:
        self.offers.clear()
        guarded = self.procedure.guarded
        for talent in self.talents:
            if awake := self.awake.get(talent.name):
                owner = f"Talent {talent.name}"
                for tool in awake.tools:
                    shelf = awake.shelf if awake.shelf and awake.shelf.get(tool.name) is tool else None
                    self._add(VisibleTool(guarded(tool, talent), owner, talent, shelf))
        for owner, owned in self._plain.items():
            for tool in owned:
                self._add(VisibleTool(guarded(tool, None), owner))
        self._assemble_shelves()
        self._gather_speech_rules()
        if self.closed:
            self._add(VisibleTool(opener(list(self.closed)), "Talentry"))
        ruled = [offer.tool for offer in self.offers.values() if offer.tool.rules] + self._shelved_targets()
        shape = _shape(ruled)
        has_duties = bool(ruled) and self.recent.get(("duties", self.shadow, shape), lambda: self._opens_duties(ruled))
        if self._asks or has_duties or any(not duty.shadow for duty in self.standing_duties()):
            self._own[ask_user.name] = ask_user
        for tool in self._own.values():
            self.offers.setdefault(tool.name, VisibleTool(tool, "Talentry"))
        if ruled or self.procedure.targets or self.procedure.standing or self.procedure.speech:
            mentioned = [link for _, link in self.procedure.targets], self.procedure.standing, self.procedure.speech
            self.recent.get(
                ("names", list(self._reasons), mentioned, shape, self.shape), lambda: self._check_names(ruled)
            )

    @property
    def shape(self) -> list[object]:
        """Equal whenever the same tools are listed under the same rules."""
        return _shape(offer.tool for offer in self.offers.values())

    def _assemble_shelves(self) -> None:
        self.shelves.active = [(awake.talent, awake.shelf) for awake in self.awake.values() if awake.shelf is not None]
        if self.shelves.active:
            for tool in tool_methods(self.shelves) if self.shelves.are_searched else ():
                self._add(VisibleTool(tool, "Talentry's gateways"))
            taken: list[Set[str]] = [self.offers.keys()]
            for _, shelf in self.shelves.active:
                for name in [name for names in taken for name in names & shelf.names()]:
                    self.offer(name)  # raises if it has two owners
                taken.append(shelf.names())

    def _shelved_targets(self) -> list[Tool]:
        """The unlisted tools that rules are put on by name."""
        targets = self.procedure.targets if self.shelves.active else ()
        return [offer.tool for _, link in targets if link.tool not in self.offers and (offer := self.offer(link.tool))]

    def _described_rules(self, tool: Tool, owner: Talent) -> list[str]:
        return announced(self.procedure.guarded(tool, owner).rules, self.shadow)

    def _opens_duties(self, tools: Iterable[Tool]) -> bool:
        rules = [rule for tool in tools for rule in tool.rules if not (self.shadow or rule.shadowed)]
        return any(link.kind == "duty" for rule in rules for link in rule.links())

    def _check_names(self, ruled: Sequence[Tool]) -> None:
        known = {name: offer.tool for name, offer in self.offers.items()}
        missing = {link.tool for _, link in self.procedure.mentions(ruled)} - known.keys()
        if missing:
            known = self._declared | known
            known |= {name: tool for name in missing if (tool := self._find_up(name))}
        complete = not missing or (self._above is None and self.knows_every_tool())
        check_names(self.procedure, ruled, known, complete)

    def _find_up(self, name: str) -> Tool | None:
        return self.find_tool(name) or (self._above._find_up(name) if self._above else None)

    def knows_every_tool(self) -> bool:
        return not any(talent.chooses_tools for talent in self.talents) and tools_inside(self._own_declared())[1]

    def _add(self, offer: VisibleTool) -> None:
        first = self.offers.setdefault(offer.tool.name, offer)
        if first is offer:
            return
        same = (first.tool.handler, first.tool.rules) == (offer.tool.handler, offer.tool.rules)
        if first.talent is not offer.talent or not same:
            raise _clash(first, offer)

    def _own_declared(self) -> list[Tool]:
        plain = [tool for owned in self._plain.values() for tool in owned]
        return [*plain, *(tool for talent in self.talents for tool in talent.declared_tools())]

    @cached_property
    def _declared(self) -> dict[str, Tool]:
        own = self._own_declared()
        return {tool.name: tool for tool in [*tools_inside(own)[0], *own]}


def _shape(tools: Iterable[Tool]) -> list[object]:
    return [(tool.spec, tool.rules) for tool in tools]


def _clash(first: VisibleTool, second: VisibleTool) -> DefinitionError:
    return DefinitionError(
        f"Two active tools are named {first.tool.name}: one from {first.owner} and one from {second.owner}. "
        "Rename one, or gate them so that they are never active together."
    )


def _error_text(talent: Talent, error: Exception) -> str:
    return type(error).__name__ if metadata_of(talent).sensitive else described(error)
