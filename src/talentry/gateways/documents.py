"""Builds the search document of a tool."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from talentry.search.lexical import Document
from talentry.tools.tool import Tool

_MAX_SCHEMAS = 60
_MAX_CHOICES = 100
_MAX_CHARS = 4_000


def document_of(tool: Tool, schema: dict[str, Any], definitions: Mapping[str, Any]) -> Document:
    """Return the text to index for a tool. The schema is read breadth first, up to a limit that bounds the cost."""
    names: list[str] = []
    details: list[str] = []
    choices: list[str] = []
    for inner in _breadth_first(schema, definitions):
        names += inner.get("properties", ())
        details += (text for word in ("description", "default") if isinstance(text := inner.get(word), str))
        choices += map(str, inner["enum"][:_MAX_CHOICES] if isinstance(inner.get("enum"), list) else ())
    fields = ([tool.name], [tool.description, *tool.examples], names, details, choices)
    return Document(*(" ".join(texts)[:_MAX_CHARS] for texts in fields))


def _breadth_first(schema: dict[str, Any], definitions: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    waiting, seen = deque[Any]([schema]), set[int]()
    while waiting and len(seen) < _MAX_SCHEMAS:
        inner = waiting.popleft()
        if isinstance(inner, dict) and id(inner) not in seen and isinstance(inner.get("properties", {}), dict):
            seen.add(id(inner))
            yield inner
            waiting += inner.get("properties", {}).values()
            waiting += (inner.get("items"), definitions.get(str(inner.get("$ref")).rpartition("/")[2]))
            for word in ("allOf", "anyOf", "oneOf"):
                waiting += inner[word] if isinstance(inner.get(word), list) else ()
