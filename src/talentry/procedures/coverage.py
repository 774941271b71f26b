"""Which sentences of a written policy are enforced, and by what."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from talentry.enforcement.enforcer import Enforcer
from talentry.procedures.catalog import Catalog, catalog_of
from talentry.procedures.check import Problem
from talentry.tools.collect import tools_inside
from talentry.tools.rule import Mode, Rule, is_shadowed
from talentry.tools.schema import dereferenced

_NO_CONSTRAINT = ("title", "description", "default", "examples")


@dataclass(frozen=True)
class Clause:
    number: str
    text: str
    rules: list[str] = field(default_factory=list)
    """The enforced rules that name it, each with where it stands."""
    runtime: list[str] = field(default_factory=list)
    """What `clauses=` names for it, and has been found in the agent."""
    declared: list[str] = field(default_factory=list)
    """What `clauses=` says of it in words, which nothing has verified."""
    shadowed: list[str] = field(default_factory=list)

    @property
    def status(self) -> Literal["enforced", "runtime", "declared", "shadowed", "prose only"]:
        if self.rules or self.runtime:
            return "enforced" if self.rules else "runtime"
        return "declared" if self.declared else "shadowed" if self.shadowed else "prose only"


@dataclass(frozen=True)
class Coverage:
    clauses: list[Clause]
    problems: list[Problem]
    """Errors for wrong numbers and declarations, then a warning for each sentence that nothing enforces."""


async def coverage(agent: Enforcer, sentences: Mapping[str, str], attrs: Mapping[str, Any] | None = None) -> Coverage:
    """Match the sentences, as `read_policy` returns them, with the rules of the agent and of those that it calls."""
    clauses, errors = {number: Clause(number, text) for number, text in sentences.items()}, []

    def note(number: str, kind: str, what: str) -> None:
        if number not in clauses:
            errors.append(f"{what} names clause {number}, which the policy does not have.")
        elif what not in (listed := getattr(clauses[number], kind)):
            listed.append(what)

    catalogs = await _catalogs_within(agent, attrs)
    for one, catalog in catalogs.items():
        inside, mode = "" if one is agent else f" in {one.name}", one.policy().mode
        for rule, where in _placed_rules(catalog):
            for number in rule.clauses:
                note(number, "shadowed" if is_shadowed(rule, mode) else "rules", f"{rule.name} {where}{inside}")
        for number, means in one.clauses.items():
            for name in means:
                if " " in name or name.rpartition(".")[0] in catalog.placeholders:
                    note(number, "declared", name)
                elif found := _runtime_means(name, one, catalog, mode):
                    note(number, "runtime", found + inside)
                else:
                    errors.append(
                        f"clauses= of {one.name} names {name!r} for clause {number}, and the agent has no such thing. "
                        "It takes 'tool.argument', 'max_refusals' if that is set, 'recheck' if a call can need "
                        "approval, or several words that say what else enforces it."
                    )
    gaps = {"prose only": "is prose only", "shadowed": "is not enforced: its rules are shadowed"}
    warnings = [f"Clause {c.number} {gaps[c.status]}." for c in clauses.values() if c.status in gaps]
    problems = [Problem("error", text) for text in dict.fromkeys(errors)] + [Problem("warning", w) for w in warnings]
    return Coverage(list(clauses.values()), problems)


async def _catalogs_within(agent: Enforcer, attrs: Mapping[str, Any] | None) -> dict[Enforcer, Catalog]:
    catalogs, agents = {}, [agent]
    for one in agents:
        if one not in catalogs:
            catalogs[one] = catalog = await catalog_of(one, attrs)
            agents += (tool.agent for tool in catalog.tools if isinstance(tool.agent, Enforcer))
    return catalogs


def _placed_rules(catalog: Catalog) -> Iterator[tuple[Rule, str]]:
    procedure = catalog.procedure
    for tool in catalog.tools:
        yield from ((rule, f"on {tool.name}") for rule in tool.rules)
    # A rule that is put on a tool by its name also binds the tool in a nested agent.
    for tool in tools_inside(catalog.tools)[0]:
        by_name = procedure.guarded(tool, None).rules[len(tool.rules) :]
        yield from ((rule, f"on {tool.name}") for rule in by_name)
    for talent, rules in procedure.standing.items():
        yield from ((rule, f"of {talent}") for rule in rules)
    yield from ((rule, f"of {talent.name}") for talent, rule in procedure.speech)


def _runtime_means(name: str, agent: Enforcer, catalog: Catalog, mode: Mode) -> str | None:
    """Describe what the name stands for, as the agent has it now. None if it has no such thing."""
    if name == "max_refusals":
        return f"max_refusals={agent.max_refusals}" if agent.max_refusals else None
    if name == "recheck":
        asks = any(rule.may_ask and not is_shadowed(rule, mode) for rule, _ in _placed_rules(catalog))
        return "the rules are checked again after an approval" if asks and mode == "enforce" else None
    tool_name, _, argument = name.rpartition(".")
    for tool in catalog.tools:
        if tool.name == tool_name and (schema := tool.parameters.get("properties", {}).get(argument)):
            kept = {k: v for k, v in dereferenced(schema, tool.parameters).items() if k not in _NO_CONSTRAINT}
            return f"the type of {name}, {json.dumps(kept, sort_keys=True)}" if kept else None
    return None
