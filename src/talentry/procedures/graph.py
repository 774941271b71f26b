"""What a drawing of a procedure shows: tools as boxes that list their rules, and the order between them as arrows."""

import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from talentry._support import printable
from talentry.procedures.catalog import Catalog
from talentry.tools.rule import Rule
from talentry.tools.tool import Tool

ANSWER = "(answer)"
FILLS = {"read": "#e6f1fb", "write": "#fdeede", "other": "#eeeeee"}
_LABELS = {
    "after": "then",
    "after_any": "or then",
    "never_after": "forbids",
    "stale_after": "needs a new look before",
    "duty": "owes",
    "claim": "withheld from",
}
_LINE_LENGTH, _MAX_LINES = 62, 4
_MAX_ALIKE = 5


class LabelLine(NamedTuple):
    text: str
    explains: bool
    """Whether the line explains the rule above it."""


@dataclass
class Box:
    name: str
    kind: str = "other"
    talent: str = ""
    lines: list[LabelLine] = field(default_factory=list)


class Arrow(NamedTuple):
    start: str
    end: str
    kind: str
    label: str

    @property
    def leads_on(self) -> bool:
        return self.kind in ("after", "after_any", "duty")


def graph_of(catalog: Catalog) -> tuple[dict[str, Box], list[Arrow]]:
    boxes: dict[str, Box] = {}
    arrows: list[Arrow] = []
    explained: set[tuple[str, str]] = set()
    groups = _tool_groups(catalog)
    grouped = {tool for group in groups for tool in group[1:]}
    labels = {group[0]: f"{group[0].name} and {len(group) - 1} more" for group in groups}
    for tool in (tool for tool in catalog.tools if tool not in grouped):
        name = labels.get(tool, tool.name)
        talent = tool.talent.name if tool.talent else ""
        box = boxes.setdefault(name, Box(name, "read" if tool.read_only else "write", talent))
        for rule in tool.rules:
            box.lines += _wrapped(rule.name + _marks(rule), explains=False)
            meaning = getattr(rule, "why", None) or rule.describe()
            if (rule.name, meaning) not in explained:  # a Talent's rule would fill each of its boxes
                explained.add((rule.name, meaning))
                box.lines += _wrapped(meaning, explains=True)
            arrows += _arrows(name, rule)
    for duty in (rule for rules in catalog.procedure.standing.values() for rule in rules):
        for link in duty.links():
            label = ", ".join(filter(None, ["always before", link.condition])) + _marks(duty)
            arrows.append(Arrow(link.tool, ANSWER, "duty", label))
    for _, spoken in catalog.procedure.speech:
        for name in [link.tool for link in spoken.links()] or [ANSWER]:
            box = boxes.setdefault(name, Box(name))
            box.lines += _wrapped(spoken.name + _marks(spoken), explains=False)
            if spoken.is_announced:
                box.lines += _wrapped(getattr(spoken, "why", None) or spoken.describe(), explains=True)
    for name in (name for arrow in arrows for name in (arrow.start, arrow.end)):
        boxes.setdefault(name, Box(name))
    return boxes, _without_redundant(list(dict.fromkeys(arrows)))


def _tool_groups(catalog: Catalog) -> list[list[Tool]]:
    """Group the deferred tools that share a box: many of one kind, with the same rules, which no rule names."""
    named = {link.tool for _, link in catalog.procedure.mentions(catalog.tools)}
    alike: dict[object, list[Tool]] = {}
    for talent, tools in catalog.deferred.items():
        for tool in (tool for tool in tools if tool.name not in named):
            alike.setdefault((talent, tool.read_only, *map(id, tool.rules)), []).append(tool)
    return [tools for tools in alike.values() if len(tools) > _MAX_ALIKE]


def _marks(rule: Rule) -> str:
    return (f" [clause {', '.join(rule.clauses)}]" if rule.clauses else "") + _shadow(rule)


def _shadow(rule: Rule) -> str:
    return " (shadow)" if rule.shadowed else ""


def _wrapped(text: str, explains: bool) -> list[LabelLine]:
    lines = textwrap.wrap(printable(" ".join(text.split())), _LINE_LENGTH, max_lines=_MAX_LINES, placeholder=" …")
    return [LabelLine(line, explains) for line in lines]


def _arrows(tool: str, rule: Rule) -> list[Arrow]:
    arrows = []
    for link in rule.links():
        label = _LABELS[link.kind] + (f" ({', '.join(link.arguments)})" if link.arguments else "")
        label += (f", {link.condition}" if link.condition else "") + _shadow(rule)
        if link.kind == "duty":
            arrows += [Arrow(tool, link.tool, "duty", label), Arrow(link.tool, ANSWER, "duty", "before")]
        else:
            arrows.append(Arrow(link.tool, tool, link.kind, label))
    return arrows


def _without_redundant(arrows: list[Arrow]) -> list[Arrow]:
    """Drop the arrows that add nothing to the rules' names: a tool's to itself, and one that a prerequisite has too."""
    earlier: dict[str, set[str]] = {}
    for arrow in arrows:
        if arrow.kind == "after" and arrow.start != arrow.end:
            earlier.setdefault(arrow.end, set()).add(arrow.start)
    kept = {arrow for arrow in arrows if arrow.start != arrow.end or arrow.kind == "stale_after"}
    for arrow in arrows:  # one at a time, so that two arrows in a cycle do not each stand in for the other
        inherited = any(arrow._replace(end=step) in kept for step in earlier.get(arrow.end, ()))
        if inherited and arrow.kind in ("after", "after_any"):
            kept.discard(arrow)
    return [arrow for arrow in arrows if arrow in kept]
