"""The Todo Talent. The list is the latest `todowrite` in the trace, so it needs no file and survives a restart."""

import re
from typing import Annotated, Any

from pydantic import Field

from talentry.errors import ToolError
from talentry.talents.talent import Talent
from talentry.tools.context import Context
from talentry.tools.tool import tool

MAX_CHARS = 16_000

_ITEM = re.compile(r"(?:(?:[-*+]|\d+[.)])\s+)?\[([ /xX]?)\]\s+(\S.*)")


class Todo(Talent):
    """Keep a checklist for work of three steps or more."""

    instruction = "Write the list before you begin, and update it as you start and finish each item."

    @tool(idempotent=True, hearsay=True, untrusted=False)
    def todowrite(self, todos: Annotated[str, Field(max_length=MAX_CHARS)]) -> str:
        """Replace the checklist.

        Args:
            todos: All of it, an item on each line: `- [ ] open`, `- [/] under way` or `- [x] done`.
        """
        if not (text := todos.strip()):
            return "The list is empty."
        items = [item for line in text.splitlines() if (item := _ITEM.fullmatch(line.strip()))]
        if not items:
            raise ToolError("That has no item. Begin each with `- [ ]`, `- [/]` or `- [x]`.")
        left = sorted((item for item in items if item[1].lower() != "x"), key=lambda item: item[1] != "/")
        outlook = f"Go on with: {left[0][2]}" if left else "Nothing is left."
        return f"{text}\n\n{len(items) - len(left)} of {len(items)} done. {outlook}"

    @tool(read_only=True, hearsay=True, untrusted=False)
    def todoread(self, ctx: Context[Any]) -> str:
        """Get the checklist."""
        return next((str(call.result) for call in ctx.own_calls("todowrite")), "The list is empty.")
