"""The Lsp Talent."""

import os
import shlex
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self, TypeAlias

from pydantic import Field

from talentry._support import names
from talentry.errors import DefinitionError, ToolError
from talentry.library.folders import Folder, existing_folder
from talentry.library.lsp.locations import Locations, read_source
from talentry.library.lsp.operations import LspOperation, LspQuery
from talentry.library.lsp.server import LanguageServer
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Finding, Talent
from talentry.tools.tool import tool

Argv: TypeAlias = tuple[str, ...]
ServerCommands: TypeAlias = Mapping[str, str | Sequence[str]] | Mapping[tuple[str, ...], str | Sequence[str]]

MAX_LINES = 200


class Lsp(Talent):
    """Find definitions, references, types and errors in code, with a language server."""

    def __init__(self, workspace: Folder, servers: ServerCommands, *, timeout: float = 15) -> None:
        """Map extensions to server commands, as in {".py": "ty server"}. Each server starts when first needed."""
        self.workspace = existing_folder(workspace, "The workspace")
        self._commands: dict[str, Argv] = {
            f".{extension.lower().lstrip('*.')}": tuple(shlex.split(command) if isinstance(command, str) else command)
            for extensions, command in servers.items()
            for extension in names(extensions)
        }
        if not all(self._commands.values()):
            raise DefinitionError("A language server needs a command.")
        self.instruction = f"lsp knows files that end in {', '.join(self._commands)}. Ask for diagnostics after edits."
        self._timeout = timeout
        self._locks = {command: threading.Lock() for command in self._commands.values()}
        self._running: dict[Argv, LanguageServer] = {}
        weakref.finalize(self, _stop, self._running)

    def close(self) -> None:
        """Stop the servers, as happens anyway when the program ends. A later call starts them again."""
        _stop(self._running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def is_supported(self, prompt: Prompt) -> bool | Finding:
        return bool(self._commands) or Finding(False, "no language server is configured")

    @tool(read_only=True)
    def lsp(
        self,
        operation: LspOperation,
        filePath: str = "",
        line: Annotated[int, Field(ge=1)] = 1,
        character: Annotated[int, Field(ge=1)] = 1,
        query: str = "",
    ) -> str:
        """Ask a language server about a file, or about the name at a place in it.

        Args:
            filePath: Relative to the workspace. Only workspaceSymbol does without it.
            line: Counted from 1.
            character: Counted from 1.
            query: For workspaceSymbol, the name to find.
        """
        file = self._file(filePath) if filePath or operation != "workspaceSymbol" else None
        lines: list[str] = []
        for command in [self._commands[file.suffix.lower()]] if file else self._locks:
            with self._locks[command]:
                deadline = time.monotonic() + self._timeout
                request = LspQuery(operation, file, line, character, query, Locations(self.workspace), deadline)
                lines += request.send_to(self._server(command, deadline))
        if len(lines) > MAX_LINES:
            lines[MAX_LINES:] = [f"[and {len(lines) - MAX_LINES} more]"]
        return "\n".join(lines) or ("No problems." if operation == "diagnostics" else "Nothing was found.")

    def _file(self, name: str) -> Path:
        if not name or "\0" in name:
            raise ToolError("This operation needs a filePath.")
        file = Path(os.path.realpath(self.workspace / name))
        if not file.is_relative_to(self.workspace):
            raise ToolError(f"{name} is outside the workspace.")
        if file.suffix.lower() not in self._commands:
            raise ToolError(f"No language server is set up for {name}, only for {', '.join(self._commands)}.")
        read_source(file)  # so that no server starts for a file that cannot be sent
        return file

    def _server(self, command: Argv, deadline: float) -> LanguageServer:
        if command in self._running and not self._running[command].connection.is_open:
            self._running.pop(command).connection.close()
        if command not in self._running:
            server = LanguageServer(
                command, self.workspace, [end for end, its in self._commands.items() if its == command]
            )
            try:
                server.start(deadline)
            except BaseException:
                server.connection.close()
                raise
            self._running[command] = server
        return self._running[command]


def _stop(running: dict[Argv, LanguageServer]) -> None:
    while running:
        running.popitem()[1].connection.close()
