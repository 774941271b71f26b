"""JSON Schema and validation messages, cut down to what helps a model."""

from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from talentry._support import shortened

_MAX_PROBLEMS = 10
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


class _Lean(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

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


def json_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    schema = adapter.json_schema(schema_generator=_Lean)
    for named in (schema, *schema.get("$defs", {}).values()):
        named.pop("title", None)
    return schema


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
