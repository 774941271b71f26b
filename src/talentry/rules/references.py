"""How a rule names other tools, and the arguments that it compares with theirs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from talentry.errors import DefinitionError
from talentry.tools.rule import Link, Refuse
from talentry.tools.tool import Tool

Tools: TypeAlias = str | Tool | Sequence[str | Tool]
Same: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
Pairs: TypeAlias = tuple[tuple[str, str], ...]
"""Each argument of the guarded call, with the name that it has in the other call."""


def pairs_in(same: Same) -> Pairs:
    ours = argument_names(same, "same=")
    theirs = argument_names(list(same.values()), "same=") if isinstance(same, Mapping) else ours
    if len(set(theirs)) < len(theirs):
        raise DefinitionError(f"same={same!r} matches one argument twice. Write one rule for each.")
    return tuple(zip(ours, theirs, strict=True))


def argument_names(given: Any, option: str) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    found = tuple(given) if several else () if given is None else (given,)
    if not all(isinstance(name, str) and name for name in found):
        raise DefinitionError(f"{option} takes the names of arguments, not {given!r}.")
    return found


def links_to(tools: Iterable[Tools], kind: Any, arguments: Iterable[str] = ()) -> tuple[Link, ...]:
    flat = [tool for given in tools for tool in (given if isinstance(given, list | tuple) else [given])]
    for tool in flat:
        if not isinstance(tool, str | Tool) or not tool:
            raise DefinitionError(f"A rule names a tool by a string or by the Tool, not by {tool!r}.")
    needed = tuple(arguments)
    return tuple(Link(kind, getattr(tool, "name", str(tool)), needed, isinstance(tool, Tool)) for tool in flat)


def values_for(pairs: Pairs, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the guarded call's values, under the other call's names."""
    return {theirs: values.get(ours) for ours, theirs in pairs}


def missing_attr(per_attr: Iterable[str], attrs: Mapping[str, Any]) -> list[Refuse]:
    """Refuse a request that lacks an attr by which a rule counts. Otherwise all such callers would count as one."""
    lacking = [name for name in per_attr if attrs.get(name) is None]
    return [Refuse(f"This call is limited for each {name}, and the request has no such attr.") for name in lacking[:1]]
