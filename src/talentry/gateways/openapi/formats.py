"""A spec as JSON values, whether it comes as JSON, as YAML or as a dict."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from talentry._support import described
from talentry.errors import DefinitionError

MAX_NESTING = 200
_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_ALIAS_GROWTH, _ALIAS_ALLOWANCE = 20, 200_000


class _Loader(yaml.CSafeLoader):
    """A loader of JSON's types only, as in OpenAPI: `no`, `12:30`, `2024-01-01` and every key are text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + kind, re.compile(f"(?:{pattern})$")) for kind, pattern in _SCALARS.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}


for _kind in ("timestamp", "binary"):
    _Loader.add_constructor(_TAG + _kind, lambda _, node: node.value)


def parsed(data: bytes, label: str) -> Any:
    try:
        return json.loads(data)
    except RecursionError:
        raise DefinitionError(f"{label} is nested more than {MAX_NESTING} deep.") from None
    except ValueError:
        pass  # YAML's error also says where JSON is broken
    try:
        _check_size(data, label)
        return yaml.load(data, _Loader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise DefinitionError(f"{label} is neither JSON nor YAML: {cause}") from None
    except DefinitionError:
        raise
    except (ValueError, KeyError, AttributeError) as error:  # as for `!!int many`
        raise DefinitionError(f"{label} has a value that does not fit its YAML type: {described(error)}") from None


def as_json_values(spec: Mapping[str, Any], label: str) -> Any:
    """Convert a dict to JSON values. One from `yaml.safe_load` may hold dates, and keys that are numbers."""
    try:
        return to_jsonable_python(dict(spec))
    except (ValueError, TypeError) as error:
        raise DefinitionError(f"{label} holds what JSON cannot: {error}") from None


def _check_size(data: bytes, label: str) -> None:
    """Reject YAML that is too deep or large before loading it: the C loader recurses, and aliases multiply."""
    size, limit = 0, _ALIAS_ALLOWANCE + _ALIAS_GROWTH * len(data)
    begun: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(data, _Loader):
        size += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, size))
            sizes[event.anchor] = limit  # for an alias inside its own anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            sizes[anchor] = size - start
        if len(begun) > MAX_NESTING:
            raise DefinitionError(f"{label} is nested more than {MAX_NESTING} deep.")
        if size > limit:
            raise DefinitionError(f"The YAML aliases of {label} expand too far. Use $ref instead.")
