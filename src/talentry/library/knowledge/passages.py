"""Splits a document into passages, each with its location and headings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from talentry._support import shortened
from talentry.library.charsets import decode
from talentry.library.html_text import declared_charset, from_html
from talentry.library.knowledge.office_text import FORMATS, office_text
from talentry.library.pdf_text import pages_of

SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".html", ".htm", ".pdf", *FORMATS)
MAX_FILE_BYTES = 100 * 2**20
_USUAL_CHARS, _MAX_CHARS = 700, 1_400
_PIECE = re.compile(rf".{{1,{_USUAL_CHARS}}}(?:\s|$)|.{{{_USUAL_CHARS}}}")
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), ".docx"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), ".xlsx"),
    **dict.fromkeys((".ppt", ".odp"), ".pptx"),
}
_TABLE_RULE = re.compile(r" *\|[ :|]*-[ :|-]*")
_EMPTY_CELL = re.compile(r"\| *\|")
_TOP_ROWS = 4
_HEADING = re.compile(r"(#{1,6}) +(\S.*)")


class Passage(NamedTuple):
    place: str
    """The line or page. It is empty for HTML and Office files, whose lines mean nothing to a reader."""
    headings: str
    text: str
    columns: str = ""
    """The top rows of the table in the middle of which the passage begins."""


def passages_of(file: Path) -> list[Passage]:
    """Split a file into passages. Raise ValueError or OSError, with the cause, if it cannot be read."""
    if (suffix := file.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"save it as {_SAVE_AS[suffix]}" if suffix in _SAVE_AS else "this type of file is not read")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MB")
    data = file.read_bytes()
    if suffix == ".pdf":
        pages = enumerate(pages_of(data), 1)
        return [part._replace(place=f"page {number}") for number, page in pages for part in _split(page, False)]
    if suffix in FORMATS:
        return [part._replace(place="") for part in _split(office_text(data, suffix), True)]
    if suffix in (".html", ".htm"):
        return [part._replace(place="") for part in _split(from_html(_text(data, declared_charset(data))), True)]
    return list(_split(_text(data, "utf-8"), suffix not in (".txt", ".rst")))


def _text(data: bytes, charset: str) -> str:
    try:
        text = decode(data, charset)
    except (ValueError, LookupError) as error:
        raise ValueError(f"save it as UTF-8 ({error})") from error
    if "\0" in text.rstrip("\0"):
        raise ValueError("save it as UTF-8 (it has null bytes, like UTF-16)")
    return text


def _split(text: str, is_markdown: bool) -> Iterator[Passage]:
    """Split text before each heading, at a blank line once a passage is long enough, and anywhere once too long."""
    trail: dict[int, str] = {}
    lines: list[str] = []
    start = size = 0
    in_code = False
    table, columns = _TableTop(), ""

    def passage() -> Passage:
        return Passage(f"line {start}", " > ".join(trail.values()), "\n".join(lines).rstrip(), columns)

    for number, line in _short_lines(text):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        heading = _HEADING.match(line) if is_markdown and not in_code else None
        if lines and (heading or size + len(line) > _MAX_CHARS or (size > _USUAL_CHARS and not line.strip())):
            yield passage()
            lines, size = [], 0
        if heading:
            depth = len(heading[1])
            trail = {level: words for level, words in trail.items() if level < depth} | {depth: heading[2].strip()}
        if lines or line.strip():
            columns = columns if lines else "" if heading else table.text()
            start, size = start if lines else number, size + len(line) + 1
            lines.append(line)
        table.add(line)
    if lines:
        yield passage()


class _TableTop:
    """Follows Markdown lines, and keeps the open table's rows down to the first full one, as a title may come first."""

    def __init__(self) -> None:
        self._rows: list[str] = []
        self._previous = ""

    def add(self, line: str) -> None:
        if not line.strip() or line.startswith("#"):
            self._rows = []
        elif not self._rows:
            self._rows = [self._previous] if _TABLE_RULE.fullmatch(line) else []
        elif len(self._rows) < _TOP_ROWS and _EMPTY_CELL.search(self._rows[-1]) and line.strip("| "):
            self._rows.append(line)
        self._previous = line

    def text(self) -> str:
        return shortened("\n".join(row for row in self._rows if row.strip("| ")), _USUAL_CHARS)


def _short_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        for piece in _PIECE.findall(line) if len(line) > _MAX_CHARS else [line]:
            yield number, piece
