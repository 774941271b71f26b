"""Which values in a call's arguments the tool's schema gives, and which the model chose."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from talentry._support import leaves


def constants_in(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the positions of the values that the schema spells out. Positions can be stored without masking."""
    given = set(constants_of(schema))
    return tuple(at for at, value in enumerate(_values(arguments)) if value in given)


def chosen_values(arguments: Mapping[str, Any], constants: Iterable[int]) -> list[str | float]:
    """Return the texts and numbers that are not at those positions."""
    skipped = set(constants)
    return [value for at, value in enumerate(_values(arguments)) if at not in skipped and value != ""]


def _values(arguments: Mapping[str, Any]) -> list[str | float]:
    # A key can carry a value too. Sorted, so that positions do not depend on how a store orders keys.
    return sorted(leaves(dict(arguments), keys=True), key=repr)


def constants_of(schema: Any) -> Iterator[str | float]:
    """Yield the field names, defaults and enum values that a schema spells out."""
    if isinstance(schema, list):
        for item in schema:
            yield from constants_of(item)
    elif isinstance(schema, Mapping):
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, Mapping):
                yield from value
                yield from constants_of(list(value.values()))
            else:
                yield from leaves(value, keys=True) if keyword in ("default", "enum", "const") else constants_of(value)
