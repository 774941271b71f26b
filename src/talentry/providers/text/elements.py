"""Calls whose arguments are elements of markup: Qwen's XML, GLM, DeepSeek's DSML and Kimi K3."""

import re
from typing import Any

from talentry.messages import ToolCall
from talentry.providers.arguments import read_call
from talentry.providers.repairs import from_markup
from talentry.providers.request_tools import RequestTools
from talentry.providers.text.literals import TextCursor, Unreadable, read_value

DSML = r"[|\uff5c\u2016]{1,2}DSML[|\uff5c\u2016]{1,2} ?"
_DSML = rf"(?:{DSML})?"
_NAME = r"""["']?(?P<key>[^"'<>\n]{1,200}+)["']?"""
_TAG_NAME = re.compile(rf"{_NAME}\s*+(?P<empty>/)?>")
# Llama often leaves out the > after the name, or writes something else for it.
_NAME_BEFORE_JSON = re.compile(r"(?P<key>[\w.-]{1,200}+)>?[=,(]?(?=\s*+\{)")
_AFTER_JSON = re.compile(r"\)?>?\s*+</?function>")
_PARAMETER = re.compile(rf'<{_DSML}parameter(?:=| name=){_NAME}(?: string="(?P<type>true|false)")?\s*+>')
# A value may itself hold the closing tag, so only one that is followed by more of the call ends it.
_PARAMETER_END = re.compile(
    rf"</{_DSML}parameter>(?=\s*+(?:<{_DSML}parameter|</{_DSML}(?:function|invoke|tool_call)|\Z))"
)
_FUNCTION_END = re.compile(rf"</{_DSML}(?:function|invoke)>|(?=</tool_call>)")
_GLM_KEY = re.compile(r"<arg_key>(?P<key>[^<>]{1,200}+)</arg_key>\s*+<arg_value>")
_GLM_VALUE_END = re.compile(r"</arg_value>(?=\s*+(?:<arg_key>|</tool_call>|\Z))")
_GLM_END = re.compile(r"</tool_call>")
_KIMI_NAME = re.compile(rf"{_NAME}[^<]{{0,100}}+<\|sep\|>")
_KIMI_ARGUMENT = re.compile(rf'<\|open\|>argument key={_NAME}(?: type="(?P<type>\w+)")?<\|sep\|>')
_KIMI_ARGUMENT_END = re.compile(r"<\|close\|>argument<\|sep\|>")
_KIMI_JSON = re.compile(r"<\|open\|>json[^<]{0,100}+<\|sep\|>")
_KIMI_END = re.compile(r"(?:<\|close\|>json<\|sep\|>\s*+)?<\|close\|>call<\|sep\|>")


def function(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    """Parse a `<function>` element: Qwen's parameters, each on lines of its own, or Llama 3.1's JSON."""
    name = (cursor.take(_NAME_BEFORE_JSON) or cursor.expect(_TAG_NAME, "a tool's name"))["key"]
    if cursor.sees("{"):
        call = read_call(name, cursor.value())
        cursor.take(_AFTER_JSON)
        return [call]
    return [_call(name, cursor, tools, _PARAMETER, _PARAMETER_END, _FUNCTION_END, padded=True)]


def invoke(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    tag = cursor.expect(_TAG_NAME, "a tool's name")
    if tag["empty"]:
        return [read_call(tag["key"], None)]
    return [_call(tag["key"], cursor, tools, _PARAMETER, _PARAMETER_END, _FUNCTION_END)]


def glm(name: str, cursor: TextCursor, tools: RequestTools) -> ToolCall:
    return _call(name, cursor, tools, _GLM_KEY, _GLM_VALUE_END, _GLM_END)


def kimi_k3(cursor: TextCursor, tools: RequestTools) -> list[ToolCall]:
    name = cursor.expect(_KIMI_NAME, "a tool's name")["key"]
    cursor.take(_KIMI_JSON)
    return [_call(name, cursor, tools, _KIMI_ARGUMENT, _KIMI_ARGUMENT_END, _KIMI_END)]


def _call(
    name: str,
    cursor: TextCursor,
    tools: RequestTools,
    opener: re.Pattern[str],
    closer: re.Pattern[str],
    end: re.Pattern[str],
    padded: bool = False,
) -> ToolCall:
    tool = tools.find(name.strip())
    arguments: dict[str, Any] = cursor.value() if cursor.sees("{") else {}
    while element := cursor.take(opener):
        key, text = element["key"].strip(), cursor.until(closer)
        if key in arguments:
            raise Unreadable(f"{key} appears twice")
        if opener.search(text):
            raise Unreadable(f"the value of {key} is not closed")
        if padded:
            text = re.sub(r"\A\r?\n|\r?\n\Z", "", text)
        if (kind := element.groupdict().get("type")) is None:
            arguments[key] = from_markup(text, key, tool.parameters if tool else {})
        else:
            arguments[key] = text if kind in ("true", "string") else read_value(text)
    # Without the closing tag, the call may have been cut off before further arguments.
    cursor.expect(end, "the call's closing tag")
    return read_call(name, arguments)
