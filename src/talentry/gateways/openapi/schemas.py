"""A spec's schemas as JSON Schema for requests. Each is converted once, however many operations share it."""

import json
import re
from collections.abc import Iterable
from typing import Any

from talentry.gateways.openapi.spec import InvalidOperation, Spec
from talentry.tools.foreign import MAX_SCHEMA_NESTING, standard, with_inner

_DEFINITIONS = "#/$defs/"
_IGNORED = {"xml", "externalDocs", "discriminator", "title", "readOnly", "$id", "$schema", "$defs"}
_BINARY = ("image/", "audio/", "video/", "application/octet-stream", "application/pdf", "application/zip")
_FILE = {
    "type": ["string", "object"],
    "description": "A file: its text, or an object. It is never a path.",
    "properties": {"filename": {"type": "string"}, "text": {"type": "string"}, "base64": {"type": "string"}},
    "additionalProperties": False,
    "format": "binary",
}


class Schemas:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.definitions: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._uses: dict[str, list[str]] = {}
        self._checked: set[str] = set()

    def converted(self, schema: Any) -> dict[str, Any]:
        """Convert a schema and all that it refers to. Raise InvalidOperation if a reference cannot be resolved."""
        uses: list[str] = []
        result = self._convert(schema, uses, 0)
        self._checked.update(self._reachable(uses, self._checked))
        return result

    def definitions_for(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Return the definitions that a converted schema refers to, directly or not."""
        uses: list[str] = []

        def note(inner: dict[str, Any]) -> None:
            uses.extend([inner["$ref"].removeprefix(_DEFINITIONS)] if "$ref" in inner else ())
            with_inner(inner, note)

        note(schema)
        return {name: self.definitions[name] for name in self._reachable(uses, set())}

    def resolve(self, schema: Any) -> dict[str, Any]:
        """Return a converted schema with its top-level `$ref` resolved."""
        seen = set()
        while isinstance(schema, dict) and (reference := schema.get("$ref")) and reference not in seen:
            seen.add(reference)
            target = self.definitions[reference.removeprefix(_DEFINITIONS)]
            beside = {word: value for word, value in schema.items() if word != "$ref"}
            if beside.keys() & target.keys() - {"description", "type", "default"}:
                break  # both hold, so neither may overwrite the other
            schema = target | beside
        return schema if isinstance(schema, dict) else {}

    def _reachable(self, uses: Iterable[str], known: set[str]) -> list[str]:
        found: dict[str, None] = {}
        waiting = list(uses)
        for name in waiting:
            if name not in found and name not in known:
                found[name] = None
                if name not in self._uses:
                    inner: list[str] = []
                    self.definitions[name] = self._convert(self._spec.target(self._references[name]), inner, 0)
                    self._uses[name] = inner
                waiting += self._uses[name]
        return list(found)

    def _convert(self, schema: Any, uses: list[str], depth: int) -> dict[str, Any]:
        if not isinstance(schema, dict):
            return {"not": {}} if schema is False else {}
        if depth > MAX_SCHEMA_NESTING:
            raise InvalidOperation(f"a schema is nested more than {MAX_SCHEMA_NESTING} deep")
        if _is_file(schema):
            return _FILE | {"description": f"{schema.get('description', '')} {_FILE['description']}".strip()}
        kept = {word: value for word, value in schema.items() if _is_kept(word)}
        if isinstance(reference := kept.pop("$ref", None), str):
            uses.append(self._name_for(reference))
            kept["$ref"] = _DEFINITIONS + uses[-1]
        if kept.get("format") == "int-or-string":
            kept["type"] = ["integer", "string"]
        if "discriminator" in schema and "oneOf" in kept and "anyOf" not in kept:
            kept["anyOf"] = kept.pop("oneOf")  # its branches may overlap, since a property chooses among them
        if kept.get("type") == "string" and isinstance(kept.get("enum"), list):  # left unquoted in YAML
            kept["enum"] = [json.dumps(one) if isinstance(one, int | float) else one for one in kept["enum"]]
        if not isinstance(kept.get("examples", []), list):
            del kept["examples"]
        if isinstance(kept.get("required"), list):
            kept["required"] = [name for name in kept["required"] if not self._is_set_by_server(schema, name)]
        return standard(kept, lambda inner: self._convert(inner, uses, depth + 1))

    def _is_set_by_server(self, schema: dict[str, Any], name: str) -> bool:
        """Return whether the property is read-only, and so required only in responses."""
        inner = (schema.get("properties") or {}).get(name)
        if isinstance(inner, dict) and "readOnly" not in inner and isinstance(inner.get("$ref"), str):
            inner = self._spec.target(inner["$ref"])
        return isinstance(inner, dict) and inner.get("readOnly") is True

    def _name_for(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII) or "schema"
            while name in self._references:
                name += f"_{len(self._references)}"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]


def is_binary(media_type: str) -> bool:
    return media_type.startswith(_BINARY)


def _is_file(schema: dict[str, Any]) -> bool:
    is_bytes = schema.get("format") == "binary" or schema.get("contentEncoding") == "binary"
    is_media = is_binary(str(schema.get("contentMediaType"))) and "contentEncoding" not in schema
    return is_bytes or is_media or schema.get("type") == "file"


def _is_kept(word: str) -> bool:
    return word == "x-nullable" or not (word in _IGNORED or word.startswith("x-"))
