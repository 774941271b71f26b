"""A call's arguments as the parts of an HTTP request."""

import base64
import json
import mimetypes
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from talentry.errors import ToolError
from talentry.gateways.openapi.operations import FORM, PLACEHOLDER, Operation, Parameter, RequestBody, is_json

_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}
_PATH_CHARACTERS = "/%:@!$&'()*+,;={}"
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)

QueryPairs = list[tuple[str, str]]


@dataclass(repr=False)
class EncodedRequest:
    """An HTTP request whose path, query and cookies are percent-encoded."""

    method: str
    path: str = ""
    query: QueryPairs = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    cookies: QueryPairs = field(default_factory=list)
    body: bytes | None = None


def request_for(operation: Operation, arguments: Mapping[str, Any], slashes_in_paths: bool) -> EncodedRequest:
    """Build the request for a call. Raise ToolError for an argument that cannot be sent as it was given."""
    request, segments = EncodedRequest(operation.route.method), {}
    for argument, parameter in operation.parameters.items():
        value = arguments.get(argument)
        if parameter.place == "path":
            segments[parameter.name] = _segment(parameter, value, slashes_in_paths)
        elif value is None:
            continue
        elif parameter.place == "header":
            request.headers[parameter.name] = _header(parameter, value)
        else:
            pairs = _pairs(parameter, value)
            _check_keys(operation, parameter, pairs)
            (request.cookies if parameter.place == "cookie" else request.query).extend(pairs)

    # Some specs tell operations on one path apart by a fixed query, or by a fragment that is never sent.
    path, _, fixed = operation.route.path.partition("#")[0].partition("?")
    for key, _, template in (pair.partition("=") for pair in fixed.split("&") if pair):
        if "{" not in key and key not in dict(request.query):
            request.query.append((key, PLACEHOLDER.sub(lambda found: segments[found[1]], template)))
    pieces = PLACEHOLDER.split("/" + path.removeprefix("/"))
    request.path = "".join(segments[p] if at % 2 else quote(p, _PATH_CHARACTERS) for at, p in enumerate(pieces))
    if any(unquote(step).partition(";")[0] in (".", "..") for step in request.path.split("/")):
        raise ToolError("A path argument cannot be `.` or `..`.")
    if operation.body:
        _add_body(request, operation.body, arguments)
    return request


def encoded(value: Any) -> str:
    return quote(_text(value), safe="")


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # JSON Schema takes 7.0 for an integer, and servers do not
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _joined(parameter: Parameter, value: Any, separator: str, write: Callable[[Any], str] = encoded) -> str:
    if parameter.style == "json":
        return write(json.dumps(value, separators=(",", ":")))
    if isinstance(value, dict):
        between = "=" if parameter.explode else separator
        return separator.join(f"{write(key)}{between}{write(item)}" for key, item in value.items())
    return separator.join(map(write, value if isinstance(value, list) else [value]))


def _pairs(parameter: Parameter, value: Any) -> QueryPairs:
    if parameter.style == "deepObject":
        return [(encoded(key), encoded(leaf)) for key, leaf in _bracketed(parameter.name, value)]
    if parameter.explode and parameter.style != "json" and isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else [(parameter.name, value)]
        spread = [(key, item) for key, given in items for item in (given if isinstance(given, list) else [given])]
        return [(encoded(key), encoded(item)) for key, item in spread if item is not None]
    return [(encoded(parameter.name), _joined(parameter, value, _SEPARATORS.get(parameter.style, ",")))]


def _check_keys(operation: Operation, parameter: Parameter, pairs: QueryPairs) -> None:
    """Raise if an object's key names another parameter, which would bypass that one's schema and rules."""
    others = {p.name for p in operation.parameters.values() if p.place == parameter.place} - {parameter.name}
    if taken := others.intersection(unquote(key) for key, _ in pairs):
        raise ToolError(f"{', '.join(sorted(taken))} cannot be given inside {parameter.name}.")


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, value


def _segment(parameter: Parameter, value: Any, slashes: bool) -> str:
    plain = _joined(parameter, value, _SEPARATORS.get(parameter.style, ","))
    steps = re.split(r"[/\\]", unquote(plain))
    if value is None or not plain:
        raise ToolError(f"{parameter.name} is part of the path, and cannot be empty.")
    # Encoding is not enough: many servers decode %2F before they choose a route.
    if len(steps) > 1 and (not slashes or {"", ".", ".."}.intersection(steps)):
        raise ToolError(f"{parameter.name} is one segment of the path, and cannot hold this slash.")
    if parameter.style == "label":
        return "." + _joined(parameter, value, "." if parameter.explode else ",")
    if parameter.style == "matrix":
        return "".join(f";{key}={item}" for key, item in _pairs(parameter, value))
    return plain


def _header(parameter: Parameter, value: Any) -> str:
    text = _joined(parameter, value, unquote(_SEPARATORS.get(parameter.style, ",")), _text)
    if not text.replace("\t", " ").isprintable():
        raise ToolError(f"{parameter.name} is a header, and cannot hold a line break or a control character.")
    return text


def _add_body(request: EncodedRequest, body: RequestBody, arguments: Mapping[str, Any]) -> None:
    fields = {name: value for name, value in arguments.items() if name in body.fields}
    value: Any = arguments.get(body.argument) if body.argument else fields
    if not body.is_required and (value is None if body.argument else not fields):
        return
    kind = body.media_type
    if kind.startswith((FORM, "multipart/")) and not isinstance(value, dict):
        raise ToolError("The body is a form, so it has to be an object.")
    if is_json(kind):
        request.body = json.dumps(value).encode()
    elif kind.startswith(FORM):
        pairs = (pair for name, item in value.items() for pair in _form_pairs(body, name, item))
        request.body = "&".join(map("=".join, pairs)).encode()
    elif kind.startswith("multipart/"):
        boundary = secrets.token_hex(16)
        parts = [f"--{boundary}\r\n".encode() + part + b"\r\n" for part in _parts(body, value)]
        request.body = b"".join([*parts, f"--{boundary}--\r\n".encode()])
        kind = f"{kind.partition(';')[0]}; boundary={boundary}"
    else:
        request.body = _content(value)
    request.headers["Content-Type"] = kind


def _form_pairs(body: RequestBody, name: str, value: Any) -> QueryPairs:
    parameter = body.fields.get(name, Parameter(name, "body"))
    if isinstance(value, dict) and parameter.style == "form":  # spread out, its keys could pass for other fields
        parameter = parameter._replace(style="json")
    return [] if value is None else _pairs(parameter, value)


def _parts(body: RequestBody, fields: Mapping[str, Any]) -> Iterator[bytes]:
    for name, value in fields.items():
        parameter = body.fields.get(name, Parameter(name, "body"))
        if isinstance(value, list) and not parameter.explode and name not in body.files:
            value = _joined(parameter, value, unquote(_SEPARATORS.get(parameter.style, ",")), _text)
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            head = f"Content-Disposition: form-data; name={_quoted(name)}"
            if name in body.files:
                filename = (item.get("filename") if isinstance(item, dict) else None) or name
                declared = body.files[name] if _MEDIA_TYPE.fullmatch(body.files[name]) else None
                kind = declared or mimetypes.guess_type("file." + filename.rpartition(".")[2])[0]
                head += f"; filename={_quoted(filename)}\r\nContent-Type: {kind or 'application/octet-stream'}"
            elif isinstance(item, dict | list):
                head += "\r\nContent-Type: application/json"
            yield f"{head}\r\n\r\n".encode() + (_content(item) if name in body.files else _text(item).encode())


def _quoted(name: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: encoded(found[0]), name) + '"'


def _content(file: Any) -> bytes:
    if not isinstance(file, dict):
        return _text(file).encode()
    if ("text" in file) == ("base64" in file):
        raise ToolError("A file needs its content, in either `text` or `base64`.")
    try:
        return _text(file["text"]).encode() if "text" in file else base64.b64decode(file["base64"], validate=True)
    except ValueError as error:
        raise ToolError(f"The file's base64 is not valid: {error}.") from None
