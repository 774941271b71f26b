"""Static checks that find mistakes in a procedure before any model runs it."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from talentry.enforcement.rule_set import schema_problems
from talentry.procedures.catalog import Catalog
from talentry.rules.limits import AtMost
from talentry.tools.collect import tools_inside
from talentry.tools.names import misnamed, missing_argument
from talentry.tools.rule import Link, Rule
from talentry.tools.tool import Tool

_MAX_NAMED = 5


@dataclass(frozen=True)
class Problem:
    level: Literal["error", "warning", "note"]
    message: str


def check(catalog: Catalog) -> list[Problem]:
    """Return the procedure's problems, errors first. It reads what the rules declare, not what their predicates do."""
    inside = tools_inside(catalog.tools)[0]
    tools = {tool.name: tool for tool in [*inside, *catalog.tools]}
    stuck = _never_running([*inside, *catalog.tools])
    errors = [
        *(list(_bad_names(catalog, tools)) or schema_problems(catalog.procedure, catalog.tools, tools)),
        *(f"These tools wait for each other in a cycle: {cycle}." for cycle in _cycles(_waits(stuck, tools))),
        *(f"{name} can never run: {why}." for name, why in stuck.items()),
        *_impossible_duties(catalog, tools, stuck),
    ]
    targeted = {link.tool for _, link in catalog.procedure.targets} & {tool.name for tool in inside}
    warnings = [
        *_unguarded_writes(catalog, (tool for tool in tools.values() if tool.name not in targeted)),
        *(
            f"{name}.get_tools raised {error}, so its tools may be missing here. Pass --attr."
            for name, error in catalog.unseen.items()
        ),
    ]
    problems = [Problem("error", text) for text in dict.fromkeys(errors)] + [Problem("warning", w) for w in warnings]
    return [*problems, *_unchecked_names(catalog)]


def _unchecked_names(catalog: Catalog) -> Iterator[Problem]:
    """Yield a note for an Enforcer with no tools. One that has some may have left these out by mistake."""
    if catalog.placeholders:
        yield Problem(
            "note" if len(catalog.placeholders) == len(catalog.tools) else "warning",
            f"The Enforcer does not declare {', '.join(sorted(catalog.placeholders))}, so these names and their "
            "arguments could not be checked. They have to be tools of the framework or server that it guards.",
        )


def _enforced(tool: Tool) -> list[Rule]:
    return [rule for rule in tool.rules if not rule.shadowed]


def _links(tool: Tool, kind: str) -> list[Link]:
    return [link for rule in _enforced(tool) for link in rule.links() if link.kind == kind and not link.condition]


def _is_unguarded(tool: Tool) -> bool:
    return not (tool.read_only or tool.delegates) and not _enforced(tool)


def _unguarded_writes(catalog: Catalog, among: Iterable[Tool]) -> Iterator[str]:
    """Yield a warning for each write with no rule, or a single one for a gateway that has many."""
    by_talent = {talent: list(filter(_is_unguarded, tools)) for talent, tools in catalog.deferred.items()}
    many = {talent: tools for talent, tools in by_talent.items() if len(tools) > _MAX_NAMED}
    summed_up = {tool for tools in many.values() for tool in tools}
    for tool in among:
        if _is_unguarded(tool) and tool not in summed_up:
            yield f"{tool.name} is a write with no rule. Add one, or mark it read_only."
    for talent, tools in many.items():
        some = ", ".join(tool.name for tool in tools[:_MAX_NAMED])
        yield f"{talent} has {len(tools)} writes with no rule, such as {some}. Add rules, or leave them out."


def _bad_names(catalog: Catalog, tools: Mapping[str, Tool]) -> Iterator[str]:
    own = (missing_argument(f"Rule {r.name} on {t.name}", r.arguments(), t) for t in catalog.tools for r in t.rules)
    yield from filter(None, own)
    for where, link in catalog.procedure.mentions(catalog.tools):
        if (link.tool in tools or not catalog.unseen) and (problem := misnamed(where, link, tools)):
            yield problem


def _never_running(tools: Sequence[Tool]) -> dict[str, str]:
    """Return the tools that can never run, with why. It grows the set of those that can until that stops growing."""
    names = {tool.name for tool in tools}
    predecessors: dict[str, set[str]] = {}
    """For each tool that can run, those that surely ran before it."""
    stuck: dict[str, str] = {}
    while True:
        known = len(predecessors)
        for tool in tools:
            if tool.name not in predecessors:
                needed = [link.tool for link in _links(tool, "after")]
                before = {name for direct in needed for name in (direct, *predecessors.get(direct, ()))}
                if why := _obstacle(tool, names, predecessors, before):
                    stuck[tool.name] = why
                else:
                    predecessors[tool.name] = before
        if len(predecessors) == known:
            return {name: why for name, why in stuck.items() if name not in predecessors}


def _obstacle(tool: Tool, names: set[str], running: Mapping[str, object], before: set[str]) -> str | None:
    for rule in _enforced(tool):
        if isinstance(rule, AtMost) and not rule.limit and rule.of is None:
            return "its limit is 0"
        for group in rule.prerequisites():
            if all(name in names and name not in running for name in group):
                return f"it needs {' or '.join(group)}, which cannot run first"
    for ban in _links(tool, "never_after"):
        direct = any(
            need.tool == ban.tool and set(ban.arguments) <= set(need.arguments) for need in _links(tool, "after")
        )
        if direct or (ban.tool in before and not ban.arguments):
            return f"it needs {ban.tool} first, and is forbidden after it"
    return None


def _waits(stuck: Mapping[str, str], tools: Mapping[str, Tool]) -> dict[str, set[str]]:
    def needs(name: str) -> set[str]:
        return {link.tool for kind in ("after", "after_any") for link in _links(tools[name], kind)}

    return {name: needs(name) & stuck.keys() for name in stuck}


def _cycles(edges: dict[str, set[str]]) -> Iterator[str]:
    while True:
        try:
            graphlib.TopologicalSorter({name: sorted(others) for name, others in edges.items()}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            yield " -> ".join(cycle)
            edges = {name: others for name, others in edges.items() if name not in cycle}
        else:
            return


def _impossible_duties(catalog: Catalog, tools: Mapping[str, Tool], stuck: Mapping[str, str]) -> Iterator[str]:
    def barred_after(trigger: Tool, owed: Link) -> str | None:
        bans = _links(tools[owed.tool], "never_after") if owed.tool in tools else []
        if any(ban.tool == trigger.name and (not ban.arguments or ban.arguments == owed.arguments) for ban in bans):
            return f"{owed.tool} is forbidden after {trigger.name}"
        return None

    def used_up(name: str, standing: str | None) -> str | None:
        limits = [rule for rule in _enforced(tools[name]) if isinstance(rule, AtMost)] if name in tools else []
        runs_out = (
            r
            for r in limits
            if r.scope not in ("run", standing) and not (r.per or r.of or r.window or r.counts == "failures")
        )
        return next((f"it is owed in every {standing}, and {rule.name} runs out" for rule in runs_out), None)

    def unmet(where: str, reasons: Mapping[str, str | None]) -> Iterator[str]:
        """Yield the error of a duty if there is a reason against each tool that could meet it."""
        whys = [f"{name} can never run" if name in stuck else why or "" for name, why in reasons.items()]
        if whys and all(whys):
            yield f"The duty before_answer({' or '.join(reasons)}) {where} cannot be met: {', and '.join(whys)}."

    for trigger in catalog.tools:
        for rule in _enforced(trigger):
            owed = (link for link in rule.links() if link.kind == "duty")
            yield from unmet(f"after {trigger.name}", {link.tool: barred_after(trigger, link) for link in owed})
    for talent, rules in catalog.procedure.standing.items():
        for duty in filter(None, (rule.standing_duty() for rule in rules if not rule.shadowed)):
            yield from unmet(f"of {talent}", {name: used_up(name, duty.standing) for name in duty.tools})
    for cycle in _cycles({tool.name: {link.tool for link in _links(tool, "duty")} for tool in catalog.tools}):
        yield f"These duties cannot be met, since each opens the next: {cycle}."
