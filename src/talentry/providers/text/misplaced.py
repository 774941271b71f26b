"""Spots a call that a model may have meant to make, but wrote where it may also be an example or a thought.

Such a reply neither runs nor counts as an answer.
"""

import re
from collections.abc import Sequence

from talentry.providers.request_tools import RequestTools
from talentry.providers.text.call_syntax import ARGUMENTS_MEMBER, NAME_MEMBER
from talentry.providers.text.literals import TextCursor

_SET_APART = re.compile(r"(?s:(`{3,9}+|~{3,9}+).*?(?:\1|\Z))|`[^`\n]++`|(?m:^)(?: {0,3}>| {4}|\t)[^\n]*+")
_ACTION = re.compile(
    r"""(?i)(?<![\w"'\u201c])action\**+[:\uff1a][\s*\[]*+"""
    r"""(?:\{|([\w.-]{1,200}+)(?:\s*+[({]|[\W\d]{0,12}+action[ _]input))"""
)
_LAST_FENCE = re.compile(r"```\w*+\s*+([\[{][^`]*+)(?:```)?\s*+\Z")
_LINE_ENDS = re.compile(r"[\] \t]*+(?:\r?\n|\Z)")
_TAG = re.compile(r"<(?P<closes>/)?(?P<name>[^\W\d][\w:-]{0,40}+)(?: [^<>\n]{0,200}+)?>")
_MEANT_FOR_CALLS = re.compile(r"(?:\w+:)?(?:(?:tool|function|call|use|action|answer|response|output)s?[_-]?)+")
# Parsing each object may read to the end of the reply, so their number is limited.
_MAX_OBJECTS = 32


def encloses_call(gaps: Sequence[str]) -> bool:
    """Return whether an element such as <reasoning> or <example> opens before a call and closes after it.

    `gaps` is the text before, between and after the calls. Prompts make such tags up, so no list can have them all.
    """
    opened_in: dict[str, list[int]] = {}
    for position, gap in enumerate(gaps):
        for tag in _TAG.finditer(gap):
            name = tag["name"].lower()
            if not tag["closes"]:
                opened_in.setdefault(name, []).append(position)
            elif opened_in.get(name) and opened_in[name].pop() < position and not _MEANT_FOR_CALLS.fullmatch(name):
                return True
    return False


def holds_call(text: str, tools: RequestTools, *, labelled: bool) -> bool:
    """Return whether the text seems to hold a call. In a `labelled` answer, JSON counts only if it comes first."""
    if "{" not in text and ":" not in text:
        return False
    prose = _SET_APART.sub("", text)
    if any(action[1] is None or tools.find(action[1]) for action in _ACTION.finditer(prose)):
        return True
    fenced = _LAST_FENCE.match(text) if labelled else _LAST_FENCE.search(text)
    candidates = [prose, *([fenced[1]] if fenced else [])]
    return any(_has_call_object(candidate.strip(), tools, labelled) for candidate in candidates)


def _has_call_object(text: str, tools: RequestTools, labelled: bool) -> bool:
    cursor = TextCursor(text)
    for _ in range(1 if labelled else _MAX_OBJECTS):
        start = text.find("{", cursor.at)
        if start < 0 or (labelled and text[:start].strip("[ \n")):
            break
        cursor.at = start
        try:
            cursor.value()
        except ValueError:
            # It is broken, so there is no telling where it ends.
            return _is_call(text[start:], tools, needs_both=True)
        if _LINE_ENDS.match(text, cursor.at) and _is_call(text[start : cursor.at], tools, needs_both=labelled):
            return True
    return False


def _is_call(written: str, tools: RequestTools, needs_both: bool) -> bool:
    names = NAME_MEMBER.findall(written)
    signs = any(map(tools.find, names)), bool(names and ARGUMENTS_MEMBER.search(written))
    return all(signs) if needs_both else any(signs)
