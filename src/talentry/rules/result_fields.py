"""The fields of a tool's result, by name and at any depth. `card_number` also names `cardNumber`."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from talentry._support import leaves
from talentry.rules.schema_checks import fields_of
from talentry.tools.names import suggestion
from talentry.tools.tool import Tool

_JSON = json.JSONDecoder(parse_float=str, strict=False)
_JSON_KEY = re.compile(r'"([^"\\]{1,100})"\s*:\s*')


def values_in(result: Any, field: str) -> Iterator[Any]:
    """Yield the strings and numbers under each field of this name, also where the result has JSON as text."""
    if isinstance(result, str):
        result = _json_in(result, field)
    if isinstance(result, dict):
        for name, value in result.items():
            yield from leaves(value) if _key(name) == _key(field) else values_in(value, field)
    elif isinstance(result, list):
        for item in result:
            yield from values_in(item, field)


def _json_in(text: str, field: str) -> list[Any]:
    """Read the text as JSON. If it is cut off or stands among prose, read the field alone."""
    if '"' not in text:
        return []
    with contextlib.suppress(ValueError):
        return [_JSON.decode(text)]
    found = []
    for key in _JSON_KEY.finditer(text):
        if _key(key[1]) == _key(field):
            with contextlib.suppress(ValueError):
                found.append({field: _JSON.raw_decode(text, key.end())[0]})
    return found


def missing_field(fields: Iterable[str], tool: Tool | None) -> str | None:
    """Name a field that the tool's declared result cannot have, as the rest of a sentence."""
    if tool is None or not (declared := _declared(tool.signature.result_schema)):
        return None
    if (name := next((name for name in fields if _key(name) not in map(_key, declared)), None)) is None:
        return None
    return f"names the field `{name}`, but {tool.name} returns: {', '.join(declared)}.{suggestion(name, declared)}"


def _declared(root: dict[str, Any]) -> Collection[str]:
    """Return the names of all fields, or none if there may be others."""
    names: dict[str, None] = {}
    level, seen = [root], set[int]()
    while level:
        fields, is_open = fields_of(level, root)
        if is_open:
            return ()
        names |= dict.fromkeys(fields)
        level = [schema for schemas in fields.values() for schema in schemas if id(schema) not in seen]
        seen.update(map(id, level))
    return names


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold()
