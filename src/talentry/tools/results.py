"""Converts a tool's result to JSON, value by value, and notes what rules need to get its types back."""

import base64
import contextlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import count, islice
from typing import Any

from msgspec import Struct
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from talentry._credentials import SECRET, without_credentials
from talentry._support import encodable
from talentry.messages import Media
from talentry.tools import shapes
from talentry.tools.recorded_results import BASE64, ENUM, EXACT_TYPES, ExactLeaf, Path, key_text

MAX_NESTING = 64
MAX_VALUES = 2_000_000
MAX_ITERATED = 100_000
"""How many items are taken from an iterator, which may have no end."""
_BEYOND_PYDANTIC = ("float", "base64", "lost", "iterated")
_anything: TypeAdapter[Any] = TypeAdapter(Any)


class Converted(Struct):
    value: Any
    """The result or, if it is an iterator, a list of what it gave."""
    json: Any
    exact: tuple[ExactLeaf, ...] = ()
    media: tuple[Media, ...] = ()
    """Those that `json` has a label for."""

    @property
    def has_iterated(self) -> bool:
        """Whether an iterator in `value` has been used up."""
        return any(kind == "iterated" for kind, _ in self.exact)


def convert(value: Any, iterates: bool = True) -> Converted:
    """Convert a result. What cannot be converted says so in its place. Only an iterator's own exception is raised."""
    if type(value) is str:
        return Converted(value, value)
    walk = _Walk(iterates)
    try:
        written = walk.value(value, ())
    except _IteratorFailed as failed:
        raise failed.error from failed.error.__cause__
    return Converted(value if walk.taken is None else walk.taken, written, tuple(walk.exact), tuple(walk.media))


def jsonable(value: Any) -> Any:
    """Return a JSON copy of any value."""
    return convert(value).json


class _IteratorFailed(BaseException):
    def __init__(self, error: Exception) -> None:
        self.error = error


class _Walk:
    def __init__(self, iterates: bool) -> None:
        self.exact: list[ExactLeaf] = []
        self.media: dict[Media, None] = {}
        self.taken: list[Any] | None = None
        self._iterates, self._left = iterates, MAX_VALUES
        self._enclosing: set[int] = set()
        self._hides_secrets = False

    def value(self, value: Any, path: Path) -> Any:
        self._left -= 1
        kind = type(value)
        if kind is str:
            return without_credentials(encodable(value)) if self._hides_secrets else encodable(value)
        if value is None or kind is bool or (kind is int and value.bit_length() < 14_000):  # str() takes no more
            return value
        if kind is float:
            return value if math.isfinite(value) else self._as("float", json.dumps(value), path)
        if id(value) in self._enclosing:
            return self._lost(f"[Left out: the {kind.__name__} that this is part of.]", path)
        if len(self._enclosing) >= 2 * MAX_NESTING or len(path) > MAX_NESTING:
            return self._lost(f"[Cut: it is nested more than {MAX_NESTING} deep.]", path)
        self._enclosing.add(id(value))
        noted = len(self.exact)
        try:
            if kind is dict:
                return self._pairs(value.items(), path)
            return self._items(value, path) if kind is list else self._other(value, path)
        except Exception as error:  # the value's own methods may raise anything
            del self.exact[noted:]
            return self._lost(f"[Not converted: {kind.__name__} raised {type(error).__name__}.]", path)
        finally:
            self._enclosing.remove(id(value))

    def _other(self, value: Any, path: Path) -> Any:
        kind = type(value)
        if isinstance(value, Enum):
            written = self.value(value.value, path)
            return written if isinstance(value, str | int | float) else self._as(ENUM + kind.__name__, written, path)
        if kind is int:
            raise OverflowError
        if isinstance(value, Media):
            self.media[value] = None
            return str(value)
        if isinstance(value, shapes.Unread):
            return self._lost(f"[Not converted: reading it raised {value.raised}.]", path)
        if (plain := shapes.as_builtin(value, self._left)) is not value:
            return self.value(plain, path)
        for exact in EXACT_TYPES:
            if isinstance(value, exact):
                return self._as(exact.__name__, to_jsonable_python(value), path)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._bytes(bytes(value), path)
        if (columns := shapes.mapped_columns(value)) is not None and not isinstance(value, BaseModel):
            return self._attributes(columns, path)
        if hasattr(kind, "__pydantic_serializer__"):
            return self._model(value, path)
        if (fields := shapes.declared_fields(value)) is not None:
            return self._pairs(fields, path)
        if (row := shapes.row_of(value)) is not None:
            return self._as("row", self._pairs(row, path), path)
        if isinstance(value, Mapping):
            return self._pairs(value.items(), path)
        if not isinstance(value, Iterable) or kind.__module__ == "ipaddress":
            with contextlib.suppress(ValueError):  # paths, addresses, patterns and secrets, as pydantic writes them
                return to_jsonable_python(value)
        if shapes.is_lazy(value):
            return self._iterated(value, path)
        return self._items(value, path) if shapes.is_collection(value) else self._object(value, path)

    def _items(self, items: Iterable[Any], path: Path) -> list[Any]:
        converted: list[Any] = []
        for index, item in enumerate(items):
            if self._left <= 0:
                return [*converted, self._lost(f"[Cut after {index:,} items.]", (*path, index))]
            converted.append(self.value(item, (*path, index)))
        return converted

    def _pairs(self, pairs: Iterable[tuple[Any, Any]], path: Path) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        has_other_keys = False
        for key, item in pairs:
            if self._left <= 0:
                converted["…"] = self._lost(f"[Cut after {len(converted):,} entries.]", (*path, "…"))
                self.exact.append(("incomplete", path))
                break
            has_other_keys |= type(key) is not str
            name = encodable(key) if type(key) is str else key_text(key if type(key) is int else jsonable(key))
            if name in converted:  # as from a join, or the keys 1 and "1"
                name = next(other for n in count(2) if (other := f"{name} ({n})") not in converted)
            is_secret = self._hides_secrets and shapes.is_secret(name, item)
            converted[name] = self._lost(SECRET, (*path, name)) if is_secret else self.value(item, (*path, name))
        return self._as("keys", converted, path) if has_other_keys else converted

    def _iterated(self, source: Iterable[Any], path: Path) -> Any:
        if not self._iterates:
            return self._lost(f"[Not converted: {type(source).__name__} can be read only once.]", path)

        taken: list[Any] = []
        if not path:
            self.taken = taken

        def items() -> Iterator[Any]:
            try:
                for item in islice(source, MAX_ITERATED + 1):
                    taken.append(item)
                    yield item
            except Exception as error:
                raise _IteratorFailed(error) from None

        converted = self._items(items(), path)
        if len(converted) > MAX_ITERATED:
            converted[-1] = self._lost(f"[Cut after {MAX_ITERATED:,} items.]", (*path, MAX_ITERATED))
        return self._as("iterated", converted, path)

    def _model(self, model: Any, path: Path) -> Any:
        """Have pydantic write it, so that its exclusions and serializers hold, also those for JSON alone."""

        def as_json(only: set[str] | None) -> Any:
            return _anything.dump_python(
                model, mode="json", include=only, fallback=jsonable, by_alias=False, warnings=False
            )

        if (fields := _anything.dump_python(model, by_alias=False, warnings=False)) is model:  # a secret or a URL
            return as_json(None)
        noted, converted = len(self.exact), self.value(fields, path)
        ours = {where[len(path) :][:1] for kind, where in self.exact[noted:] if kind in _BEYOND_PYDANTIC}
        if not ours:
            with contextlib.suppress(Exception):
                return as_json(None)
        for name in converted if isinstance(converted, dict) else ():
            with contextlib.suppress(Exception):
                converted[name] = converted[name] if (name,) in ours else as_json({name})[name]
        return converted

    def _attributes(self, attributes: Iterable[tuple[str, Any]], path: Path) -> dict[str, Any]:
        """Convert attributes that nobody has chosen for a model to read, without those that look like secrets."""
        before, self._hides_secrets = self._hides_secrets, True
        try:
            return self._pairs(attributes, path)
        finally:
            self._hides_secrets = before

    def _object(self, value: Any, path: Path) -> Any:
        is_true = bool(value)
        converted: Any
        if (attributes := shapes.attributes_of(value)) is not None:
            converted = self._attributes(attributes, path)
        elif (text := shapes.text_of(value)) is not None:
            converted = without_credentials(encodable(text))
        else:
            return self._lost(f"[Not converted: an instance of {type(value).__name__}.]", path)
        return converted if is_true else self._as("false", converted, path)

    def _bytes(self, data: bytes, path: Path) -> Any:
        try:
            return self._as("bytes", data.decode(), path)
        except UnicodeDecodeError:
            return self._as("base64", BASE64 + base64.b64encode(data).decode(), path)

    def _as(self, kind: str, written: Any, path: Path) -> Any:
        self.exact.append((kind, path))
        return written

    def _lost(self, text: str, path: Path) -> Any:
        return self._as("lost", text, path)
