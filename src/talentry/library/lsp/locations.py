"""Locations in files. A model counts characters from 1; a server counts UTF-16 units from 0."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from talentry._support import shortened
from talentry.errors import ToolError
from talentry.library.secret_files import is_secret

MAX_SOURCE_BYTES = 10 * 2**20
_LINE_END = re.compile(r"\r\n|\r|\n")


def read_source(path: Path) -> str:
    try:
        if path.resolve() != path or not path.is_file():
            raise ToolError(f"There is no file {path.name}.")
        if is_secret(path):
            raise ToolError(f"{path.name} may hold keys or passwords, so it is closed to you.")
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise ToolError(f"{path.name} is larger than {MAX_SOURCE_BYTES // 2**20} MB.")
        return path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ToolError(f"{path.name} cannot be read as UTF-8 text: {error}") from error


def path_of(uri: str) -> Path:
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(uri).path)) if uri.startswith("file:") else Path(uri)


def position(path: Path, line: int, character: int) -> dict[str, int]:
    lines = _LINE_END.split(read_source(path))
    if line > len(lines):
        raise ToolError(f"{path.name} ends at line {len(lines)}.")
    if character > len(text := lines[line - 1]) + 1:
        raise ToolError(f"Line {line} has only {len(text)} characters: {shortened(text, 200)}")
    return {"line": line - 1, "character": len(text[: character - 1].encode("utf-16-le")) // 2}


class Locations:
    """A formatter of the locations in one answer. It reads no file outside the workspace."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines: dict[Path, list[str]] = {}

    def describe(self, uri: str, span: Any, label: str | None = None) -> str:
        """Return `path:line:character`, followed by the label or else the line's text."""
        path, start = path_of(uri), span["start"] if span else {"line": 0, "character": 0}
        lines = self._lines_of(path)
        text = lines[start["line"]] if start["line"] < len(lines) else ""
        before = text.encode("utf-16-le")[: start["character"] * 2].decode("utf-16-le", errors="ignore")
        character = len(before) if text else start["character"]
        shown = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        return f"{shown.as_posix()}:{start['line'] + 1}:{character + 1} {label or shortened(text.strip(), 200)}".strip()

    def _lines_of(self, path: Path) -> list[str]:
        if path not in self._lines:
            try:
                self._lines[path] = _LINE_END.split(read_source(path)) if path.is_relative_to(self._root) else []
            except ToolError:
                self._lines[path] = []
        return self._lines[path]
