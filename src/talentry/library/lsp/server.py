"""A running language server, kept in step with the files on disk."""

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from talentry.errors import ToolError
from talentry.library.lsp.connection import LspConnection
from talentry.library.lsp.locations import path_of, read_source

_MAX_OPEN = 30
_SETTLE_SECONDS = 0.3
_UNWATCHED = frozenset({"node_modules", "__pycache__", "venv", "target"})
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_LANGUAGES = {
    "python": ".py .pyi",
    "javascript": ".js .mjs .cjs",
    "javascriptreact": ".jsx",
    "typescript": ".ts .mts .cts",
    "typescriptreact": ".tsx",
    "rust": ".rs",
    "ruby": ".rb",
    "c": ".h",
    "cpp": ".cc .cxx .hpp",
    "csharp": ".cs",
    "kotlin": ".kt",
    "shellscript": ".sh",
}
"""The extensions of the languages whose id is not their extension."""
_CAPABILITIES = {
    "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}, "symbol": {}},
    "textDocument": {
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "publishDiagnostics": {"versionSupport": True},
        "callHierarchy": {},
        "diagnostic": {},
    },
}


class LanguageServer:
    def __init__(self, command: Sequence[str], root: Path, extensions: Collection[str]) -> None:
        self._root, self._extensions = root, tuple(extensions)
        self._capabilities: dict[str, Any] | None = None
        self._open: dict[Path, int] = {}
        """The version of each open document."""
        self._version = 0
        self._published: dict[Path, list[Any]] = {}
        self._stamps = self._scan()
        self.connection = LspConnection(command, root, self._on_notification)

    def start(self, deadline: float) -> None:
        folder = {"uri": self._root.as_uri(), "name": self._root.name}
        hello = {"processId": os.getpid(), "rootUri": folder["uri"], "workspaceFolders": [folder]}
        answer = self.connection.request("initialize", {**hello, "capabilities": _CAPABILITIES}, deadline)
        self._capabilities = answer["capabilities"]
        self.connection.notify("initialized", {})

    def offers(self, provider: str) -> bool:
        return (self._capabilities or {}).get(provider) not in (None, False)

    def sync(self, file: Path | None) -> None:
        """Tell the server of all that has changed on disk, and open `file`."""
        before, self._stamps = self._stamps, self._scan()
        changes = dict.fromkeys(before.keys() - self._stamps.keys(), _DELETED)
        changes |= {p: _CHANGED if p in before else _CREATED for p, at in self._stamps.items() if before.get(p) != at}
        if changes:
            events = [{"uri": Path(path).as_uri(), "type": kind} for path, kind in changes.items()]
            self.connection.notify("workspace/didChangeWatchedFiles", {"changes": events})
        # A change to one file can change what is wrong with any other, so all are sent anew.
        for path in [path for path in self._open if changes or str(path) not in self._stamps]:
            try:
                self._send_text(path)
            except ToolError:
                self._close(path)
        if file is not None and file not in self._open:
            self._send_text(file)
            if len(self._open) > _MAX_OPEN:
                self._close(next(iter(self._open)))

    def diagnostics(self, file: Path, deadline: float) -> list[Any]:
        if self.offers("diagnosticProvider"):
            params = {"textDocument": {"uri": file.as_uri()}}
            return list(self.connection.request("textDocument/diagnostic", params, deadline)["items"])
        if self.connection.wait_for(lambda: self._published.get(file), deadline) is None:
            raise ToolError(f"{self.connection.name} has reported nothing on this file yet, so it is unchecked.")
        time.sleep(_SETTLE_SECONDS)  # some servers report syntax first, and types a moment later
        return self._published[file]

    def _on_notification(self, method: str, params: Any) -> None:
        if method == "textDocument/publishDiagnostics":
            path = path_of(params["uri"])
            if path in self._open and params.get("version") in (None, self._open.get(path)):
                self._published[path] = params["diagnostics"]

    def _send_text(self, path: Path) -> None:
        text, was_open = read_source(path), path in self._open
        self._open[path] = self._version = self._version + 1
        self._published.pop(path, None)
        document = {"uri": path.as_uri(), "version": self._version}
        if was_open:
            change = {"textDocument": document, "contentChanges": [{"text": text}]}
            self.connection.notify("textDocument/didChange", change)
        else:
            suffix = path.suffix.lower()
            language = next((name for name, its in _LANGUAGES.items() if suffix in its.split()), suffix[1:])
            opened = {**document, "languageId": language, "text": text}
            self.connection.notify("textDocument/didOpen", {"textDocument": opened})

    def _close(self, path: Path) -> None:
        del self._open[path]
        self._published.pop(path, None)
        self.connection.notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})

    def _scan(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        folders = [str(self._root)]
        while folders:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if not entry.name.startswith(".") and entry.name not in _UNWATCHED:
                            folders.append(entry.path)
                    elif entry.name.lower().endswith(self._extensions) and entry.is_file(follow_symlinks=False):
                        stamps[entry.path] = (entry.stat().st_ctime_ns, entry.stat().st_size)
        return stamps
