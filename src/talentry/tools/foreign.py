"""Schemas as others publish them, in standard JSON Schema."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from talentry.errors import DefinitionError

MAX_SCHEMA_NESTING = 64
_SPELLINGS = {
    "object": "object dict map hashmap",
    "array": "array list tuple set arraylist",
    "string": "string str char text file",
    "integer": "integer int long short int32 int64 bigint",
    "number": "number float double decimal",
    "boolean": "boolean bool",
    "null": "null none",
}
_TYPES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "allOf", "anyOf", "oneOf", "not"}
    | {"if", "then", "else", "additionalProperties", "unevaluatedProperties", "propertyNames"}
)
_HOLD_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


def standard_parameters(tool: str, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """Copy a tool's schema into standard form. One that names its dialect in `$schema` stays as it is."""

    def convert(schema: dict[str, Any], depth: int) -> dict[str, Any]:
        if depth > MAX_SCHEMA_NESTING:
            raise DefinitionError(f"The schema of tool {tool} is nested more than {MAX_SCHEMA_NESTING} deep.")
        return standard(schema, lambda inner: convert(inner, depth + 1))

    if not isinstance(parameters, Mapping | None):
        raise DefinitionError(f"The parameters of tool {tool} are a {type(parameters).__name__}, not a JSON Schema.")
    given = dict(parameters or {})
    return {"type": "object", "properties": {}, **(deepcopy(given) if "$schema" in given else convert(given, 0))}


def standard(schema: dict[str, Any], convert: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """Convert one level of a schema, and each schema inside it with `convert`."""
    result = with_inner(schema, convert)
    _repair_type(result)
    _repair_required(result, schema)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(result.get(exclusive), bool) and result.pop(exclusive) and bound in result:
            result[exclusive] = result.pop(bound)
    if isinstance(result.get("items"), list):
        result["prefixItems"], result["items"] = result["items"], result.pop("additionalItems", {})
    choices, items = result.get("enum"), result.get("items", {})
    is_misplaced = isinstance(choices, list) and not any(isinstance(choice, list) for choice in choices)
    if result.get("type") == "array" and is_misplaced and isinstance(items, dict):
        result["items"] = {"enum": result.pop("enum"), **items}
    marks = [result.pop(mark) for mark in ("nullable", "x-nullable") if mark in result]
    return _or_null(result) if True in marks or ("type" in result and result.get("default", ...) is None) else result


def with_inner(schema: dict[str, Any], convert: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """Copy a schema, converting each schema that stands directly inside it."""

    def one(inner: Any) -> Any:
        return convert(inner) if isinstance(inner, dict) else inner

    result: dict[str, Any] = {}
    for word, value in schema.items():
        if word in _HOLD_SCHEMAS:
            result[word] = [one(inner) for inner in value] if isinstance(value, list) else one(value)
        elif word in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            result[word] = {name: one(inner) for name, inner in value.items()}
        else:
            result[word] = deepcopy(value) if isinstance(value, dict | list) else value
    return {word: value for word, value in result.items() if value is not None or word in ("default", "const")}


def _repair_type(schema: dict[str, Any]) -> None:
    given = schema.get("type", "any")
    spellings = [str(name).lower() for name in (given if isinstance(given, list) else [given])]
    # A name that is not known stays, for the validator to report.
    names = list(dict.fromkeys(_TYPES.get(spelling, spelling) for spelling in spellings))
    if "any" in names or "" in names:
        schema.pop("type", None)
    else:
        schema["type"] = names if len(names) != 1 else names[0]


def _repair_required(result: dict[str, Any], given: dict[str, Any]) -> None:
    """Move `required: true` from properties to their object's list."""
    if isinstance(result.get("required"), bool):
        del result["required"]
    properties = given.get("properties")
    listed = properties.items() if isinstance(properties, dict) else ()
    if marked := [name for name, inner in listed if isinstance(inner, dict) and inner.get("required") is True]:
        result["required"] = list(dict.fromkeys([*result.get("required", ()), *marked]))


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        notes: dict[str, Any] = {word: schema.pop(word) for word in ("description", "default") if word in schema}
        return {"anyOf": [schema, {"type": "null"}], **notes}
    if isinstance(kinds := schema.get("type"), str | list) and "null" not in kinds:
        schema["type"] = [kinds, "null"] if isinstance(kinds, str) else [*kinds, "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"].append(None)
    return schema
