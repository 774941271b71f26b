"""JSON Schema and validation messages, cut down to what helps a model."""

import threading
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic._internal import _generate_schema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault
from pydantic_core import PydanticSerializationError, core_schema

from talentry._support import shortened
from talentry.tools.flaws import is_json
from talentry.tools.foreign import with_inner
from talentry.tools.values import holds_non_finite

_MAX_PROBLEMS = 10
_allowing_typed_dicts = threading.RLock()
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


class _Lean(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        default = super().get_default_value(schema)
        return NoDefault if holds_non_finite(default) else default

    def encode_default(self, dft: Any) -> Any:
        try:
            return super().encode_default(dft)
        except (ValueError, TypeError) as error:  # such as bytes that are no text
            raise PydanticSerializationError(str(error)) from error

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        limits: dict[str, Any] = dict(schema)
        bounds = {word: float(limits[key]) for key, word in _BOUNDS.items() if limits.get(key) is not None}
        return {"type": "number", **bounds}

    def json_or_python_schema(self, schema: core_schema.JsonOrPythonSchema) -> JsonSchemaValue:
        # Pydantic marks a SecretStr, but not a Secret[T], which shows only by its serializer.
        serializer = dict(schema.get("serialization") or {}).get("function")
        is_secret = getattr(serializer, "__name__", "") == "_serialize_secret"
        return super().json_or_python_schema(schema) | ({"writeOnly": True} if is_secret else {})

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def type_adapter(hint: Any) -> TypeAdapter[Any]:
    """Return a TypeAdapter that takes `typing.TypedDict` on Python 3.11 too, at any depth."""
    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    # pydantic objects only because it cannot see the config and the validators of such a class's bases.
    with _allowing_typed_dicts:
        before, _generate_schema._SUPPORTS_TYPEDDICT = _generate_schema._SUPPORTS_TYPEDDICT, True
        try:
            return TypeAdapter(hint)
        finally:
            _generate_schema._SUPPORTS_TYPEDDICT = before


def cause_of(error: PydanticUserError) -> str:
    """Return the first sentence of pydantic's message. The others advise settings that do not apply here."""
    return error.message.partition(". ")[0]


def json_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    schema = _finite(adapter.json_schema(schema_generator=_Lean))
    for named in (schema, *schema.get("$defs", {}).values()):
        named.pop("title", None)
    return schema


def _finite(schema: dict[str, Any]) -> dict[str, Any]:
    """Leave out the bounds, examples and choices that are infinite, which would make the request invalid JSON."""
    if is_json(schema):
        return schema
    result = with_inner(schema, _finite)
    if isinstance(result.get("enum"), list):
        result["enum"] = list(filter(is_json, result["enum"]))
    return {word: value for word, value in result.items() if is_json(value)}


def dereferenced(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """Follow a top-level reference into the root's `$defs`."""
    target = root.get("$defs", {}).get(str(schema.get("$ref", "")).removeprefix("#/$defs/"))
    if not isinstance(target, dict):
        return schema
    return {**target, **{key: value for key, value in schema.items() if key != "$ref"}}


def listed(problems: list[tuple[Any, str]]) -> str:
    """Join pairs of a path and a message into one sentence of bounded length."""
    shown = [
        shortened(f"{'.'.join(map(str, path))}: {message}" if path else message, 300)
        for path, message in problems[:_MAX_PROBLEMS]
    ]
    if len(problems) > _MAX_PROBLEMS:
        shown.append(f"and {len(problems) - _MAX_PROBLEMS} more")
    return "; ".join(shown)


def explained(error: ValidationError) -> str:
    return listed([(problem["loc"], problem["msg"]) for problem in error.errors(include_url=False)])
