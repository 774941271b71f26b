"""Lets a predicate compare an enum with its value, as a policy must if it imports none of the tools' code.

A member of a plain Enum never equals its value, so `when=lambda args: args["speed"] == "express"` would never apply.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from enum import Enum
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from talentry.tools.recorded_results import JsonObject, MemberValue

_COLLECTIONS = (list, tuple, set, frozenset)
_LITERALS = (str, int, float)


def as_compared(value: Any, predicate: Callable[..., Any]) -> Any:
    """Return `value`, or a copy with values for the members of each enum that the predicate knows only by value."""
    if type(value) in _LITERALS:
        return value
    if isinstance(value, MemberValue):
        return _as_member(value, predicate)
    if isinstance(value, Enum):
        is_plain = type(value.value) in _LITERALS and value != value.value
        return _as_value(value) if is_plain and _goes_by_values(predicate, type(value)) else value
    if type(value) in _COLLECTIONS:
        changed = _changed(dict(enumerate(value)), predicate)
        return type(value)(changed.get(*each) for each in enumerate(value)) if changed else value
    if type(value) in (dict, MappingProxyType, JsonObject):
        return type(value)({**value, **changed}) if (changed := _changed(value, predicate)) else value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed) if (changed := _changed(dict(value), predicate)) else value
    if dataclasses.is_dataclass(type(value)):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        for name, item in _changed(fields, predicate).items():
            object.__setattr__(value := copy.copy(value), name, item)
    return value


@functools.lru_cache(1024)
def _as_value(member: Enum) -> Any:
    """Return the member's value, which still has its `name` and `value`, and equals it."""
    attributes = {
        "name": member.name,
        "value": member.value,
        "__eq__": lambda self, other: other is member or other == member.value,
        "__ne__": lambda self, other: not self == other,  # noqa: SIM201 - that would call this again
        "__hash__": lambda self: hash(member.value),
    }
    return type(type(member).__name__, (type(member.value),), attributes)(member.value)


def _as_member(value: MemberValue, predicate: Callable[..., Any]) -> Any:
    """Return the member that a recorded value stands for, if the predicate goes by members. It may test with `is`."""
    mentioned = list(_mentioned(predicate, set()))
    if any(isinstance(code, CodeType) and "value" in code.co_names for code in mentioned):
        return value
    mentioned += [vars(each).get(value.enum_name) for each in mentioned if isinstance(each, ModuleType)]
    for kind in (each if isinstance(each, type) else type(each) for each in mentioned):
        if issubclass(kind, Enum) and kind.__name__ == value.enum_name:
            values = [member.value for member in kind]
            if not any(type(each) is str and each in values for each in mentioned):
                return next((member for member in kind if member.value == value), value)
    return value


def _changed(items: Any, predicate: Callable[..., Any]) -> dict[Any, Any]:
    return {key: new for key, item in items.items() if (new := as_compared(item, predicate)) is not item}


def _goes_by_values(predicate: Callable[..., Any], enum: type[Enum]) -> bool:
    mentioned = list(_mentioned(predicate, set()))
    names = {name for code in mentioned if isinstance(code, CodeType) for name in code.co_names}
    if enum.__name__ in names or any(each is enum or type(each) is enum for each in mentioned):
        return False
    values = [member.value for member in enum]
    return any(type(each) in _LITERALS and each in values for each in mentioned)


def _mentioned(thing: Any, seen: set[int]) -> Iterator[Any]:
    """Yield a function's code and constants, and all that it refers to in variables, through its own helpers too."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    yield thing
    inner: list[Any] = []
    if isinstance(thing, FunctionType):
        codes = (code for code in _mentioned(thing.__code__, set()) if isinstance(code, CodeType))
        inner += (thing.__globals__.get(name) for code in codes for name in code.co_names)
        inner += thing.__code__, thing.__defaults__, thing.__kwdefaults__
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is still empty
                inner.append(cell.cell_contents)
    elif isinstance(thing, CodeType):
        inner += thing.co_consts
    elif isinstance(thing, MethodType):
        inner.append(thing.__func__)
    elif isinstance(thing, functools.partial):
        inner += thing.func, thing.args, thing.keywords
    elif isinstance(thing, dict):
        inner += *thing, *thing.values()
    elif isinstance(thing, _COLLECTIONS):
        inner += thing
    for each in inner:
        yield from _mentioned(each, seen)
