"""The protocol in which members read and write shared, typed state until no item is open."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from talentry.errors import DefinitionError, ToolError
from talentry.teams.protocol import Assignment, Finish, Move, Stop, TeamProtocol
from talentry.teams.protocol_tools import TEXT, protocol_tool
from talentry.teams.state import TeamState
from talentry.tools.schema import explained, json_schema
from talentry.tools.tool import Tool
from talentry.trace.events import as_text

_INSTRUCTION = "Add what you can with update_board, and close the items that are done. Leave the rest to the others."


@dataclass
class _Board:
    state: dict[str, Any]
    items: dict[int, str]
    closed: set[int]

    def __str__(self) -> str:
        still_open = [f"{number}. {item}" for number, item in self.items.items() if number not in self.closed]
        return "\n".join([f"The board: {as_text(self.state)}", "Open items:", *(still_open or ["none"])])


class Blackboard(TeamProtocol):
    """A protocol in which members take turns at a board. The answer is its state or, with no type, the last output.

    Args:
        state: A pydantic model or a dataclass whose fields all have defaults.
        items: What is open at the start. By default, the request as a whole.
    """

    def __init__(self, state: Any = None, *, items: Sequence[str] = ("Meet the request.",)) -> None:
        self._is_typed, self._items = state is not None, [items] if isinstance(items, str) else list(items)
        self._adapter: TypeAdapter[Any] = TypeAdapter(state or dict[str, Any])
        self._schema = json_schema(self._adapter)
        if self._schema.get("required") or not self._items:
            raise DefinitionError("A blackboard needs an open item, and a default for each field of its state.")

    def next(self, team: TeamState) -> Move:
        board, reports, order = self._board(team.calls("update_board")), team.reports, list(team.members)
        if reports and not reports[-1].ok:
            return Stop.after(reports[-1])
        if board.closed == board.items.keys():
            return Finish(board.state if self._is_typed else reports[-1].output)
        before_the_round = [update for report in reports[: -len(order)] for update in report.calls("update_board")]
        if len(reports) >= len(order) and self._board(before_the_round) == board:
            open_items = len(board.items) - len(board.closed)
            return Stop(f"no member has changed the board for a whole round; open items: {open_items}")
        return Assignment(order[len(reports) % len(order)], team.brief(then=f"{board}\n\n{_INSTRUCTION}"))

    def tools_for(self, assignment: Assignment, team: TeamState) -> Tool:
        def update_board(**update: Any) -> str:
            return str(self._board([*team.calls("update_board"), update]))

        state = {key: value for key, value in self._schema.items() if key != "$defs"}
        parameters = {
            "state": {"additionalProperties": False, **state, "description": "Fields to set. The others stay."},
            "open": {"type": "array", "items": TEXT, "description": "New items of work."},
            "close": {"type": "array", "items": {"type": "integer"}, "description": "The numbers of finished items."},
        }
        about = "Change the team's board, and read it back."
        return protocol_tool(update_board, about, parameters, definitions=self._schema.get("$defs"))

    def _board(self, updates: Iterable[dict[str, Any]]) -> _Board:
        state: dict[str, Any] = {}
        items, closed = list(self._items), set()
        for update in updates:
            state |= update.get("state", {})
            items += update.get("open", ())
            closed.update(update.get("close", ()))
        numbered = dict(enumerate(items, 1))
        if unknown := closed - numbered.keys():
            raise ToolError(f"There is no item {min(unknown)}.")
        try:
            typed = self._adapter.validate_json(json.dumps(state))
        except ValidationError as error:
            raise ToolError(f"The board was not changed: {explained(error)}") from None
        return _Board(self._adapter.dump_python(typed, mode="json", by_alias=True), numbered, closed)
