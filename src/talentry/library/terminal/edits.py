"""Applies a list of replacements to a text: all of them, or none."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from talentry._support import shortened
from talentry.errors import ToolError
from talentry.library.terminal.disk import MAX_FILE_BYTES
from talentry.library.terminal.text import LINE_END, lines_of, with_line_ends_of


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    old_str: Annotated[str, Field(min_length=1, description="The text to replace, without line numbers.")]
    new_str: str
    start_line: Annotated[
        int | None,
        Field(
            ge=1,
            validation_alias=AliasChoices("start_line", "old_StrStartLine"),
            description="The line on which old_str begins. Needed if it occurs more than once.",
        ),
    ] = None
    replace_all: bool = False


def apply_edits(content: str, edits: Sequence[Edit]) -> str:
    """Apply the edits, those with a `start_line` first and bottom up, so that line numbers refer to the original."""
    for number, edit in sorted(enumerate(edits, 1), key=lambda item: -(item[1].start_line or 0)):
        try:
            content = _apply(content, edit)
        except ToolError as error:
            raise ToolError(f"Edit {number}: {error} The file is unchanged.") from None
    return content


def _apply(content: str, edit: Edit) -> str:
    if edit.old_str == edit.new_str:
        raise ToolError("old_str and new_str are the same.")
    old = re.compile(LINE_END.pattern.join(map(re.escape, LINE_END.split(edit.old_str))))
    new = with_line_ends_of(content, edit.new_str)
    spans = [match.span() for match in old.finditer(content)]
    if len(spans) == 1:  # a second may begin inside it, as in a run of equal lines
        inner = old.search(content, spans[0][0] + 1 + content.startswith("\r\n", spans[0][0]))
        spans += [inner.span()] if inner else []
    if edit.start_line and not edit.replace_all:
        start, end = _span_of_lines(content, edit.start_line, 1)
        there = [span for span in spans if start <= span[0] < end]
        if not there and (loose := _apply_loosely(content, edit, edit.start_line)) is not None:
            return loose
        spans = there or spans
    if not spans:
        raise ToolError(f"old_str is not in the file.{_first_difference(content, edit)}")
    if len(spans) > 1 and not edit.replace_all:
        lines = ", ".join(str(content.count("\n", 0, start) + 1) for start, _ in spans[:10])
        raise ToolError(
            f"old_str occurs {len(spans)} times (lines {lines}). Give more text, start_line or replace_all."
        )
    if len(spans) * len(new) > MAX_FILE_BYTES:
        raise ToolError(f"the file would grow beyond {MAX_FILE_BYTES // 2**20} MB.")
    return (
        old.sub(lambda _: new, content) if edit.replace_all else content[: spans[0][0]] + new + content[spans[0][1] :]
    )


def _apply_loosely(content: str, edit: Edit, line: int) -> str | None:
    """Replace whole lines that match apart from whitespace, in the file's indentation. Return None if they differ."""
    wanted = lines_of(edit.old_str)
    start, end = _span_of_lines(content, line, len(wanted))
    found = lines_of(content[start:end])
    if not edit.old_str.strip() or [text.split() for text in found] != [text.split() for text in wanted]:
        return None
    indents = {_indent(given): _indent(real) for given, real in zip(wanted, found, strict=True) if given.strip()}

    def indented(text: str) -> str:
        given = max((indent for indent in indents if text.startswith(indent)), key=len, default=None)
        return text if given is None or not text.strip() else indents[given] + text[len(given) :]

    new = "\n".join(map(indented, LINE_END.split(edit.new_str)))
    if not edit.old_str.endswith("\n") and content[start:end].endswith("\n"):
        end -= 2 if content[start:end].endswith("\r\n") else 1
    return content[:start] + with_line_ends_of(content, new) + content[end:]


def _span_of_lines(content: str, first: int, count: int) -> tuple[int, int]:
    def skip(position: int, lines: int) -> int:
        for _ in range(min(lines, len(content))):
            position = content.find("\n", position) + 1 or len(content)
        return position

    start = skip(0, first - 1)
    return start, skip(start, count)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _first_difference(content: str, edit: Edit) -> str:
    lines, wanted = lines_of(content), lines_of(edit.old_str)
    alike = (number for number, line in enumerate(lines, 1) if line.split() == wanted[0].split())
    if first := edit.start_line or next(alike, None):
        for number, (line, given) in enumerate(zip(lines[first - 1 :], wanted, strict=False), first):
            if line != given:
                return f" Line {number} is {shortened(line, 200)!r}, not {shortened(given, 200)!r}."
    return ""
