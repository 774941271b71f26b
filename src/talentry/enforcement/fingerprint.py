"""Digests of rules and functions that follow their code and constants, and leave live state out."""

import ast
import dis
import hashlib
import inspect
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from talentry.tools.rule import Rule
from talentry.tools.tool import Tool

_SCALARS = (type(None), int, float, complex, str, bytes, range, Decimal, Fraction, date, time, timedelta)
_CODE = (FunctionType, MethodType, partial, type, ModuleType)
_GLOBAL_READS = {dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_NAME"]}
_LIVE = "live"


class Fingerprints:
    """Makes digests that hold no address, path, line number or order of a set. It reads each function once."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, bool], tuple[object, str]] = {}
        self._assignments: dict[str, dict[str, list[ast.expr]]] = {}
        self._reading: set[tuple[int, str]] = set()

    def of(self, value: object, declared: bool = True) -> str:
        """Return the digest. What can change, such as a dict, counts only where it is `declared`, as an option is."""
        if isinstance(value, Enum):
            return f"{value.name}={self.of(value.value)}"
        if isinstance(value, _SCALARS):
            return repr(value)
        if (key := (id(value), declared)) not in self._known:
            self._known[key] = value, "cycle"  # the value is kept so that no other gets its id
            try:
                parts = self._parts(value, declared)
            except Exception:  # a user's object may raise when it is looked at, which must not stop a run
                parts = None
            self._known[key] = value, _LIVE if parts is None else hashlib.sha256(ascii(parts).encode()).hexdigest()
        return self._known[key][1]

    def _parts(self, value: Any, declared: bool) -> object:
        match value:
            case tuple() | list() if declared or isinstance(value, tuple):
                return [self.of(item, declared) for item in value]
            case frozenset() | set() if declared or isinstance(value, frozenset):
                return sorted(self.of(item, declared) for item in value)
            case dict() if declared:
                return sorted((self.of(key), self.of(item)) for key, item in value.items())
            case CodeType():
                return value.co_code, value.co_exceptiontable, value.co_names, self.of(value.co_consts)
            case FunctionType():
                return self._function(value)
            case MethodType():
                owner = value.__self__ if isinstance(value.__self__, type) else type(value.__self__)
                used = self._members(owner, _names_in(value.__func__))
                return self.of(value.__func__), used, self.of(value.__self__, False)
            case partial():
                return self.of((value.func, value.args, tuple(sorted(value.keywords.items()))), False)
            case re.Pattern():
                return value.pattern, value.flags
            case tzinfo():
                return getattr(value, "key", None) or value.tzname(None)
            case Tool():
                return value.name
            case type() | ModuleType():
                return value.__name__
        return self._object(value, declared)

    def _object(self, value: Any, declared: bool) -> object:
        cls = type(value)
        if inspect.isbuiltin(value):  # such as a pattern's `search`
            return value.__name__, self.of(value.__self__, False)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # such as a function under `cache`
            return self.of(wrapped, False)
        is_rule = isinstance(value, Rule)
        is_frozen = is_dataclass(value) and cls.__dataclass_params__.frozen
        if not (is_rule or is_frozen or (declared and callable(value))):
            return None
        slots = (name for base in cls.__mro__ for name, slot in vars(base).items() if inspect.ismemberdescriptor(slot))
        state = {field.name for field in fields(value) if not field.compare} if is_dataclass(value) else ()
        options = [
            (name, self.of(getattr(value, name, None), (is_rule or (declared and is_frozen)) and name[0] != "_"))
            for name in sorted({*getattr(value, "__dict__", ()), *slots})
            if name not in state and not name.startswith("__")
        ]
        return cls.__name__, options, self._members(cls, [*dir(Rule), "check_text"] if is_rule else ["__call__"])

    def _function(self, function: FunctionType) -> object:
        space, names = function.__globals__, _names_in(function)
        held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *_closure(function)]
        module = space.get("__name__", "")
        if _is_library(module):
            return function.__code__.co_qualname, self.of(tuple(held), declared=module == "talentry.gates")
        read = [self._global(space, name, names) for name in _globals_in(function.__code__) if name in space]
        return self.of(function.__code__), [self._used(value, names, space) for value in held], read

    def _global(self, space: Mapping[str, Any], name: str, names: list[str]) -> object:
        """Describe a constant by its value, and a variable by how the source sets it, as its value may be live."""
        if name.startswith("__") or (key := (id(space), name)) in self._reading:
            return name
        self._reading.add(key)
        value = space[name]
        is_path = isinstance(value, str) and PurePath(value).is_absolute()
        is_fixed = isinstance(value, _CODE) or (name.isupper() and not is_path and self._is_constant(value))
        written = [] if is_fixed else self._written(space, name)
        mentioned = (node.id for source in written for node in ast.walk(source) if isinstance(node, ast.Name))
        found = (
            [ast.dump(source) for source in written],
            [self._global(space, other, names) for other in dict.fromkeys(mentioned) if other in space],
            None if written and isinstance(value, _SCALARS) else self._used(value, names, space),
        )
        self._reading.remove(key)
        return found

    def _is_constant(self, value: object) -> bool:
        if isinstance(value, tuple | frozenset):
            return all(map(self._is_constant, value))
        return isinstance(value, (*_SCALARS, Enum, re.Pattern, tzinfo))

    def _used(self, value: object, names: list[str], user: Mapping[str, Any]) -> object:
        """Describe a value that a function reads, with those of its members that the function names."""
        if isinstance(value, ModuleType):
            space = vars(value)
            is_own = not _is_foreign(value.__name__, user)
            return [self._global(space, name, names) for name in names if name in space] if is_own else value.__name__
        if isinstance(value, FunctionType):
            return value.__name__ if _is_foreign(value.__module__, user) and not value.__closure__ else self.of(value)
        cls = value if isinstance(value, type) else type(value)
        members = [] if _is_foreign(cls.__module__, user) else self._members(cls, [*names, "__call__"])
        return self.of(value, False), members

    def _members(self, cls: type, names: Iterable[str]) -> list[tuple[str, str]]:
        """Describe the class's methods and constants of these names, and those that the methods name in turn."""
        spaces = [vars(base) for base in cls.__mro__ if not _is_library(base.__module__)]
        found, wanted = [], list(dict.fromkeys(names)) if spaces else []
        for name in wanted:
            if name.startswith("_abc") or (name.startswith("__") and name != "__call__"):
                continue
            for member in (space[name] for space in spaces if name in space):
                code = member.fget if isinstance(member, property) else member
                code = code.__func__ if isinstance(code, staticmethod | classmethod) else code
                found.append((name, self.of(code, declared=name.isupper())))
                wanted += [other for other in _names_in(code) if other not in wanted]
        return found

    def _written(self, space: Mapping[str, Any], name: str) -> list[ast.expr]:
        """Return what the top level of the module's source assigns to the name."""
        file = space.get("__file__") or ""
        if file not in self._assignments:
            self._assignments[file] = _assignments_in("".join(linecache.getlines(file)))
        return self._assignments[file].get(name, [])


def _assignments_in(source: str) -> dict[str, list[ast.expr]]:
    found: dict[str, list[ast.expr]] = {}
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # the file has been edited since it was imported
        return found
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(name)], value=value) | ast.AnnAssign(target=ast.Name(name), value=value):
                found.setdefault(name, []).extend([value] if value else [])
    return found


def _closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None


def _blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _names_in(function: object) -> list[str]:
    blocks = _blocks(function.__code__) if isinstance(function, FunctionType) else ()
    return list(dict.fromkeys(name for block in blocks for name in block.co_names))


def _globals_in(code: CodeType) -> Iterable[str]:
    steps = (step for block in _blocks(code) if block.co_names for step in dis.get_instructions(block))
    return dict.fromkeys(step.argval for step in steps if step.opcode in _GLOBAL_READS)


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    is_demo = (module or "").startswith("talentry.demo")
    return (package == "talentry" and not is_demo) or (package in sys.stdlib_module_names and package != "__main__")


def _is_foreign(module: str | None, user: Mapping[str, Any]) -> bool:
    """Whether the module is of an installed package other than that of the function which uses it."""
    is_installed = re.search(r"(site|dist)-packages", getattr(sys.modules.get(module or ""), "__file__", None) or "")
    is_same = (module or "").partition(".")[0] == user.get("__name__", "").partition(".")[0]
    return _is_library(module) or bool(is_installed and not is_same)
