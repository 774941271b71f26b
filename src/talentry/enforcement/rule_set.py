"""Puts Talents' rules on the tools that they guard, and checks the names in them."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from talentry.errors import DefinitionError
from talentry.rules import shadow
from talentry.rules.fitting import FittedRule
from talentry.talents.talent import Talent
from talentry.tools.collect import tools_inside
from talentry.tools.names import check_tools, misnamed
from talentry.tools.rule import Link, Rule, SpeechRule
from talentry.tools.tool import Tool, ToolOwner, checked_rules

_NEAR_MISS = 0.85


class RuleSet:
    """The rules of a set of Talents, awake or not."""

    def __init__(self, talents: Sequence[Talent]) -> None:
        self._shared: dict[str, list[Rule]] = {}
        self._by_tool: dict[str, list[tuple[Talent, Rule]]] = {}
        self.standing: dict[str, list[Rule]] = {}
        self.speech: list[tuple[Talent, SpeechRule]] = []
        self.targets: list[tuple[Talent, Link]] = []
        for talent in talents:
            if talent.rules:
                self._read(talent)

    def inherit(self, above: "RuleSet", talents: Sequence[Talent], shadowed: bool) -> None:
        """Rules that name a tool also hold for it in the agents below. `talents` are here already."""
        for name, aimed in above._by_tool.items():
            self._by_tool.setdefault(name, []).extend(
                (talent, shadow(rule) if shadowed else rule) for talent, rule in aimed if talent not in talents
            )

    @property
    def names_tools(self) -> bool:
        return any(self._by_tool.values())

    def speech_rules(self, all_shadowed: bool) -> list[SpeechRule]:
        return [shadow(rule) if all_shadowed else rule for _, rule in self.speech]

    def guarded(self, tool: Tool, owner: Talent | None) -> Tool:
        """A copy of the tool with its owner's color and with every rule that holds for it."""
        rules = [
            rule
            for talent, rule in self._by_tool.get(tool.name, ())
            # Rules on other owners' tools hold while a Talent sleeps. Those on its own stay with its own.
            if talent is owner or all(own.name != tool.name for own in talent.declared_tools())
        ]
        if owner is not None:
            tool = tool.owned_by(ToolOwner(owner.name, owner.description))
            shared = self._shared.get(owner.name, ())
            rules += (rule for rule in shared if all(tool.name not in group for group in rule.prerequisites()))
        return tool.with_rules(*rules) if rules else tool

    def _read(self, talent: Talent) -> None:
        if isinstance(talent.rules, Mapping):
            for key, listed in talent.rules.items():
                if not isinstance(key, str | Tool):
                    raise DefinitionError(f"{talent.name}.rules is keyed by tools or their names, not by {key!r}.")
                target = Link("after", key.name, exists=True) if isinstance(key, Tool) else Link("after", key)
                self._aim(talent, target, checked_rules(listed, talent.name))
            return
        for rule in checked_rules(talent.rules, talent.name):
            if isinstance(rule, SpeechRule):
                self.speech.append((talent, rule))
            elif rule.standing_duty():
                self.standing.setdefault(talent.name, []).append(rule)
            elif (targets := rule.targets()) is None:
                if not (talent.chooses_tools or talent.declared_tools()):
                    raise DefinitionError(
                        f"{talent.name} has no tools, so {rule.name} would guard nothing. "
                        "Name the tools of others, as in rules={'tool': [...]}."
                    )
                self._shared.setdefault(talent.name, []).append(rule.across(talent.name))
            else:
                for target in targets:
                    self._aim(talent, target, [rule])

    def _aim(self, talent: Talent, target: Link, rules: Iterable[Rule]) -> None:
        self.targets.append((talent, target))
        self._by_tool.setdefault(target.tool, []).extend((talent, rule) for rule in rules)

    def mentions(self, tools: Iterable[Tool]) -> Iterator[tuple[str, Link]]:
        """Every mention of a tool in a rule, with where it stands."""
        for tool in tools:
            yield from ((f"Rule {rule.name} on {tool.name}", link) for rule in tool.rules for link in rule.links())
        for name, rules in self.standing.items():
            yield from ((f"Rule {rule.name} of {name}", link) for rule in rules for link in rule.links())
        for talent, spoken in self.speech:
            yield from ((f"Rule {spoken.name} of {talent.name}", link) for link in spoken.links())
        yield from ((f"A rule of {talent.name}", link) for talent, link in self.targets)


def check_names(procedure: RuleSet, tools: Sequence[Tool], known: Mapping[str, Tool], complete: bool) -> None:
    """Raises DefinitionError. Unless `known` is `complete`, a name that it lacks passes if it is no near miss."""
    check_tools(tools)
    for where, link in procedure.mentions(tools):
        is_typo = link.tool not in known and difflib.get_close_matches(link.tool, known, 1, _NEAR_MISS)
        if (complete or is_typo or link.tool in known) and (problem := misnamed(where, link, known)):
            raise DefinitionError(problem)
    if problem := next(misfits(tools, known), None):
        raise DefinitionError(problem)


def misfits(tools: Iterable[Tool], known: Mapping[str, Tool]) -> Iterator[str]:
    """Rules whose names are right, and that still cannot work on their tool."""
    for tool in tools:
        for rule in tool.rules:
            if isinstance(rule, SpeechRule):
                yield f"Rule {rule.name} on {tool.name} is about what is said. Put it in a Talent's list of rules."
            elif isinstance(rule, FittedRule) and (problem := rule.misfit(tool, known)):
                yield f"Rule {rule.name} on {tool.name} {problem}"


def check_early(talents: Sequence[Talent], plain: Sequence[Tool]) -> None:
    """When an agent is made. A request may still bring tools."""
    procedure = RuleSet(talents)
    tools = [procedure.guarded(tool, talent) for talent in talents for tool in talent.declared_tools()]
    tools += (procedure.guarded(tool, None) for tool in plain)
    known = {tool.name: tool for tool in tools}
    inside = {tool.name: tool for tool in tools_inside(tools)[0]}
    # Where Talents share a tool's name, only a request tells which of them a rule means.
    check_names(procedure, tools, inside | known if len(known) == len(tools) else {}, complete=False)
