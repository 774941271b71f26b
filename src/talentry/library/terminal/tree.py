"""The files under a folder that .gitignore leaves."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from talentry.library.terminal.patterns import Pattern, at_any_depth

Parts = tuple[str, ...]

_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$")


class _IgnoreLine(NamedTuple):
    depth: int
    pattern: Pattern
    folders_only: bool
    ignores: bool


class Tree:
    """Paths are given in parts, from `start`. It is looked into even if it is ignored: someone has named it."""

    def __init__(self, start: Path, root: Path) -> None:
        self.start = start
        self.repository = next((place for place in [start, *start.parents] if os.path.lexists(place / ".git")), None)
        self._top = self.repository or root
        self._lead = start.relative_to(self._top).parts
        self._lines: dict[Parts, list[_IgnoreLine]] = {}

    def entries(self, folder: Parts = ()) -> list[tuple[Parts, os.DirEntry[str]]]:
        with contextlib.suppress(OSError), os.scandir(self.start.joinpath(*folder)) as found:
            named = (((*folder, entry.name), entry) for entry in sorted(found, key=lambda entry: entry.name))
            return [(parts, e) for parts, e in named if not self._ignores(parts, e.is_dir(follow_symlinks=False))]
        return []

    def files(self, max_depth: int | None = None) -> Iterator[tuple[Parts, os.DirEntry[str]]]:
        """Links are listed, and never followed."""
        unvisited: list[Parts] = [()]
        while unvisited:
            for parts, entry in self.entries(unvisited.pop()):
                if not entry.is_dir(follow_symlinks=False):
                    yield parts, entry
                elif max_depth is None or len(parts) < max_depth:
                    unvisited.append(parts)

    def has(self, file: Parts) -> bool:
        return not any(self._ignores(file[:end], end < len(file)) for end in range(1, len(file) + 1))

    def _ignores(self, parts: Parts, is_folder: bool) -> bool:
        if parts[-1] == ".git":
            return True
        whole = self._lead + parts
        for line in self._lines_in(whole[:-1]):
            if (is_folder or not line.folders_only) and line.pattern.matches(whole[line.depth :]):
                return line.ignores
        return False

    def _lines_in(self, folder: Parts) -> list[_IgnoreLine]:
        """The one that decides comes first."""
        if folder not in self._lines:
            place = self._top.joinpath(*folder)
            is_top = not folder or (self.repository and os.path.lexists(place / ".git"))
            outer = _read(place / ".git/info/exclude", len(folder)) if is_top else self._lines_in(folder[:-1])
            own = _read(place / ".gitignore", len(folder))
            self._lines[folder] = own + outer if own else outer
        return self._lines[folder]


def _read(path: Path, depth: int) -> list[_IgnoreLine]:
    lines = []
    with contextlib.suppress(OSError):
        text = path.read_text("utf-8-sig", "surrogateescape") if path.is_file() else ""
        for line in reversed(text.split("\n")):
            line = _TRAILING_SPACES.sub("", line)
            if (pattern := line.removeprefix("!").removesuffix("/")) and not line.startswith("#"):
                lines.append(_IgnoreLine(depth, at_any_depth(pattern), line.endswith("/"), not line.startswith("!")))
    return lines
