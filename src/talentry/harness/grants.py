"""Permission names, and the three sets of them."""

import re
from collections.abc import Collection, Iterable

from talentry._support import names
from talentry.errors import DefinitionError
from talentry.library.terminal import FILE_TOOLS, SHELL_TOOLS
from talentry.tools.names import suggestion

TOOL_PI = "pi"
TOOL_ALL_PUBLIC = "*"
TOOL_ALL_FULL = "**"

PermissionNames = str | Iterable[str]

CHANGES = ("write", "edit", *SHELL_TOOLS)
"""The permissions whose calls need approval under `hitl`."""

_TALENTS = {
    "skill": "Skills", "todo": "Todo", "code": "Code", "task": "Task", "generate": "Generate", "clock": "Clock",
    "webfetch": "Webfetch", "websearch": "Websearch", "codesearch": "CodeSearch", "lsp": "Lsp", "memory": "Memory",
    "mcp": "MCPGateway", "openapi": "OpenAPIGateway",
}  # fmt: skip
OWNERS = {**{name: (name,) for name in (*FILE_TOOLS, *SHELL_TOOLS)}, **{key: (name,) for key, name in _TALENTS.items()}}
"""For each permission, the name of the tool or the Talent that it switches on."""

_PI = ("read", *CHANGES)
_PUBLIC = (*_PI, "glob", "grep", "ls", "skill", "todo", "code", "codesearch", "websearch", "webfetch", "task", "lsp")
_FULL = (*_PUBLIC, "generate", "mcp", "openapi", "memory")
_MEANINGS = {
    TOOL_PI: _PI,
    TOOL_ALL_PUBLIC: _PUBLIC,
    TOOL_ALL_FULL: _FULL,
    **{name: (name,) for name in (*_FULL, "clock", "hitl")},
    "list": ("ls",),
    "todoread": ("todo",),
    "todowrite": ("todo",),
    "subagent": ("task",),
    "multitask": ("task",),
    "restapi": ("openapi",),
}


def expand(given: PermissionNames, others: Collection[str] = ()) -> set[str]:
    """Expand sets and aliases into permissions. `others` names the application's own Talents and tools."""
    found: set[str] = set()
    for text in names(given):
        if not isinstance(text, str):
            raise DefinitionError(f"A permission is named by a string, not by {text!r}.")
        for name in re.findall(r"[^\s,]+", text):
            if name not in others and name.lower() not in _MEANINGS:
                hint = (
                    suggestion(name.lower(), [*_MEANINGS, *others]) or f" There are: {', '.join(_FULL)}, pi, * and **."
                )
                raise DefinitionError(f"No permission is named {name}.{hint}")
            found.update([name] * (name in others), _MEANINGS.get(name.lower(), ()))
    return found


def restricted(given: PermissionNames, others: Collection[str] = ()) -> set[str]:
    """Expand permissions to deny or ask for. `bash` covers all shell tools, or `bash_start` would bypass it."""
    found = expand(given, others)
    return found | set(SHELL_TOOLS) if "bash" in found else found


def granted(allow: PermissionNames, deny: PermissionNames, others: Collection[str] = ()) -> frozenset[str]:
    allowed, denied = expand(allow, others), restricted(deny, others)
    if "edit" in allowed - denied:
        allowed |= {"read", "write"}
    if allowed - denied - {"hitl"}:
        allowed.add("clock")
    return frozenset(allowed - denied)
