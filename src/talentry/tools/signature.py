"""What a tool takes and returns: read from a function's hints and docstring, or given as JSON Schema."""

import contextlib
import functools
import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Annotated, Any, NotRequired, Protocol

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from talentry.errors import DefinitionError
from talentry.tools.context import Context
from talentry.tools.foreign import standard_parameters
from talentry.tools.recorded_results import (
    ExactLeaf,
    JsonObject,
    class_leaves,
    drop_excluded,
    excluded_fields,
    is_declarable,
    restored,
)
from talentry.tools.schema import explained, json_schema, listed
from talentry.tools.values import InvalidArguments

_DOC_SECTION = re.compile(r"^\s*(:param |@param |(Args|Arguments|Parameters|Params):?\s*$)", re.MULTILINE)


class Signature(Protocol):
    description: str
    context_parameters: tuple[str, ...]
    returns_text: bool

    @property
    def defaults(self) -> Mapping[str, Any]:
        """What the handler assumes for arguments that `validate` leaves out."""

    def lost_in_json(self, value: Any, exact: tuple[ExactLeaf, ...]) -> tuple[ExactLeaf, ...]:
        """Return what has to be recorded beside a result, as its declared type will not bring it back."""

    @property
    def parameters(self) -> dict[str, Any]: ...

    @property
    def result_schema(self) -> dict[str, Any]:
        """The JSON Schema of the declared result. It is empty if nothing is known."""

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return fresh, typed values for the handler, or raise InvalidArguments."""

    def load_result(self, result: Any, exact: Sequence[ExactLeaf]) -> Any:
        """Return a recorded result in the declared return type."""


class FunctionSignature:
    """A function's signature. It does not refer to the function, so it can be cached for as long as that lives."""

    defaults: Mapping[str, Any] = {}

    def __init__(self, function: Callable[..., Any], name: str, local_names: dict[str, Any]) -> None:
        source = source_of(function)
        hints = _hints(source, name, local_names)
        self.description, documented = _docstring(source)
        self._returns = hints.get("return", Any)
        self.returns_text = self._returns in (str, str | None)
        fixed = function.keywords if isinstance(function, functools.partial) else {}

        fields: dict[str, Any] = {}
        contexts = []
        for parameter in inspect.signature(function).parameters.values():
            hint = hints.get(parameter.name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(
                    f"Tool {name}: a model can only pass named arguments, which `{parameter}` is not. "
                    "Name each parameter, or use Tool.from_schema."
                )
            if _is_context(hint):
                contexts.append(parameter.name)
            elif parameter.name not in fixed:
                fields[parameter.name] = _field(hint, parameter.default, documented.get(parameter.name))
        self.context_parameters = tuple(contexts)

        arguments = with_config(ConfigDict(extra="forbid"))(TypedDict(name, fields))  # type: ignore[operator]
        try:
            self._adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(arguments)
            self.parameters = json_schema(self._adapter)
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise DefinitionError(
                f"Tool {name} has a parameter that JSON cannot express ({cause}). Pass live objects in `deps`."
            ) from error

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            # As JSON, which is what strict types such as dates and tuples expect to come from.
            # A model reads a result by its fields' names, and may send it back so.
            by_name = arguments.keys() <= self.parameters.get("properties", {}).keys() or None
            values = self._adapter.validate_json(json.dumps(arguments), by_name=by_name)
            # An Iterable arrives as an iterator, which rules would use up before the tool sees it.
            return {name: list(value) if isinstance(value, Iterator) else value for name, value in values.items()}
        except ValidationError as error:
            raise InvalidArguments(explained(error)) from None

    @functools.cached_property
    def result_schema(self) -> dict[str, Any]:
        with contextlib.suppress(PydanticUserError):
            return (
                self._result_adapter.json_schema(by_alias=False, mode="serialization") if self._result_adapter else {}
            )
        return {}

    def load_result(self, result: Any, exact: Sequence[ExactLeaf]) -> Any:
        if self._result_adapter is None:
            return restored(result, exact)
        if exact:
            given = restored(result, exact, _with_subclasses(self._classes))
            loaded = self._result_adapter.validate_python(given, extra="ignore", by_name=True, strict=False)
        else:
            loaded = self._result_adapter.validate_json(json.dumps(result), extra="ignore", by_name=True)
        if any(map(excluded_fields, _with_subclasses(self._classes))):
            drop_excluded(loaded)
        if type(loaded) is dict and ("keys", ()) in exact and all(type(key) is str for key in loaded):
            return JsonObject(loaded)
        return list(loaded) if isinstance(loaded, Iterator) else loaded  # an iterator is true even when it is empty

    def lost_in_json(self, value: Any, exact: tuple[ExactLeaf, ...]) -> tuple[ExactLeaf, ...]:
        lost = exact if "any" in self._result_kinds or any(not is_declarable(kind) for kind, _ in exact) else ()
        if self._classes and ("union" in self._result_kinds or any(map(type.__subclasses__, self._classes))):
            with contextlib.suppress(RecursionError):
                lost += tuple(class_leaves(value))
        return lost

    @functools.cached_property
    def _result_kinds(self) -> set[str]:
        if self._result_adapter is None:
            return {"any"}
        return {kind for node in _nodes(self._result_adapter.core_schema) if isinstance(kind := node.get("type"), str)}

    @functools.cached_property
    def _classes(self) -> list[type]:
        nodes = _nodes(self._result_adapter.core_schema) if self._result_adapter else ()
        return [node["cls"] for node in nodes if node.get("type") in ("model", "dataclass")]

    @functools.cached_property
    def _result_adapter(self) -> TypeAdapter[Any] | None:
        try:
            return None if self._returns is Any else TypeAdapter(self._returns)
        except PydanticUserError:  # a plain class, which comes back as a JsonObject of its attributes
            return None


class SchemaSignature:
    context_parameters: tuple[str, ...] = ()
    returns_text = False
    result_schema: dict[str, Any] = {}  # noqa: RUF012 - never changed

    def __init__(self, name: str, description: str, parameters: dict[str, Any]) -> None:
        self._name = name
        self.description = description
        self.parameters = standard_parameters(name, parameters)

    @functools.cached_property
    def defaults(self) -> Mapping[str, Any]:
        properties = self.parameters["properties"].items()
        return {name: own["default"] for name, own in properties if isinstance(own, dict) and "default" in own}

    def lost_in_json(self, value: Any, exact: tuple[ExactLeaf, ...]) -> tuple[ExactLeaf, ...]:
        return exact

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        problems = [(error.instance_path, error.message) for error in self._validator.iter_errors(arguments)]
        if problems:
            raise InvalidArguments(listed(problems))
        return deepcopy(arguments)

    def load_result(self, result: Any, exact: Sequence[ExactLeaf]) -> Any:
        return restored(result, exact)

    @functools.cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        try:
            # Offline: a schema from elsewhere must not make us read files or other hosts.
            return jsonschema_rs.validator_for(self.parameters, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = str(error).partition("\n")[0]
            raise DefinitionError(f"The schema of tool {self._name} is not valid: {cause}") from error


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list | tuple) else ():
        yield from _nodes(inner)


def _with_subclasses(classes: Iterable[type]) -> list[type]:
    return [found for kind in classes for found in (kind, *_with_subclasses(type.__subclasses__(kind)))]


def source_of(function: Callable[..., Any]) -> Any:
    """Find the function whose hints and docstring describe a partial, a wrapper or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return function if inspect.isroutine(function) else type(function).__call__


def names_in_scope(function: Callable[..., Any]) -> dict[str, Any]:
    """Capture the local names that postponed annotations mention, before the defining frame returns."""
    source = source_of(function)
    postponed = " ".join(hint for hint in _annotations(source).values() if isinstance(hint, str))
    wanted = set(re.findall(r"\w+", postponed))
    enclosing = getattr(source, "__qualname__", "").split(".")[:-1]
    found: dict[str, Any] = {}
    frame: types.FrameType | None = sys._getframe(1)
    while wanted and enclosing and frame is not None:
        if frame.f_globals is getattr(source, "__globals__", None) and frame.f_code.co_name in enclosing:
            found = {name: frame.f_locals[name] for name in wanted if name in frame.f_locals} | found
        frame = frame.f_back
    return found


def _annotations(source: Any) -> dict[str, Any]:
    try:
        return dict(getattr(source, "__annotations__", {}))
    except NameError:  # Python 3.14 evaluates them here, perhaps before a name exists
        return {}


def _hints(source: Any, name: str, local_names: dict[str, Any]) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for parameter, annotation in getattr(source, "__annotations__", {}).items():
        holder = types.SimpleNamespace(__annotations__={parameter: annotation})
        try:
            hints |= typing.get_type_hints(holder, source.__globals__, local_names, include_extras=True)
        except NameError as error:
            if parameter not in ("return", "self"):
                raise DefinitionError(
                    f"Tool {name}: the type of `{parameter}` cannot be resolved ({error}). "
                    "Import it at run time, not only under TYPE_CHECKING."
                ) from error
    return hints


def _docstring(source: Any) -> tuple[str, dict[str, str]]:
    text = inspect.getdoc(source) or ""
    if not _DOC_SECTION.search(text):
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    return (parsed.description or "").strip(), {p.arg_name: p.description for p in parsed.params if p.description}


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (Annotated, typing.Union, types.UnionType):
        return any(map(_is_context, typing.get_args(hint)))
    return (origin or hint) is Context


def _field(hint: Any, default: Any, description: str | None) -> Any:
    own = getattr(hint, "__metadata__", ())
    notes: list[Any] = [Field(description=text) for text in own if isinstance(text, str)]
    if description and not notes and not any(getattr(note, "description", None) for note in own):
        notes.append(Field(description=description))
    if isinstance(default, FieldInfo):
        notes.append(default)
    elif default is not inspect.Parameter.empty:
        notes.append(Field(default=default))
    annotated = Annotated[hint, *notes] if notes else hint
    required = default.is_required() if isinstance(default, FieldInfo) else default is inspect.Parameter.empty
    return annotated if required else NotRequired[annotated]
