"""A spec and the documents that it may refer to."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from talentry.errors import DefinitionError
from talentry.gateways.openapi.formats import as_json_values, parsed

Location: TypeAlias = str | os.PathLike[str]
MAX_SPEC_BYTES = 128 * 2**20
_MAX_DOCUMENTS = 10_000


class InvalidOperation(DefinitionError):
    """One operation cannot be made a tool. The others may be fine."""


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.lower().startswith(("http://", "https://"))


class Spec:
    """A loaded spec. Loading blocks, and a spec that has to download must be used outside any event loop."""

    def __init__(
        self,
        source: Location | Mapping[str, Any],
        references: Sequence[Location],
        download: Callable[[str, int], Coroutine[Any, Any, bytes]],
    ) -> None:
        self._allowed = [_uri(place).rstrip("/") for place in references]
        self._download = download
        self.uri = Path("spec").resolve().as_uri() if isinstance(source, Mapping) else _uri(source)
        self.label = "The spec" if isinstance(source, Mapping) else _label(self.uri)
        self.root: Any = as_json_values(source, self.label) if isinstance(source, Mapping) else self._read(self.uri)
        self._documents = {"": self.root, self.uri: self.root}
        version = str(self.root.get("openapi") or self.root.get("swagger")) if isinstance(self.root, dict) else ""
        if not version.startswith(("2", "3")):
            raise DefinitionError(f"{self.label} is no OpenAPI spec: it says neither `openapi: 3` nor `swagger: 2`.")
        self.is_swagger = version.startswith("2")

    def followed(self, node: Any) -> Any:
        """Return a path, parameter or body with its `$ref` resolved, if it has one."""
        seen = set()
        while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if reference in seen:
                raise InvalidOperation(f"{reference} refers only to itself")
            seen.add(reference)
            node = {**self.target(reference), **{key: value for key, value in node.items() if key != "$ref"}}
        return node

    def target(self, reference: str) -> Any:
        place, pointer = urldefrag(reference)
        node = self._document(place and urljoin(self.uri, place))
        try:
            for step in unquote(pointer).split("/")[1:] if pointer[:1] in "/" else [pointer]:
                node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise InvalidOperation(f"{reference} refers to nothing") from None
        return node

    def _document(self, uri: str) -> Any:
        if uri not in self._documents:
            if not self._may_read(uri):
                raise InvalidOperation(
                    f"it refers to {_label(uri)}, which is not read unless references= names its place"
                )
            if len(self._documents) > _MAX_DOCUMENTS:
                raise DefinitionError(f"{self.label} refers to more than {_MAX_DOCUMENTS} documents.")
            self._documents[uri] = _with_absolute_references(self._read(uri), uri)
        return self._documents[uri]

    def _may_read(self, uri: str) -> bool:
        if uri.startswith("file:"):
            uri = _path(uri).resolve().as_uri()
        climbs = ".." in unquote(urlsplit(uri).path).replace("\\", "/").split("/")
        return not climbs and any(uri == place or uri.startswith(f"{place}/") for place in self._allowed)

    def _read(self, uri: str) -> Any:
        data = asyncio.run(self._download(uri, MAX_SPEC_BYTES + 1)) if is_url(uri) else _file_content(_path(uri))
        if len(data) > MAX_SPEC_BYTES:
            raise DefinitionError(f"{_label(uri)} is larger than {MAX_SPEC_BYTES // 2**20} MB.")
        return parsed(data, _label(uri))


def _file_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"{path} cannot be read: {error.strerror}.") from None


def _with_absolute_references(document: Any, uri: str) -> Any:
    waiting = [document]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            node["$ref"] = urljoin(uri, node["$ref"])
        waiting += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return document


def _uri(location: Location) -> str:
    return str(location) if is_url(location) else Path(location).expanduser().resolve().as_uri()


def _path(uri: str) -> Path:
    return Path(url2pathname(urlsplit(uri).path))


def _label(uri: str) -> str:
    """Return a name for the document in errors, without the parts of a URL that may hold a key."""
    parts = urlsplit(uri)
    return str(_path(uri)) if parts.scheme == "file" else f"{parts.scheme}://{parts.netloc.split('@')[-1]}{parts.path}"
