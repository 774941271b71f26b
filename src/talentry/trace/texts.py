"""Finds and replaces text wherever an event holds it."""

import json
from collections.abc import Callable
from os.path import commonprefix
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

T = TypeVar("T")

# A field that is not named here is searched, so that a new one is safe by default.
_NAMES_AND_IDS = frozenset({
    "run_id", "parent_id", "parent_call", "request_id", "reply_id", "call_id", "id", "before", "agent", "policy",
    "tool", "tools", "name", "talent", "rule", "needs", "owed", "alternatives", "passed", "sensitive_tools",
    "secret_arguments", "stray_arguments", "role", "status", "outcome", "verdict", "request", "finish", "model",
    "counts", "standing", "raised", "media_type", "exact", "idempotency_key", "constants",
})  # fmt: skip
_RECOGNISABLE_CHARS = 24


def rewritten(value: T, change: Callable[[str], str]) -> T:
    """Apply a change to each text in an event or in JSON, and to JSON's numbers. What it leaves alone is not copied."""
    new: Any = value
    if isinstance(value, Struct):
        fields = {name: getattr(value, name) for name in value.__struct_fields__ if name not in _NAMES_AND_IDS}
        texts = {n: v for n, v in fields.items() if n in ("result", "output") or not isinstance(v, int | float)}
        changed = {name: item for name, old in texts.items() if (item := rewritten(old, change)) is not old}
        return replace(value, **changed) if changed else value
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return value if (new := change(str(value))) == str(value) else new
    if isinstance(value, dict):
        new = {rewritten(key, change): rewritten(item, change) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        new = type(value)(rewritten(item, change) for item in value)
    return value if new == value else new


def escapings(text: str) -> set[str]:
    """Return the text as it is, and as it stands between the quotes of JSON or of Python."""
    return {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]}


def without_quotes(text: str, quoted: str, replacement: str) -> str:
    """Replace each quotation of a text, also one that has been cut short."""
    start, position = quoted[:_RECOGNISABLE_CHARS], 0
    pieces: list[str] = []
    while (found := text.find(start, position)) >= 0:
        pieces += text[position:found], replacement
        position = found + len(commonprefix([quoted, text[found : found + len(quoted)]]))  # noqa: RUF071
    return "".join([*pieces, text[position:]])
