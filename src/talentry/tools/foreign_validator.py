"""Checks arguments against a foreign schema, some of whose keywords may have been taken out."""

import logging
from collections.abc import Iterator
from typing import Any

from talentry._support import printable
from talentry.errors import DefinitionError
from talentry.tools.flaws import unchecked_in
from talentry.tools.foreign import compile_offline, schemas_in, target_of, with_inner

logger = logging.getLogger("talentry")


def validator_for(tool: str, schema: dict[str, Any]) -> Any:
    if flaws := [f"{flaw} at #{pointer}" for pointer, inner in schemas_in(schema) if (flaw := unchecked_in(inner))]:
        logger.warning(
            "%s", printable(f"The schema of tool {tool} has flaws, which are not checked: {'; '.join(flaws)}")
        )
        schema = _allowing_for_flaws(schema, schema)
    try:
        return compile_offline(schema)
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        raise DefinitionError(f"The schema of tool {tool} is not valid: {cause}.") from error


def problems_in(validator: Any, arguments: dict[str, Any]) -> list[tuple[Any, str]]:
    """Return the path and the message of each thing that is wrong."""
    return [
        (error.instance_path, "it cannot be given" if type(error.kind).__name__ == "FalseSchema" else error.message)
        for error in validator.iter_errors(arguments)
    ]


def _allowing_for_flaws(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the keywords that would refuse good values, because a schema in them now matches too much."""

    def is_flawed(inner: Any) -> bool:
        return any(map(unchecked_in, _reachable(inner, root)))

    result = with_inner(schema, lambda inner: _allowing_for_flaws(inner, root))
    instead = []
    if is_flawed(schema.get("not")):
        del result["not"]
    if is_flawed(schema.get("contains")):
        result.pop("maxContains", None)
    if is_flawed(schema.get("if")):
        met = {"allOf": [result.pop("if"), result.pop("then", True)]}
        instead.append({"anyOf": [met, result.pop("else", True)]})
    if any(flawed := list(map(is_flawed, schema.get("oneOf", ())))):
        branches = list(zip(result.pop("oneOf"), flawed, strict=True))
        sound = [branch for branch, has_flaw in branches if not has_flaw]
        loose = [branch for branch, has_flaw in branches if has_flaw]
        instead.append({"anyOf": [*loose, {"oneOf": sound}] if sound else loose})
    return result | ({"allOf": [*result.get("allOf", ()), *instead]} if instead else {})


def _reachable(schema: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    waiting, seen = [schema], set()
    while waiting:
        for _, inner in schemas_in(waiting.pop()):
            yield inner
            if (reference := inner.get("$ref")) and reference not in seen:
                seen.add(reference)
                waiting.append(target_of(reference, root))
