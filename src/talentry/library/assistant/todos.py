"""The TodoList Talent."""

import math
import os
from typing import Any

from talentry._support import shortened
from talentry.errors import DefinitionError, ToolError
from talentry.library.assistant.ical_file import CalendarFile, check_changeable, revise
from talentry.library.assistant.times import Notes, Title, When, check_times, moment, parsed, today_in, written
from talentry.library.clock import zone_named
from talentry.rules import grounded
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Talent
from talentry.tools.context import Context
from talentry.tools.tool import tool

_LISTED = 100


class TodoList(Talent):
    """Keep the user's own list of things to do."""

    def __init__(self, path: str | os.PathLike[str], *, timezone: str) -> None:
        """Open the iCalendar file at `path`, which may be the calendar's too."""
        self._file = CalendarFile(path)
        self._zone = zone_named(timezone, DefinitionError)

    def get_instruction(self, prompt: Prompt) -> str:
        return today_in(self._zone)

    @tool(read_only=True)
    def list_todos(self, done: bool = False, containing: str = "") -> dict[str, Any]:
        """List the open to-dos, or the finished ones, the most urgent first."""
        found = [todo for todo in self._file.read().calendar.walk("VTODO") if _is_done(todo) == done]
        found = [todo for todo in found if containing.casefold() in str(todo.get("SUMMARY", "")).casefold()]
        found.sort(key=self._urgency)
        return {"matching": len(found), "todos": [self._shown(todo) for todo in found[:_LISTED]]}

    @tool(idempotent=True)
    def add_todo(self, title: Title, ctx: Context[Any], due: When | None = None, notes: Notes = "") -> dict[str, Any]:
        """Add a to-do."""
        id, end = ctx.idempotency_key, parsed(due, self._zone) if due else None
        todo = self._file.ical.Todo.new(uid=id, stamp=ctx.now, summary=title, description=notes or None, end=end)
        with self._file.edited() as calendar:
            if not _with_id(calendar, id):
                calendar.add_component(todo)
        return self._shown(todo)

    @tool(idempotent=True, rules=[grounded("id", allow_untrusted=True, why="Take the id from list_todos.")])
    def update_todo(
        self, id: str, ctx: Context[Any], done: bool | None = None, due: When | None = None
    ) -> dict[str, Any]:
        """Tick a to-do off, open it again, or change when it is due."""
        changes: dict[str, Any] = {"DURATION": None, "DUE": parsed(due, self._zone)} if due else {}
        if done is not None:
            changes |= {"STATUS": "COMPLETED" if done else "NEEDS-ACTION", "COMPLETED": ctx.now if done else None}
        with self._file.edited() as calendar:
            if not (found := _with_id(calendar, id)):
                raise ToolError(f"There is no to-do {id}.")
            if len(found) > 1 or "RRULE" in found[0]:
                raise ToolError(
                    "This to-do repeats, and a change would hold for every repetition. It is left as it is."
                )
            check_changeable(found)
            revise(found[0], ctx.now, **changes)
        return self._shown(found[0])

    def _urgency(self, todo: Any) -> float:
        try:
            check_times(todo, self._zone)
            return moment(todo["DUE"].dt, self._zone).timestamp()
        except (KeyError, ValueError):
            return math.inf

    def _shown(self, todo: Any) -> dict[str, Any]:
        try:
            check_times(todo, self._zone)
            due = written(todo["DUE"].dt, self._zone) if "DUE" in todo else ""
        except ValueError as error:
            due = f"unknown: {error}"
        notes = shortened(str(todo.get("DESCRIPTION", "")), 500)
        fields = {"id": str(todo.get("UID", "")), "title": str(todo.get("SUMMARY", "")), "due": due, "notes": notes}
        fields["damaged"] = "; ".join(fault for name, fault in todo.errors if name is None)
        return {name: value for name, value in {**fields, "done": _is_done(todo)}.items() if value}


def _with_id(calendar: Any, id: str) -> list[Any]:
    return [todo for todo in calendar.walk("VTODO") if todo.get("UID") == id]


def _is_done(todo: Any) -> bool:
    return "COMPLETED" in todo or str(todo.get("STATUS", "")).upper() in ("COMPLETED", "CANCELLED")
