"""Calls with no markup at all. They count only as the whole reply, and only if they name a tool on offer."""

import re

from talentry.messages import ToolCall
from talentry.providers.arguments import read_call
from talentry.providers.request_tools import RequestTools
from talentry.providers.text import marks
from talentry.providers.text.call_syntax import (
    ARGUMENTS_MEMBER,
    FINAL_ANSWER,
    MAX_CALLS,
    NAME_MEMBER,
    PYTHON_CALL,
    calls_in,
    check_size,
    json_calls,
    python_calls,
)
from talentry.providers.text.literals import TextCursor, Unreadable

_PYTHON = re.compile(rf"(?:\[\s*+)?(?:print\()?{PYTHON_CALL.pattern}")
_OBJECT = re.compile(r"(?:\[\s*+)?\{")
# GLM-4, and what is left of Mistral's and Gemma's calls when a server strips their tokens.
_NAMED = re.compile(r"(?:call:)?([\w.-]{1,200}+)(?:\r?\n|\[ARGS\])?(?=\{)")
_SAME_LINE = re.compile(r"[ \t]*+[^\s<]")


def is_call(text: str, tools: RequestTools) -> bool:
    """Return whether fenced text is a JSON call, even a broken one. Fenced Python is likely code for the user."""
    try:
        return text.startswith(("{", "[")) and bool(read(TextCursor(text), tools))
    except ValueError:
        return True


def read(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    """Parse the reply as calls. Return none if it is something else, such as data; raise ValueError if broken."""
    text, start = cursor.text, cursor.at
    if python := _PYTHON.match(text, start):
        if not tools.find(python[1]):
            return []
        check_size(text, start)
        try:
            calls = python_calls(cursor)
        except ValueError:
            if text.startswith("[", start) or "=" in text[python.end() : python.end() + 50]:
                raise
            return []  # a signature, as in: search(query) finds articles
    elif (named := _NAMED.match(text, start)) and tools.find(named[1]):
        check_size(text, start)
        calls = _named(cursor)
    elif not (_OBJECT.match(text, start) and (calls := _json(cursor, tools))):
        return []
    if cursor.at_end() or (
        (mark := marks.MARK.match(text, cursor.ahead())) and mark.lastgroup not in ("quoted", "block")
    ):
        return calls
    if _SAME_LINE.match(text, cursor.at):
        return []
    raise Unreadable("a call has to be the whole reply")


def _named(cursor: TextCursor) -> list[ToolCall]:
    calls: list[ToolCall] = []
    while len(calls) <= MAX_CALLS and (named := cursor.take(_NAMED)):
        calls.append(read_call(named[1], cursor.value()))
    return calls


def _json(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    text, start = cursor.text, cursor.at
    named = next((m for m in NAME_MEMBER.finditer(text, start) if tools.find(m[1]) or m[1] == FINAL_ANSWER), None)
    if named is None:
        return []
    check_size(text, start)
    first = TextCursor(text, start)
    try:
        value = first.value()
    except ValueError:
        if ARGUMENTS_MEMBER.search(text, start) or len(text) - named.end() < len(', "parameters": '):
            raise
        return []
    try:
        is_meant = any(tools.find(call.name) or call.name == FINAL_ANSWER for call in calls_in(value))
    except Unreadable:
        return []  # JSON of another shape
    return json_calls(cursor) if is_meant and ARGUMENTS_MEMBER.search(text, start, first.at) else []
