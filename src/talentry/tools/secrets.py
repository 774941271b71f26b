"""Finds the arguments that a tool's schema marks as secret, with `format: password` or `writeOnly`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_SAME_VALUE = (
    "allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems", "contains", "additionalItems",
    "unevaluatedItems", "additionalProperties", "unevaluatedProperties",
)  # fmt: skip
"""The words whose schemas describe the same value, or parts of it that have no name."""


class SecretArguments(NamedTuple):
    """The names of a schema's properties, at any depth. A list or a mapping of secrets is one secret."""

    names: tuple[str, ...] = ()
    """The secret ones. `*` stands for all."""
    holders: frozenset[str] = frozenset()
    """Those of objects that have a secret inside."""
    known: frozenset[str] = frozenset()

    def stray(self, arguments: Any) -> Iterator[str]:
        """Yield the names under which a model may have put a secret by mistake."""
        for name, value in arguments.items():
            if name not in self.known:
                yield name
            elif name in self.holders:
                for item in value if isinstance(value, list) else [value]:
                    yield from self.stray(item) if isinstance(item, dict) else [name] * (item is not None)


def secret_arguments(parameters: Mapping[str, Any]) -> SecretArguments:
    marked = {"*"} if _is_marked(list(_schemas_of(parameters, parameters))) else set()
    inside: dict[str, set[str]] = {}
    unread, seen = list(_properties(list(_schemas_of(parameters, parameters)))), set()
    while unread:
        name, schema = unread.pop()
        if (name, id(schema)) not in seen:
            seen.add((name, id(schema)))
            schemas = list(_schemas_of(schema, parameters))
            marked.update([name] * _is_marked(schemas))
            unread += (own := list(_properties(schemas)))
            inside.setdefault(name, set()).update(inner for inner, _ in own)
    holders: set[str] = set()
    while more := {name for name, own in inside.items() if own & marked or own & holders} - holders:
        holders |= more
    return SecretArguments(tuple(sorted(marked)), frozenset(holders), frozenset(inside if marked else ()))


def _is_marked(schemas: list[Mapping[str, Any]]) -> bool:
    return any(schema.get("format") == "password" or schema.get("writeOnly") is True for schema in schemas)


def _properties(schemas: list[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    for schema in schemas:
        yield from named.items() if isinstance(named := schema.get("properties"), Mapping) else ()


def _schemas_of(schema: Any, root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield a value's schema, and all that it refers to or is made of, short of its properties."""
    unread, seen = [schema], set()
    while unread:
        if isinstance(schema := unread.pop(), list):
            unread += schema
        elif isinstance(schema, Mapping) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            unread += (schema[word] for word in _SAME_VALUE if word in schema)
            for word in ("patternProperties", "dependentSchemas"):
                unread += named.values() if isinstance(named := schema.get(word), Mapping) else ()
            unread += [_referred(schema["$ref"], root)] if "$ref" in schema else ()


def _referred(reference: object, root: Mapping[str, Any]) -> Any:
    found: Any = root
    for step in str(reference).split("/")[1:]:
        found = {str(at): item for at, item in enumerate(found)} if isinstance(found, list) else found
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, Mapping) else None
    return found
