"""The texts of guided mode's answers. A tiny model misreports results, so they are quoted and never retold."""

import json
import re
from collections.abc import Sequence
from typing import Any

from talentry.guided import english
from talentry.guided.slots import Slot
from talentry.messages import ToolResult
from talentry.tools.tool import Tool

QUESTION = re.compile(r"Please tell me the (?P<labels>[^.\n]+) for ")


def question(tool: Tool, missing: Sequence[Slot]) -> str:
    if unfillable := [slot.label for slot in missing if slot.kind == "other"]:
        return f'"{_as_words(tool.name)}" needs {" and ".join(unfillable)}, which takes a larger model to fill in.'
    labels = [
        slot.label + (f" ({' or '.join(map(str, slot.schema['enum']))})" if slot.kind == "choice" else "")
        for slot in missing
    ]
    return f'Please tell me the {" and the ".join(labels)} for "{_as_words(tool.name)}". What should I use?'


def report(result: ToolResult) -> str:
    if not result.ok:
        return f'"{_as_words(result.name).capitalize()}" did not go through: {result.cause or result.text}'
    return _format(data_in(result))


def nothing_to_do(tools: Sequence[Tool], ruled_out: Sequence[Tool]) -> str:
    if ruled_out:
        return "Understood. I have not changed anything."
    abilities = (tool.description.partition("\n")[0] or _as_words(tool.name) for tool in tools)
    return "Here is what I can do for you:\n" + "\n".join(f"- {ability}" for ability in abilities)


def data_in(result: ToolResult) -> Any:
    try:
        return json.loads(result.text) if result.text.startswith(("{", "[")) or result.text == "null" else result.text
    except (ValueError, RecursionError):
        return result.text


def _format(value: Any) -> str:
    match value:
        case None | "":
            return "Done."
        case []:
            return "I found nothing."
        case list():
            return ("\n\n" if isinstance(value[0], dict) else "\n").join(map(_format, value))
        case dict():
            fields = ((name, item) for name, item in value.items() if item is not None)
            return (
                "\n".join(f"{_as_words(name).capitalize()}: {_inline(item)}" for name, item in fields)
                or "I found nothing."
            )
    return str(value)


def _inline(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


def _as_words(name: str) -> str:
    return " ".join(english.words_of(name)) if re.fullmatch(r"[A-Za-z_]+", name) else name
