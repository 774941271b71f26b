"""A long text, a part at a time."""

from typing import Annotated, TypeAlias

from pydantic import Field

from talentry.errors import ToolError

Offset: TypeAlias = Annotated[int, Field(ge=0, description="The character at which to go on reading a long text.")]

PART_CHARS = 16_000
"""The size of a page, which is below an agent's default limit for a result."""


def part_of(text: str, offset: int) -> str:
    if offset and offset >= len(text):
        raise ToolError(f"There are only {len(text)} characters.")
    end = offset + PART_CHARS
    more = f"\n\n[{len(text) - end} more characters. Go on with offset={end}.]" if end < len(text) else ""
    return (text[offset:end] or "It has no text.") + more
