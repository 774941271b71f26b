"""Glob matching for the search tools and .gitignore. No pattern takes exponential time."""

import fnmatch
import re
from collections.abc import Sequence

from talentry.errors import ToolError

MAX_ALTERNATIVES = 256

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_ESCAPE = re.compile(r"\\(.)|\[\^")


class Glob:
    """A compiled glob: `*` matches within a name, and `**` matches any number of folders."""

    def __init__(self, text: str) -> None:
        names = [*text.split("/"), "*"] if text.rpartition("/")[2] == "**" else text.split("/")
        self._steps = [None if name == "**" else re.compile(fnmatch.translate(_to_fnmatch(name))) for name in names]

    def matches(self, parts: Sequence[str]) -> bool:
        if not ((last := self._steps[-1]) and last.match(parts[-1])):
            return False
        reached = {0}
        for step in self._steps:
            if step is None:
                reached = set(range(min(reached), len(parts) + 1))
            elif not (reached := {at + 1 for at in reached if at < len(parts) and step.match(parts[at])}):
                return False
        return len(parts) in reached


def alternatives(pattern: str) -> list[str]:
    """Expand `*.{js,ts}` to `*.js` and `*.ts`, and add variants with literal brackets, for `app/[id]/page.tsx`."""
    found, unexpanded = [], [pattern]
    while unexpanded:
        if braces := _BRACES.search(text := unexpanded.pop()):
            unexpanded += (text[: braces.start()] + choice + text[braces.end() :] for choice in braces[1].split(","))
        else:
            found.append(text.removeprefix("./"))
        if len(found) + len(unexpanded) > MAX_ALTERNATIVES:
            raise ToolError(f"A pattern may have at most {MAX_ALTERNATIVES} alternatives.")
    return found + [text.replace("[", "\\[") for text in found if "[" in text and "\\" not in text]


def at_any_depth(pattern: str) -> Glob:
    """Compile a glob as .gitignore does: it matches at any depth unless it contains a slash."""
    return Glob(pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}")


def _to_fnmatch(name: str) -> str:
    """Rewrite backslash escapes and `[^` in the syntax of fnmatch, which has neither."""
    return _ESCAPE.sub(lambda found: "[!" if not found[1] else f"[{found[1]}]" if found[1] in "*?[" else found[1], name)
