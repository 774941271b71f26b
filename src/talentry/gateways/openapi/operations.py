"""Reads the operations of Swagger 2 and OpenAPI 3 into one form."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from talentry.gateways.openapi.schemas import Schemas, is_binary
from talentry.gateways.openapi.spec import InvalidOperation, Spec

METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "trace", "query")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_NOT_SCHEMA = {"name", "in", "required", "allowEmptyValue", "collectionFormat"}
_PLAIN_OBJECT = {"type", "properties", "required", "description", "example", "examples"}
_CLOSING = ("additionalProperties", "unevaluatedProperties")


class Route(NamedTuple):
    name: str
    method: str
    path: str
    details: dict[str, Any]
    """The spec's operation, with what it inherits from its path."""

    @property
    def line(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def tags(self) -> list[str]:
        return [str(tag) for tag in self.details.get("tags") or ()]


class Parameter(NamedTuple):
    name: str
    place: str
    style: str = "form"
    """One of OpenAPI's styles, or `json`."""
    explode: bool = True


@dataclass
class RequestBody:
    media_type: str
    is_required: bool
    argument: str | None = None
    """The tool argument that holds the whole body. Without one, the body's fields are arguments themselves."""
    fields: dict[str, Parameter] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The media type of each field that holds files."""


@dataclass
class Operation:
    route: Route
    parameters: dict[str, Parameter] = field(default_factory=dict)
    """The parameters, by the name of the tool's argument."""
    body: RequestBody | None = None
    properties: dict[str, Any] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)

    @property
    def description(self) -> str:
        details = self.route.details
        texts = dict.fromkeys(str(details.get(key) or "").strip() for key in ("summary", "description"))
        return "\n".join(filter(None, [*texts, self.route.line, "Deprecated." if details.get("deprecated") else ""]))

    def add_argument(self, name: str, place: str, schema: Any, is_required: bool) -> str:
        while name in self.properties:
            name = f"{place}_{name}"
        self.properties[name] = schema
        self.required += [name] if is_required else []
        return name


def routes_in(spec: Spec, skipped: dict[str, str]) -> Iterator[Route]:
    taken: set[str] = set()
    for path, listed in (spec.root.get("paths") or {}).items():
        try:
            item = {} if path.startswith("x-") else spec.followed(listed) or {}
        except InvalidOperation as error:
            skipped[path] = str(error)
            continue
        usual = {method: details for method, details in item.items() if method.lower() in METHODS}
        for method, details in (usual | (item.get("additionalOperations") or {})).items():
            if isinstance(details, dict):
                by_path = "_".join([method.lower(), *re.findall(r"[^\W_]+", path)])
                name = re.sub(r"\s+", "_", str(details.get("operationId") or "").strip()) or by_path
                name = by_path if name in taken else name
                while name in taken:
                    name += "_"
                taken.add(name)
                parameters = [*(item.get("parameters") or ()), *(details.get("parameters") or ())]
                inherited = {"parameters": parameters, "servers": details.get("servers") or item.get("servers")}
                yield Route(name, method.upper(), path, details | inherited)


class OperationReader:
    """A reader of operations. `is_reserved(place, name)` says which parameters the model may not give."""

    def __init__(self, spec: Spec, schemas: Schemas, is_reserved: Callable[[str, str], bool]) -> None:
        self._spec, self._schemas, self._is_reserved = spec, schemas, is_reserved

    def read(self, route: Route) -> Operation:
        operation = Operation(route)
        implied = [{"name": name, "in": "path", "type": "string"} for name in PLACEHOLDER.findall(route.path)]
        given = [*implied, *map(self._spec.followed, route.details["parameters"])]
        if not all(isinstance(one, dict) and one.keys() >= {"name", "in"} for one in given):
            raise InvalidOperation("a parameter lacks `name` or `in`")
        declared = list({(one["in"], one["name"]): one for one in given}.values())
        for one in declared:
            if one["in"] not in ("body", "formData") and not self._is_reserved(one["in"], str(one["name"])):
                self._add_parameter(operation, one)
        body = self._swagger_body(route, declared) or self._spec.followed(route.details.get("requestBody"))
        if body and body.get("content"):
            self._add_body(operation, body)
        return operation

    def _add_parameter(self, operation: Operation, given: dict[str, Any]) -> None:
        kind, content = next(iter((given.get("content") or {}).items()), ("", None))
        content = self._spec.followed(content)
        schema = self._schemas.converted((content or given).get("schema") or _swagger_schema(given))
        described = schema | ({"description": str(given["description"])} if given.get("description") else {})
        parameter = self._styled(str(given["name"]), given["in"], given)
        is_required = bool(given.get("required")) or parameter.place == "path"
        argument = operation.add_argument(parameter.name, parameter.place, described, is_required)
        if parameter.place != "querystring":
            operation.parameters[argument] = parameter._replace(style="json") if content else parameter
        elif kind.startswith(FORM):
            operation.parameters[argument] = Parameter(parameter.name, "query")
        else:
            raise InvalidOperation(f"its whole query is written as {kind}, and only a form is supported there")

    def _styled(self, name: str, place: str, given: dict[str, Any]) -> Parameter:
        usual = "simple" if place in ("path", "header") else "form"
        if self._spec.is_swagger:
            joining = given.get("collectionFormat", "csv")
            return Parameter(name, place, _SWAGGER_STYLES.get(joining, usual), joining == "multi")
        style = given.get("style", usual)
        return Parameter(name, place, style, given.get("explode", style == "form"))

    def _swagger_body(self, route: Route, declared: list[dict[str, Any]]) -> dict[str, Any] | None:
        """Convert Swagger 2's body or form parameters to an OpenAPI 3 request body."""
        consumes = route.details.get("consumes") or self._spec.root.get("consumes") or ["application/json"]
        for one in declared:
            if one["in"] == "body":
                return {**one, "content": {kind: {"schema": one.get("schema")} for kind in consumes}}
        fields = {one["name"]: one for one in declared if one["in"] == "formData"}
        if not fields:
            return None
        required = [name for name, one in fields.items() if one.get("required")]
        properties = {name: _swagger_schema(one) for name, one in fields.items()}
        has_file = any(one.get("type") == "file" for one in fields.values())
        kind = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
        media = {"schema": {"type": "object", "properties": properties, "required": required}, "encoding": fields}
        return {"required": bool(required), "content": {kind: media}}

    def _add_body(self, operation: Operation, given: dict[str, Any]) -> None:
        kind = min(given["content"], key=_preference)
        media = self._spec.followed(given["content"][kind]) or {}
        if isinstance(whole := media.get("schema"), dict) and isinstance(whole.get("$ref"), str):
            self._spec.target(whole["$ref"])  # raises if nothing is known of the body
        body = operation.body = RequestBody(_one_of(kind), bool(given.get("required")))
        is_bytes = not media.get("schema") and is_binary(kind)  # how OpenAPI 3.1 says it
        schema = self._schemas.converted({"format": "binary"} if is_bytes else media.get("schema"))
        resolved = self._schemas.resolve(schema)
        is_structured = is_json(body.media_type) or kind.startswith((FORM, "multipart/"))
        if not is_structured and resolved.get("format") != "binary":
            schema = resolved = {"type": "string", "description": f"The body, as {kind}."}
        elif "*" in kind and resolved.get("format") == "binary":
            body.media_type = "application/octet-stream"

        encodings = media.get("encoding") or {}
        for name, inner in self._fields_of(resolved).items():
            body.fields[name] = self._styled(name, "body", encodings.get(name, {}))
            if self._holds_files(inner):
                body.files[name] = encodings.get(name, {}).get("contentType", "")
        if spread := _as_arguments(self._schemas.all_of(resolved), operation, body):
            operation.properties |= spread["properties"]
            operation.required += spread["required"]
        else:
            described = {"description": str(given["description"])} if given.get("description") else {}
            body.argument = operation.add_argument("body", "request", schema | described, body.is_required)

    def _fields_of(self, schema: dict[str, Any]) -> dict[str, Any]:
        return _joined_properties(self._parts(schema))

    def _holds_files(self, schema: Any) -> bool:
        parts = self._parts(schema)
        items = [self._schemas.resolve(part.get("items")) for part in parts]
        return any(part.get("format") == "binary" for part in parts + items)

    def _parts(self, schema: Any) -> list[dict[str, Any]]:
        parts = self._schemas.all_of(schema)
        choices = [choice for part in parts for word in ("anyOf", "oneOf") for choice in part.get(word, ())]
        return parts + [part for choice in choices for part in self._schemas.all_of(choice)]


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def _one_of(kinds: str) -> str:
    """Return one concrete media type for a range, such as `*/*`."""
    return kinds if "*" not in kinds else "text/plain" if kinds.startswith("text/") else "application/json"


def _preference(media_type: str) -> int:
    """Rank a media type; lower is better. Of the patch formats, merge-patch is the one that looks like the record."""
    kind = media_type.partition(";")[0].strip().lower()
    order = ["application/json", "application/merge-patch+json", "+json", "*/*", FORM, MULTIPART]
    return next((rank for rank, ending in enumerate(order) if kind.endswith(ending)), len(order))


def _swagger_schema(parameter: dict[str, Any]) -> dict[str, Any]:
    """Return the schema that Swagger 2 writes inline in a parameter."""
    return {word: value for word, value in parameter.items() if word not in _NOT_SCHEMA} if "type" in parameter else {}


def _joined_properties(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the properties that can be written. One that several parts declare has to meet each declaration."""
    declared: dict[str, list[Any]] = {}
    for part in parts:
        for name, schema in part.get("properties", {}).items():
            declared.setdefault(name, []).append(schema)
    return {name: _all(schemas) for name, schemas in declared.items() if False not in schemas}


def _all(schemas: list[Any]) -> Any:
    first, *others = schemas
    if all(other == first for other in others):
        return first
    notes = {w: one[w] for one in schemas if isinstance(one, dict) for w in ("description", "default") if w in one}
    return {"allOf": schemas, **notes}


def _as_arguments(parts: list[dict[str, Any]], operation: Operation, body: RequestBody) -> dict[str, Any] | None:
    """Return a body as one object, if its fields can become arguments without loss. That lets rules name them."""
    fields = _joined_properties(parts)
    required = list(dict.fromkeys(name for part in parts for name in part.get("required", ())))
    is_plain = all(
        word in _PLAIN_OBJECT or (word in _CLOSING and value is False) for part in parts for word, value in part.items()
    )
    is_unambiguous = not fields.keys() & operation.properties.keys() and (body.is_required or not required)
    if any(part.get("properties") for part in parts) and is_plain and is_unambiguous and set(required) <= fields.keys():
        return {"properties": fields, "required": required}
    return None
