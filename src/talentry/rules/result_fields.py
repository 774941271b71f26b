"""The fields of a tool's result, by name and at any depth. `card_number` also names `cardNumber`."""

import contextlib
import difflib
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from talentry._support import leaves
from talentry.rules.schema_checks import fields_of
from talentry.tools.names import suggestion
from talentry.tools.result_text import value_in
from talentry.tools.results import jsonable
from talentry.tools.tool import Tool

_JSON = json.JSONDecoder(parse_float=str, strict=False)
_NEAR = 0.8
_JSON_KEY = re.compile(r'"([^"\\]{1,100})"\s*:\s*')


def values_in(result: Any, field: str) -> Iterator[Any]:
    """Yield the strings and numbers under each field of this name, also where the result has data as text."""
    for _, value in fields_in(result, field):
        yield from leaves(value)


def fields_in(result: Any, field: str) -> Iterator[tuple[str, Any]]:
    """Yield each field of this name, with its value."""
    wanted = _key(field)
    return _fields(result, lambda name: _key(name) == wanted)


def fields_like(result: Any, field: str) -> Iterator[tuple[str, Any]]:
    """Yield each field of which this name may be a misspelling, with its value."""
    wanted = _key(field)

    @functools.cache
    def is_near(name: str) -> bool:
        return sorted(key := _key(name)) == sorted(wanted) or bool(difflib.get_close_matches(wanted, [key], 1, _NEAR))

    return _fields(result, is_near)


def _fields(result: Any, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    if isinstance(result, str):
        result = _data_in(result, is_wanted)
    if isinstance(result, dict):
        for name, value in result.items():
            yield from [(name, value)] if is_wanted(name) else _fields(value, is_wanted)
    elif isinstance(result, list):
        for item in result:
            yield from _fields(item, is_wanted)


def _data_in(text: str, is_wanted: Callable[[str], bool]) -> list[Any]:
    """Read the text as JSON, or as Python prints it. If JSON is cut off or stands among prose, read the field alone."""
    if '"' in text:
        with contextlib.suppress(ValueError):
            return [_JSON.decode(text)]
    if isinstance(printed := value_in(text), dict | list | tuple):
        return [jsonable(printed)]
    found = []
    for key in _JSON_KEY.finditer(text):
        if is_wanted(key[1]):
            with contextlib.suppress(ValueError):
                found.append({key[1]: _JSON.raw_decode(text, key.end())[0]})
    return found


def missing_field(fields: Iterable[str], tool: Tool | None) -> str | None:
    """Name a field that the tool's declared result cannot have, as the rest of a sentence."""
    if tool is None or not (declared := _declared(tool.signature.result_schema)):
        return None
    if (name := next((name for name in fields if _key(name) not in map(_key, declared)), None)) is None:
        return None
    return f"names the field `{name}`, but {tool.name} returns: {', '.join(declared)}.{suggestion(name, declared)}"


def is_declared(field: str, tool: Tool | None) -> bool:
    return tool is not None and _key(field) in map(_key, _declared(tool.signature.result_schema))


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
