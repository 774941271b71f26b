"""A tool's result as JSON, and back again for the rules that test it."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from talentry._support import encodable
from talentry.messages import Media

ExactLeaf = tuple[str, tuple[str | int, ...]]
"""The name of a type that JSON loses, and the path to a value of it."""

_READERS: dict[type, Callable[[str], Any]] = {
    Decimal: Decimal,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    UUID: UUID,
}
_READERS_BY_NAME = {kind.__name__: read for kind, read in _READERS.items()}
_anything: TypeAdapter[Any] = TypeAdapter(Any)
_adapter: Callable[[Any], TypeAdapter[Any]] = functools.lru_cache(256)(TypeAdapter)


class JsonObject(dict[str, Any]):
    """A JSON object of no declared type. Its keys are attributes too, since it may have been a dataclass."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the result has no field {name!r}") from None


def jsonable(value: Any) -> Any:
    """Return a JSON copy. This cannot fail, since the tool has already had its effect."""
    return with_media(value)[0]


def with_media(value: Any) -> tuple[Any, tuple[Media, ...]]:
    """Return a JSON copy that has a label wherever `value` holds Media, and that media."""
    if type(value) is str:
        return value, ()
    found: dict[Media, None] = {}

    def stand_in(item: Any) -> Any:
        if isinstance(item, Media):
            found[item] = None
        return _public_state(item)

    try:
        return from_json(to_json(value, by_alias=False, fallback=stand_in, inf_nan_mode="strings")), tuple(found)
    except Exception:  # the result's own methods may raise anything
        with contextlib.suppress(Exception):
            return encodable(repr(value)), ()
        return f"The call has succeeded, but its result, a {type(value).__name__}, cannot be shown.", ()


def exact_leaves(value: Any, recorded: Any) -> tuple[ExactLeaf, ...]:
    """Find what `restored` needs to undo `jsonable`. Otherwise Decimal(0) would come back as "0", which is true."""
    with contextlib.suppress(Exception):  # an array, for one, refuses to be compared
        if value == recorded:
            return ()
    try:
        return tuple(_exact(_anything.dump_python(value, fallback=_public_state), ()))
    except (ValueError, TypeError, RecursionError):
        return ()


def class_leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[ExactLeaf]:
    """Yield the class of each object, innermost first, since JSON does not tell a subclass from its base."""
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from class_leaves(item, (*path, str(key) if isinstance(value, dict) else key))
    elif isinstance(value, BaseModel) or is_dataclass(type(value)):
        for name in type(value).model_fields if isinstance(value, BaseModel) else (f.name for f in fields(value)):
            yield from class_leaves(getattr(value, name, None), (*path, name))
        yield f".{type(value).__qualname__}", path


def restored(recorded: Any, exact: Sequence[ExactLeaf], classes: Iterable[type] = ()) -> Any:
    """Rebuild a result from its record. A recorded class is looked for among `classes`, and never imported."""
    by_name = {f".{kind.__qualname__}": kind for kind in classes}
    root = [json.loads(json.dumps(recorded), object_hook=JsonObject)]
    for kind, path in exact:
        holder: Any = root
        *steps, last = 0, *path
        # An object may have written itself in another shape than that of its fields.
        with contextlib.suppress(LookupError, TypeError, ValidationError):
            for step in steps:
                holder = holder[step]
            read = _READERS_BY_NAME.get(kind)
            holder[last] = read(holder[last]) if read else _instance(by_name.get(kind), holder[last])
    return root[0]


def _instance(kind: type | None, data: Any) -> Any:
    return data if kind is None else _adapter(kind).validate_python(data, extra="ignore", by_name=True, strict=False)


def _exact(value: Any, path: tuple[str | int, ...]) -> Iterator[ExactLeaf]:
    if type(value) in _READERS:
        yield type(value).__name__, path
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _exact(item, (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _exact(item, (*path, str(key))) if type(key) in (str, int) else ()


def _public_state(value: Any) -> Any:
    """Describe an object by its text or, where that would be only its address, by its public attributes."""
    kind: Any = type(value)
    if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__ and getattr(value, "__dict__", None):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return str(value)
