"""The two ways to spell a call that many formats share: a JSON object, and a Python call."""

import re
from typing import Any

from talentry.messages import ToolCall
from talentry.providers.arguments import MAX_CALL_CHARS, read_call
from talentry.providers.request_tools import RequestTools
from talentry.providers.text.literals import TextCursor, Unreadable

MAX_CALLS = 256
FINAL_ANSWER = "Final Answer"
NAME_KEYS = ("name", "tool", "tool_name", "action", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "action_input", "input", "tool_input")
PYTHON_CALL = re.compile(r"([^\W\d][\w.-]{0,199}+)\(")
_QUOTE = "[\"'\u201c\u201d]"
NAME_MEMBER = re.compile(rf"{_QUOTE}(?:{'|'.join(NAME_KEYS)}){_QUOTE}\s*+[:\uff1a]\s*+{_QUOTE}(.{{1,200}}?){_QUOTE}")
ARGUMENTS_MEMBER = re.compile(rf"{_QUOTE}(?:{'|'.join(ARGUMENT_KEYS)}){_QUOTE}\s*+[:\uff1a]")
_DECORATION = {"type", "id", "index", "tool_call_id", "thought"}
_FENCE = re.compile(r"(`{3})[a-z_]{0,20}+|(`)")
_NEXT = re.compile(r"[,;]")


def check_size(text: str, start: int) -> None:
    if len(text) - start > MAX_CALL_CHARS:
        raise Unreadable(f"it is longer than {MAX_CALL_CHARS} characters")


def fenced_value(cursor: TextCursor) -> Any:
    fence = cursor.take(_FENCE)
    value = cursor.value()
    if fence:
        cursor.skip(fence[1] or fence[2])
    return value


def json_calls(cursor: TextCursor) -> list[ToolCall]:
    """Parse calls in JSON: one object, a list of them, or several in a row."""
    calls = calls_in(fenced_value(cursor))
    while len(calls) <= MAX_CALLS:
        cursor.take(_NEXT)
        if not cursor.sees("{"):
            break
        calls += calls_in(cursor.value())
    return calls


def calls_in(value: Any) -> list[ToolCall]:
    match value:
        case {"tool_calls": [_, *_] as listed, **rest} if not rest:
            return [_call(item) for item in listed]
        case [_, *_]:
            return [_call(item) for item in value]
    return [_call(value)]


def python_calls(cursor: TextCursor) -> list[ToolCall]:
    """Parse `[f(a=1), g(b="x")]`, with or without the brackets."""
    listed, calls = cursor.skip("["), []
    while True:
        printed = cursor.skip("print(")  # Gemma's habit
        calls.append(read_call(cursor.expect(PYTHON_CALL, "a call")[1], python_arguments(cursor)))
        if printed and not cursor.skip(")"):
            raise cursor.missing(")")
        cursor.take(_NEXT)
        if len(calls) > MAX_CALLS or (
            cursor.skip("]") if listed else not PYTHON_CALL.match(cursor.text, cursor.ahead())
        ):
            return calls


def python_arguments(cursor: TextCursor) -> Any:
    """Parse what follows a call's opening bracket: keywords, or one object."""
    if not cursor.sees("{"):
        return cursor.keywords(")")
    arguments = cursor.value()
    if not cursor.skip(")"):
        raise cursor.missing(")")
    return arguments


def final_answer(call: ToolCall, tools: RequestTools) -> str | None:
    """Return the answer if the call is a `Final Answer` action, which LangChain's prompts taught models to write."""
    answer = call.arguments.get("answer")
    return answer if call.name == FINAL_ANSWER and isinstance(answer, str) and not tools.find(call.name) else None


def _call(value: Any) -> ToolCall:
    if isinstance(value, dict) and isinstance(value.get("function"), dict) and len(value.keys() - _DECORATION) == 1:
        value = value["function"]
    keys = value.keys() - _DECORATION if isinstance(value, dict) else set()
    names, arguments = [key for key in NAME_KEYS if key in keys], [key for key in ARGUMENT_KEYS if key in keys]
    if len(names) != 1 or len(arguments) > 1 or len(keys) > 1 + len(arguments) or not isinstance(value[names[0]], str):
        raise Unreadable('it needs exactly the keys "name" and "arguments"')
    name, given = value[names[0]], value[arguments[0]] if arguments else None
    return read_call(name, {"answer": given} if name == FINAL_ANSWER and isinstance(given, str) else given)
