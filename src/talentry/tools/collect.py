"""Turns whatever `tools=` takes into a list of tools."""

import inspect
from collections.abc import Iterable
from typing import TypeAlias
from weakref import WeakKeyDictionary

from talentry.errors import DefinitionError
from talentry.tools.tool import Tool, hides_tool

ToolSource: TypeAlias = object
"""A Tool, a plain function, an object with `@tool` methods, or a list of these."""

_tool_attributes: WeakKeyDictionary[type, tuple[str, ...]] = WeakKeyDictionary()


def collect_tools(source: ToolSource) -> list[Tool]:
    if source is None:
        return []
    if isinstance(source, Tool):
        return [source]
    if isinstance(source, type):
        raise DefinitionError(f"{source.__name__} is a class. Pass an instance: {source.__name__}().")
    if hasattr(source, "get_tools") and hasattr(source, "is_supported"):
        # Its methods alone would run without its gate and its rules.
        raise DefinitionError(f"{type(source).__name__} is a Talent. Pass it in talents=, not in tools=.")
    if methods := tool_methods(source):
        return methods
    if callable(source):
        return [Tool.from_function(source)]
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | dict):
        return [found for item in source for found in collect_tools(item)]
    raise DefinitionError(
        f"A {type(source).__name__} is not a tool. Pass functions, Tools or objects with @tool methods."
    )


def tool_methods(owner: object) -> list[Tool]:
    """Return an object's `@tool` methods, bound to it, in the order of their definition."""
    cls = type(owner)
    if cls not in _tool_attributes:
        _tool_attributes[cls] = _find_tool_attributes(cls)
    return [found for name in _tool_attributes[cls] if isinstance(found := getattr(owner, name), Tool)]


def tools_inside(tools: Iterable[Tool]) -> tuple[list[Tool], bool]:
    """Return the tools of the agents behind these tools, at any depth, and whether there can be no others."""
    found: list[Tool] = []
    complete, seen, unvisited = True, set[int](), list(tools)
    while unvisited:
        tool = unvisited.pop()
        if tool.delegates and id(tool.agent) not in seen:
            seen.add(id(tool.agent))
            inside, is_all = tool.agent.declared_tools() if tool.agent else ([], False)
            found, unvisited, complete = found + inside, unvisited + inside, complete and is_all
    return found, complete


def _find_tool_attributes(cls: type) -> tuple[str, ...]:
    found = {
        name: None
        for base in reversed(cls.__mro__)
        for name, value in vars(base).items()
        if isinstance(value, Tool) or hides_tool(value)
    }
    for name in found:
        if hides_tool(getattr(cls, name)):
            raise DefinitionError(f"{cls.__name__}.{name} has a decorator above @tool. Put @tool on top.")
        if inspect.isfunction(getattr(cls, name)):
            raise DefinitionError(
                f"{cls.__name__}.{name} overrides a tool without @tool. Decorate it and state its rules again, "
                f"or remove the tool with `{name} = None`."
            )
    return tuple(found)
