"""The values that a model chose in an argument, each with the ways in which its source may have written it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, time
from typing import Any

from pydantic import AnyUrl, BaseModel, Secret, SecretStr

from talentry._support import leaves
from talentry.tools.values import canonical

_NO_DEFAULT = object()


def spellings_at(value: Any, path: Sequence[str], optional: bool = False) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each value at `path` as shown, with its spellings. An absent field is a KeyError, unless `optional`."""
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from spellings_at(item, path, optional)
    elif (fields := _fields(value)) is not None:
        for name in path[:1] or fields:
            if name in fields or not optional:
                item, default = fields[name]
                yield from () if item == default else spellings_at(item, path[1:], optional)
    elif path and value is not None:
        raise KeyError(path[0])
    elif written := _written(value):
        yield str(value), written
    else:
        yield from ((leaf, [leaf]) for leaf in leaves(canonical(value)))


def keys_at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """Yield the keys of the mappings at `path` or below it, and the fields that a model does not declare."""
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from keys_at(item, path)
    elif (fields := _fields(value)) is not None:
        if not path:
            yield from value if isinstance(value, Mapping) else getattr(value, "model_extra", None) or ()
        for name, (item, default) in fields.items():
            if (not path or name == path[0]) and item != default:
                yield from keys_at(item, path[1:])


def _fields(value: Any) -> dict[str, tuple[Any, Any]] | None:
    """Return an object's fields with their values and defaults, by alias if any. None if it is no object."""
    if isinstance(value, Mapping):
        return {name: (item, _NO_DEFAULT) for name, item in value.items()}
    if isinstance(value, BaseModel):
        found = {}
        for name, item in value:
            info = type(value).model_fields.get(name)
            default = item if name not in value.model_fields_set else info.default if info else _NO_DEFAULT
            alias = info.validation_alias if info else None
            found[alias if isinstance(alias, str) else name] = item, default
        return found
    if dataclasses.is_dataclass(value):
        return {field.name: (getattr(value, field.name), field.default) for field in dataclasses.fields(value)}
    return None


def _written(value: Any) -> list[str]:
    """Return how a secret, URL or time may have been written: validation changes the text that the model copied."""
    match value:
        case Secret() | SecretStr():
            return [str(value.get_secret_value())]
        case AnyUrl():
            return [str(value), str(value).removesuffix("/")]
        case datetime() | time():
            fractions = ["auto", "milliseconds"] if value.microsecond % 1000 == 0 else ["auto"]
            whole_minute = [] if value.second or value.microsecond else ["minutes"]
            texts = [value.isoformat(timespec=precision) for precision in fractions + whole_minute]
            texts += [text.replace("+00:00", "Z") for text in texts]
            texts += [text.replace("T", " ") for text in texts]
            return texts + [text.removeprefix("0") for text in texts] + [canonical(value)]
    return []
