"""The labels of ReAct, in their spellings, and what follows an Action."""

import re

from talentry.messages import ToolCall
from talentry.providers.arguments import read_call
from talentry.providers.request_tools import RequestTools
from talentry.providers.text.call_syntax import PYTHON_CALL, fenced_value, json_calls, python_arguments, python_calls
from talentry.providers.text.literals import TextCursor, Unreadable

_SPELLINGS = {
    "thought": ("thought", "思考"),
    "input": ("action input", "action_input", "行动输入", "动作输入", "✿args✿"),
    "action": ("action", "行动", "动作", "✿function✿"),
    "observation": ("observation", "观察", "✿result✿"),
    "answer": ("final answer", "final_answer", "最终答案", "✿return✿"),
    "short answer": ("answer",),
}
MEANINGS = {word: meaning for meaning, words in _SPELLINGS.items() for word in words}
LABEL_PATTERN = (
    rf"(?m:^)[ \t]{{0,8}}+(?:#{{1,4}} )?(?:\*\*|__)?(?P<word>(?ai:{'|'.join(MEANINGS)}))"
    r"(?: ?[0-9]{1,3})?(?:\*\*|__)?[ \t]?[:\uff1a](?:\*\*|__)?"
)
LABEL = re.compile(LABEL_PATTERN)
_STRUCTURED = re.compile(r"(?:```\w{0,20}+|`)?\s*+(?:\[\s*+)?\{")
_NAME = re.compile(r"""[`*"'\[]{0,3}+([^\s`*"'()\[\]{}]{1,200}+)[`*"'\]]{0,3}+""")
_KEYWORD = re.compile(r"\w{1,200}+ ?=")
_NOTHING = re.compile(r"(?i)(?:none|null|n/a)(?=[ \t]*+(?:\r?\n|\Z))")
_LINE_ENDS = re.compile(r"[ \t`*]*+(?=\r?\n|\Z|<)")
_REST_OF_LINE = re.compile(r"[^\n]{0,200}+\n")


def meaning(label: re.Match[str]) -> str:
    return MEANINGS[label["word"].lower()]


def next_label(cursor: TextCursor) -> re.Match[str] | None:
    return LABEL.match(cursor.text, cursor.text.rfind("\n", cursor.at, cursor.ahead()) + 1 or cursor.at)


def before_observation(text: str) -> str:
    """Cut the text at an invented Observation, which the model would later take for a real result."""
    invented = next((label for label in LABEL.finditer(text) if meaning(label) == "observation"), None)
    return text[: invented.start()].rstrip() if invented else text


def read_action(cursor: TextCursor, tools: RequestTools, *, in_step: bool) -> list[ToolCall] | None:
    """Parse the calls after `Action:`. Return None if it is only prose, as in "Action: restart the router".

    Unless the reply is known to be a ReAct step, so is a tool's name alone: a report may end in "Action: escalate".
    """
    if _STRUCTURED.match(cursor.text, cursor.ahead()):
        return _ended(cursor, json_calls(cursor))
    if cursor.sees("[") and PYTHON_CALL.match(cursor.text, cursor.ahead() + 1):
        return _ended(cursor, python_calls(cursor))
    if cursor.take(_NOTHING) or not (named := cursor.take(_NAME)):
        return None
    name, tool = named[1], tools.find(named[1])
    if _skip_input_label(cursor):
        return _ended(cursor, [read_call(name, _input(cursor, bool(tool and not tool.parameters.get("properties"))))])
    if tool and cursor.skip("("):
        arguments = python_arguments(cursor)
        if arguments == {} and _skip_input_label(cursor):
            arguments = _input(cursor, True)
        return _ended(cursor, [read_call(name, arguments)])
    if _STRUCTURED.match(cursor.text, cursor.ahead()):
        return _ended(cursor, [read_call(name, fenced_value(cursor))])
    if not in_step and _LINE_ENDS.match(cursor.text, cursor.at):
        return None
    if tool and not tool.parameters.get("properties") and _LINE_ENDS.match(cursor.text, cursor.at):
        return [read_call(name, None)]
    if tool and (cursor.sees("[") or _LINE_ENDS.match(cursor.text, cursor.at)):
        raise Unreadable("it has no Action Input")
    if (line := _REST_OF_LINE.match(cursor.text, cursor.at)) and _skip_input_label(
        TextCursor(cursor.text, line.end() - 1)
    ):
        raise Unreadable("the Action is not just a tool's name")
    return None


def _skip_input_label(cursor: TextCursor) -> bool:
    if (label := next_label(cursor)) and meaning(label) == "input":
        cursor.at = label.end()
        return True
    return False


def _input(cursor: TextCursor, may_be_empty: bool) -> object:
    if may_be_empty and (cursor.at_end() or next_label(cursor) or cursor.take(_NOTHING)):
        return None
    return cursor.keywords(None) if _KEYWORD.match(cursor.text, cursor.ahead()) else fenced_value(cursor)


def _ended(cursor: TextCursor, calls: list[ToolCall]) -> list[ToolCall]:
    if not (ending := _LINE_ENDS.match(cursor.text, cursor.at)) or cursor.sees("{"):
        raise Unreadable("there is more after the JSON")
    cursor.at = ending.end()
    return calls
