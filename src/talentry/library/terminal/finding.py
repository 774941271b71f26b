"""The ls, glob and grep tools."""

import asyncio
import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Annotated

from pydantic import Field

from talentry._support import encodable, shortened
from talentry.errors import ToolError
from talentry.library.secret_files import is_secret, may_be_secret
from talentry.library.terminal.files import MAX_CHARS, ROOM_FOR_NOTES
from talentry.library.terminal.guards import inside
from talentry.library.terminal.patterns import Glob, alternatives, at_any_depth
from talentry.library.terminal.tree import Parts, Tree
from talentry.library.terminal.workspace import Workspace
from talentry.tools.tool import Tool, tool

MAX_PATHS = 500
MAX_LINE_CHARS = 1000
TREE_DEPTH = 3
GREP_SECONDS = 60

_PatternText = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
_MatchedLine = tuple[str, int, str]

_RIPGREP = (
    "--no-config", "--hidden", "--no-ignore-dot", "--no-ignore-global", "--no-messages", "--no-ignore-messages",
    "--null", "--line-number", "--with-filename", "--no-heading", "--color=never", "--crlf", "--max-filesize=10M",
    f"--max-columns={4 * MAX_LINE_CHARS}", "--max-columns-preview",
)  # fmt: skip
_SLOW_GREP = (
    "import sys; sys.path[:] = sys.argv[4:]; from talentry.library.terminal.slow_grep import main; main(*sys.argv[1:4])"
)
_MATCH = re.compile(rb"([^\0]+)\0(\d+):(.*)")
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_SIMPLE_NAME = re.compile(r"[\w.*-]*\w[\w.*-]*")


class _BadPattern(ToolError):
    """A regular expression that the search program cannot parse."""


class SearchTools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def tools(self) -> list[Tool]:
        readable = inside(self._workspace, "path")
        return [own.with_rules(readable) for own in (self.glob, self.grep, self.ls)]

    @tool(read_only=True, max_result_chars=MAX_CHARS)
    def ls(self, path: str = ".", recursive: bool = False, show_hidden: bool = False) -> str:
        """List a folder, less what .gitignore names. With `recursive`, three levels deep."""
        tree = self._tree(path)

        def listed(folder: Parts) -> Iterator[str]:
            for parts, entry in tree.entries(folder):
                if show_hidden or not entry.name.startswith("."):
                    is_folder = entry.is_dir(follow_symlinks=False)
                    yield "  " * len(folder) + entry.name + ("/" if is_folder else " (link)" * entry.is_symlink())
                    if is_folder and recursive and len(parts) < TREE_DEPTH:
                        yield from listed(parts)

        lines = list(itertools.islice(listed(()), MAX_PATHS + 1))
        lines[MAX_PATHS:] = [f"[Only the first {MAX_PATHS} are shown.]"] * (len(lines) > MAX_PATHS)
        return encodable("\n".join(lines)) or "There is nothing to list."

    @tool(read_only=True, max_result_chars=MAX_CHARS)
    def glob(self, pattern: _PatternText, path: str = ".") -> str:
        """Find files by their path from `path`, as in `**/*.py` or `src/*.{js,ts}`. It follows .gitignore."""
        tree = self._tree(path)
        pattern = pattern.removeprefix(f"{tree.start}/")
        if ".." in (names := pattern.split("/")) or names[0] in ("", *(f"@{name}" for name in self._workspace.mounts)):
            raise ToolError("The pattern is matched below `path`. Give the folder there.")
        texts = alternatives(pattern)
        patterns = [Glob(text) for text in texts]
        depth = None if "**" in pattern else max(text.count("/") for text in texts) + 1
        found = sorted(parts for parts, _ in tree.files(depth) if any(each.matches(parts) for each in patterns))
        lines = [self._workspace.name_of(tree.start.joinpath(*parts)) for parts in found[:MAX_PATHS]]
        lines += [f"[Only {MAX_PATHS} of {len(found):,} are shown.]"] * (len(found) > MAX_PATHS)
        return "\n".join(lines) or f"No file matches.{f' For all folders, use **/{pattern}.' * (depth == 1)}"

    @tool(read_only=True, timeout=GREP_SECONDS, max_result_chars=MAX_CHARS + ROOM_FOR_NOTES)
    async def grep(self, pattern: _PatternText, path: str = ".", include: _PatternText | None = None) -> str:
        """Find the lines that match a regular expression, as path:line:text. It follows .gitignore.

        Args:
            pattern: Begin it with (?i) to ignore case.
            path: A folder or a file. A file over 10 MB is searched only if it is named here.
            include: Only files like this, as in `*.py` or `src/**/*.{js,ts}`.
        """
        if include and include.startswith("!"):
            raise ToolError("`include` cannot leave files out. Name those to search.")
        place, notes = self._existing_path(path), []
        try:
            matches, complete = await self._search(pattern, place, include)
        except _BadPattern as error:
            matches, complete = await self._search(_SPECIAL.sub(r"\\\g<0>", pattern), place, include)
            notes.append(f"[It was searched for as plain text, being no regular expression: {error}]")
        lines = [f"{name}:{number}:{text}" for name, number, text in sorted(matches)]
        notes += [] if complete else ["[There are more matches. Narrow the search.]"]
        return "\n".join([*(lines or ["No line matches."]), *notes])

    async def _search(self, pattern: str, place: Path, include: str | None) -> tuple[list[_MatchedLine], bool]:
        tree = self._tree_around(place)
        is_folder = tree.start == place
        wanted = alternatives(include) if include else []
        wanted += [piece.strip() for text in wanted if "," in text for piece in text.split(",")]
        patterns = [at_any_depth(text) for text in wanted]
        prefix = f"{self._workspace.name_of(tree.start)}/".removeprefix("./")

        @functools.cache
        def name_of(printed: bytes) -> str | None:
            # Checked here too, since ripgrep lets a glob override .gitignore.
            parts = tuple(os.fsdecode(printed).removeprefix("./").split("/"))
            if may_be_secret(parts[-1]) and is_secret(tree.start.joinpath(*parts)):
                return None
            fits = not patterns or any(each.matches(parts) for each in patterns)
            return prefix + encodable("/".join(parts)) if not is_folder or (fits and tree.has(parts)) else None

        command = self._command(pattern, tree, "." if is_folder else f"./{place.name}", wanted)
        return await _matches(command, tree.start, name_of)

    def _command(self, pattern: str, tree: Tree, target: str, wanted: list[str]) -> list[str]:
        if not (ripgrep := self._workspace.program("rg")):
            root = str(self._workspace.root_of(tree.start))
            imports = [*self._workspace.import_path(), str(Path(__file__).parents[3])]
            return [sys.executable, "-I", "-S", "-c", _SLOW_GREP, pattern, target, root, *imports]
        names = [text.rpartition("/")[2] for text in wanted]
        globs = [f"--glob={name}" for name in names] if all(map(_SIMPLE_NAME.fullmatch, names)) else []
        outside_git = () if tree.repository else ("--no-require-git", "--no-ignore-parent")
        return [ripgrep, *_RIPGREP, *outside_git, *globs, "--glob=!.git", f"--regexp={pattern}", "--", target]

    def _existing_path(self, given: str) -> Path:
        place = self._workspace.readable(given)
        if not (place.is_dir() or place.is_file()):
            raise ToolError(f"There is no file or folder {given}.")
        return place

    def _tree(self, given: str) -> Tree:
        if not (place := self._existing_path(given)).is_dir():
            raise ToolError(f"{given} is a file, not a folder.")
        return self._tree_around(place)

    def _tree_around(self, place: Path) -> Tree:
        folder = place if place.is_dir() else place.parent
        return Tree(folder, self._workspace.root_of(folder) or folder)


async def _matches(
    command: list[str], folder: Path, name_of: Callable[[bytes], str | None]
) -> tuple[list[_MatchedLine], bool]:
    """Run the search until it ends or fills MAX_CHARS. Return the matches, and whether they are complete."""
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    assert process.stdout
    assert process.stderr
    matches: list[_MatchedLine] = []
    room = MAX_CHARS
    try:
        async for line in process.stdout:
            if (found := _MATCH.match(line)) and (name := name_of(found[1])):
                text = shortened(found[3].decode(errors="replace").removesuffix("\r"), MAX_LINE_CHARS)
                if (room := room - len(name) - len(found[2]) - len(text) - 3) < 0:
                    return matches, False
                matches.append((name, int(found[2]), text))
        stderr = (await process.stderr.read()).decode(errors="replace")
        if await process.wait() and stderr and not stderr.removeprefix("rg: ").startswith("No files were"):
            kind = _BadPattern if "regex parse error" in stderr else ToolError
            raise kind(shortened(" ".join(stderr.split()), 500))
        return matches, True
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
