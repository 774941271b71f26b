"""The markup in which each family of models writes a call: what opens it, and how the rest is read."""

import re
from collections.abc import Callable
from typing import TypeAlias

from talentry.messages import ToolCall
from talentry.providers.arguments import read_call
from talentry.providers.request_tools import RequestTools
from talentry.providers.text import elements
from talentry.providers.text.call_syntax import PYTHON_CALL, fenced_value, json_calls, python_calls
from talentry.providers.text.elements import DSML
from talentry.providers.text.literals import TextCursor

Read: TypeAlias = Callable[[TextCursor, RequestTools], list[ToolCall]]

BAR = r"[|\uff5c]"
_GAP = r"\\?[_\u2581 ]"
_NAME = re.compile(r"[^\s<>\[\]{}()]{1,200}+")
_PYTHON = re.compile(rf"\[?\s*+{PYTHON_CALL.pattern}")
_SEPARATOR = re.compile(rf"<{BAR}tool{_GAP}sep{BAR}>|<\|tool_call_argument_begin\|>")
_OTHER_TAGS = "(?:tools|function(?:_?call)?)"
_OTHER_CLOSER = re.compile(rf"</{_OTHER_TAGS}>")
_MISTRAL_ID = re.compile(r"\[CALL_ID\]\w{0,64}")


def _json_or_python(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    return python_calls(cursor) if _PYTHON.match(cursor.text, cursor.ahead()) else json_calls(cursor)


def _tool_call_tag(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    """Parse what follows <tool_call>, which Hermes, Qwen's XML and GLM all use."""
    if cursor.sees("<function", "<invoke", "<tool_call>"):
        return []  # that tag opens the call
    if cursor.sees("{", "[", "`") or _PYTHON.match(cursor.text, cursor.ahead()):
        return _json_or_python(cursor, tools)
    name = _name(cursor)
    return [read_call(name, cursor.value()) if cursor.sees("{") else elements.glm(name, cursor, tools)]


def _other_tag(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    """Parse Qwen2.5-Coder's variants of <tool_call>. They are common words, so they count only before a call's JSON."""
    calls = json_calls(cursor)
    cursor.take(_OTHER_CLOSER)
    return calls


def _mistral(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    if cursor.sees("[", "{"):
        return json_calls(cursor)
    name = _name(cursor)
    cursor.take(_MISTRAL_ID)
    cursor.skip("[ARGS]")
    return [read_call(name, cursor.value())]


def _separated(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    """Parse a call with a separator token. DeepSeek V3 puts the name after it; V3.1 and Kimi K2 put it before."""
    name = _name(cursor)
    cursor.expect(_SEPARATOR, "a separator")
    if name == "function" and not cursor.sees("{", "`"):
        name = _name(cursor)
    return [read_call(name, fenced_value(cursor))]


def _gemma(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    if not (cursor.skip("call:") or cursor.skip("call ")) or _PYTHON.match(cursor.text, cursor.ahead()):
        return _json_or_python(cursor, tools)
    return [read_call(_name(cursor), cursor.value())]


def _tool_code(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    calls = _json_or_python(cursor, tools)
    cursor.skip("```")
    return calls


def _name(cursor: TextCursor) -> str:
    return cursor.expect(_NAME, "a tool's name")[0]


FORMATS: dict[str, Read] = {
    r"<(?:seed:)?tool_call>|<tool_calls>(?=\s*+[\[{])|<TOOLCALL>": _tool_call_tag,
    rf'<{_OTHER_TAGS}>(?=\s*+\{{\s*+"name": ?"[^"]{{1,200}}+",\s*+"arguments")': _other_tag,
    r"<function(?:=| name=)": elements.function,
    rf"<(?:{DSML})?invoke name=": elements.invoke,
    r"<\|open\|>call tool=": elements.kimi_k3,
    r"<\|python_tag\|>|<\|python_start\|>|<\|tool_call_start\|>|<\|tool_call\|>": _json_or_python,
    r"\[TOOL_CALLS\]": _mistral,
    rf"<{BAR}tool{_GAP}call{_GAP}begin{BAR}>": _separated,
    r"<\|tool_call>|<start_function_call>": _gemma,
    r"```tool_(?:code|call)\b": _tool_code,
}

SECTION_OPENER = (
    rf"<{BAR}tool{_GAP}(?:calls(?:{_GAP}begin)?|calls?_section_begin){BAR}>|<(?:function_|tool_)calls>"
    rf"|<{DSML}\w{{0,20}}>|<minimax:tool_call>|<\|open\|>tools<\|sep\|>"
)
"""The pattern of tags that announce calls, without being one."""
REMNANT = (
    r"</(?:seed:|minimax:)?tool_calls?>|</TOOLCALL>|</function(?:_calls)?>|<parameter=|<arg_key>|\[ARGS\](?=\s*+\{)"
    rf"|</{DSML}\w{{0,20}}>|<{BAR}tool{_GAP}calls?{_GAP}(?:section_)?end{BAR}>|<tool_call\|>"
    r"|<end_function_call>|<\|python_end\|>|<\|close\|>tools<\|sep\|>"
)
"""The pattern of tags that belong in or after a call. One on its own is the remnant of a broken call."""
TURN_OPENER = (
    rf"<\|(?:start_header_id|header_start|im_start|im_user|im_system|user)\|>|<{BAR}User{BAR}>"
    r"|<start_of_turn>|<\|turn>"
)
RESULT_OPENER = (
    rf"<\|?tool_response>|<tool_result>|\[TOOL_RESULTS\]|<start_function_response>|<\|observation\|>"
    rf"|<{BAR}tool{_GAP}outputs?{_GAP}begin{BAR}>|```tool_output|{TURN_OPENER}"
)
END_TOKEN = (
    rf"<\|(?:eot_id|eom_id|eot|eom|im_end|end_of_msg|endoftext)\|>|<{BAR}end{_GAP}of{_GAP}sentence{BAR}>|<turn\|>"
    r"|<end_of_turn>|<\|(?:open|close)\|>(?:response|message)<\|sep\|>|<\|(?:begin|end)_of_box\|>|<\|user\|>(?=\s*+\Z)"
)
