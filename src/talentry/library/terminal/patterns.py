"""Glob matching for the search tools and .gitignore. No pattern takes exponential time."""

import re
from collections.abc import Sequence

from talentry.errors import ToolError

MAX_ALTERNATIVES = 256

_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_LOOSE_BACKSLASH = re.compile(r"(?<!\\)(\\\\)*\\\Z")


class Glob:
    """A compiled glob: `*` matches within a name, and `**` matches any number of folders."""

    def __init__(self, text: str) -> None:
        from wcmatch import glob

        # wcmatch would drop a doubled slash or a last backslash. In Git, such a pattern matches nothing.
        self._is_valid = all(text.split("/")) and not _LOOSE_BACKSLASH.search(text)
        # Most lines of a .gitignore are `**/name`, and the name alone is tested ten times faster than the path.
        self._by_name = text.startswith("**/") and text.count("/") == 1
        # Without NODOTDIR, `**/.*/**/.*/x` would take exponential time.
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.NODOTDIR | glob.FORCEUNIX
        [regex], _ = glob.translate(text.removeprefix("**/") if self._by_name else text, flags=flags)
        self._regex = re.compile(regex)

    def matches(self, parts: Sequence[str]) -> bool:
        return self._is_valid and bool(self._regex.match(parts[-1] if self._by_name else "/".join(parts)))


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
