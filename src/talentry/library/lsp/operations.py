"""Turns each operation into requests to a server, and the server's answer into lines of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from talentry.errors import ToolError
from talentry.library.lsp.locations import Locations, position
from talentry.library.lsp.server import LanguageServer

LspOperation: TypeAlias = Literal[
    "goToDefinition",
    "findReferences",
    "hover",
    "documentSymbol",
    "workspaceSymbol",
    "goToImplementation",
    "prepareCallHierarchy",
    "incomingCalls",
    "outgoingCalls",
    "diagnostics",
]

_CALL_HIERARCHY = ("textDocument/prepareCallHierarchy", "callHierarchyProvider")
_REQUESTS = {
    "goToDefinition": ("textDocument/definition", "definitionProvider"),
    "findReferences": ("textDocument/references", "referencesProvider"),
    "hover": ("textDocument/hover", "hoverProvider"),
    "documentSymbol": ("textDocument/documentSymbol", "documentSymbolProvider"),
    "workspaceSymbol": ("workspace/symbol", "workspaceSymbolProvider"),
    "goToImplementation": ("textDocument/implementation", "implementationProvider"),
    "prepareCallHierarchy": _CALL_HIERARCHY,
    "incomingCalls": _CALL_HIERARCHY,
    "outgoingCalls": _CALL_HIERARCHY,
}
_KIND_NAMES = """
    file module namespace package class method property field constructor enum interface function variable constant
    string number boolean array object key null member struct event operator type-parameter
"""
_KINDS = dict(enumerate(_KIND_NAMES.split(), 1))
_SEVERITIES = {1: "error", 2: "warning", 3: "information", 4: "hint"}


@dataclass(frozen=True)
class LspQuery:
    operation: LspOperation
    file: Path | None
    line: int
    character: int
    query: str
    locations: Locations
    deadline: float

    def send_to(self, server: LanguageServer) -> Iterator[str]:
        server.sync(self.file)
        if self.operation == "diagnostics":
            yield from self._problems(server)
            return
        method, provider = _REQUESTS[self.operation]
        if not server.offers(provider):
            raise ToolError(f"{server.connection.name} does not offer {self.operation}. Try another operation.")
        answer = server.connection.request(method, self._params(), self.deadline) or []
        for item in answer if isinstance(answer, list) else [answer]:
            match self.operation:
                case "hover":
                    parts = item["contents"] if isinstance(item["contents"], list) else [item["contents"]]
                    yield from (part if isinstance(part, str) else part["value"] for part in parts)
                case "documentSymbol" | "workspaceSymbol" | "prepareCallHierarchy":
                    yield from self._symbol(item)
                case "incomingCalls" | "outgoingCalls":
                    calls = server.connection.request(f"callHierarchy/{self.operation}", {"item": item}, self.deadline)
                    yield from (line for call in calls or () for line in self._symbol(call.get("from") or call["to"]))
                case _ if "targetUri" in item:
                    yield self.locations.describe(item["targetUri"], item["targetSelectionRange"])
                case _:
                    yield self.locations.describe(item["uri"], item["range"])

    def _params(self) -> dict[str, Any]:
        if self.operation == "workspaceSymbol" or self.file is None:
            return {"query": self.query}
        params: dict[str, Any] = {"textDocument": {"uri": self.file.as_uri()}}
        if self.operation != "documentSymbol":
            params["position"] = position(self.file, self.line, self.character)
        if self.operation == "findReferences":
            params["context"] = {"includeDeclaration": True}
        return params

    def _symbol(self, symbol: dict[str, Any], parents: str = "") -> Iterator[str]:
        where = symbol.get("location", symbol)
        uri = where.get("uri") or (self.file.as_uri() if self.file else "")
        label = f"{_KINDS.get(symbol['kind'], 'symbol')} {parents}{symbol['name']}"
        yield self.locations.describe(uri, where.get("selectionRange") or where.get("range"), label)
        for child in symbol.get("children") or ():
            yield from self._symbol(child, f"{parents}{symbol['name']}.")

    def _problems(self, server: LanguageServer) -> Iterator[str]:
        assert self.file is not None
        for problem in sorted(server.diagnostics(self.file, self.deadline), key=lambda it: it.get("severity") or 1):
            label = f"{_SEVERITIES.get(problem.get('severity'), 'error')}: {problem['message']}"
            yield self.locations.describe(self.file.as_uri(), problem["range"], label)
