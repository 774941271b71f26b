"""Checks of a rule against a tool's schema, which find before any call that it cannot work on that tool."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from talentry._support import names
from talentry.rules.references import Pairs
from talentry.tools.rule import Link, Rule
from talentry.tools.schema import dereferenced
from talentry.tools.tool import Tool

Schema = dict[str, Any]
_MAX_DEPTH = 6
"""How deep schemas are followed, since they may refer to themselves."""


class SchemaCheckedRule(Rule):
    @abstractmethod
    def schema_problem(self, tool: Tool, known: Mapping[str, Tool]) -> str | None:
        """Return why the rule cannot work on `tool`, as the rest of a sentence. Its names have been checked."""


def never_equal(tool: Tool, compared: Iterable[tuple[Link, Pairs]], known: Mapping[str, Tool]) -> str | None:
    """Report compared arguments with no type in common: they would lock `after` for good, and disable `never_after`."""
    for link, pairs in compared:
        for ours, theirs in pairs if link.tool in known else ():
            here, there = json_types(tool, ours), json_types(known[link.tool], theirs)
            if here and there and here.isdisjoint(there):
                return (
                    f"compares `{ours}` ({' or '.join(sorted(here))}) with `{theirs}` of {link.tool} "
                    f"({' or '.join(sorted(there))}), which are never equal. Give them one type, or use only_if."
                )
    return None


def json_types(tool: Tool, argument: str) -> set[str]:
    """Return the argument's JSON types other than null; none if the schema leaves them open."""
    schema = tool.parameters.get("properties", {}).get(argument)
    declared = [names(choice.get("type")) for choice in _choices(schema, tool.parameters)]
    kinds = {"number" if kind == "integer" else kind for listed in declared for kind in listed}
    return kinds - {"null"} if all(declared) else set()


def fields_of(schemas: Iterable[Any], root: Schema) -> tuple[dict[str, list[Any]], bool]:
    """Return the fields declared by these objects or lists of objects, and whether they may have others."""
    fields: dict[str, list[Any]] = {}
    is_open = False
    for choice in (choice for schema in schemas for choice in _choices(schema, root, into_lists=True)):
        for name, field in choice.get("properties", {}).items():
            fields.setdefault(name, []).append(field)
        may_be_object = "object" in names(choice.get("type", "object"))
        is_open |= may_be_object and bool(choice.get("additionalProperties", "properties" not in choice))
        is_open |= "allOf" in choice or "patternProperties" in choice
    return fields, is_open


def _choices(schema: Any, root: Schema, into_lists: bool = False, depth: int = 0) -> Iterator[Schema]:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        yield {}
        return
    schema = dereferenced(schema, root)
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if into_lists and "array" in names(schema.get("type")):
        inner.append(schema.get("items"))
    if not inner or "properties" in schema:
        yield schema
    for each in inner:
        yield from _choices(each, root, into_lists, depth + 1)
