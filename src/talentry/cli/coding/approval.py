"""Shows what a waiting call would do, and gets the decision: once, always or no."""

import json
from collections.abc import Collection

from talentry.cli.coding.screen import Screen
from talentry.cli.interactive import ask_person, decide_by_asking
from talentry.errors import ToolError
from talentry.harness import HarnessEngine, grants
from talentry.library.terminal import SHELL_TOOLS
from talentry.trace.lines import Line, call_text
from talentry.trace.run import Approve, Decision, Pending, Reject

_CHANGES_FILES = ("write", "edit")


class ApprovalPrompt:
    """The prompt for pending calls. `allowed` holds the pre-approved permissions; `everything` approves all."""

    def __init__(
        self, engine: HarnessEngine, screen: Screen, interactive: bool, allowed: Collection[str], everything: bool
    ) -> None:
        self._terminal, self._screen, self._interactive = engine.terminal, screen, interactive
        self._allowed = _tools_behind({*allowed, *_CHANGES_FILES * ("edit" in allowed)}, engine)
        self._everything = everything
        self._always: set[str] = set()

    def forget(self) -> None:
        self._always.clear()

    async def decide(self, call: Pending) -> Decision | None:
        """Return the decision on a call, or None if there is nobody to ask."""
        if call.kind != "approval":
            return await decide_by_asking(call, self._screen.line) if self._interactive else None
        try:
            self._show(call)
        except ToolError as error:  # the user is not asked about an edit that cannot be made
            return Reject(call.id, f"Nobody was asked, as it cannot work. {error}")
        scope, scope_in_words = self._scope_of(call)
        if self._everything or scope in self._always or (call.name in self._allowed and not self._is_unconfined(call)):
            return Approve(call.id)
        if not self._interactive:
            return None
        while True:
            answer = await ask_person(f"Allow? [y] once, [a] always {scope_in_words}, [n] no: ")
            word, _, advice = answer.partition(" ")
            if word.lower().rstrip(",.:") in ("", "n", "no"):
                return Reject(call.id, advice)
            if answer.lower() in ("a", "always"):
                self._always.add(scope)
            if answer.lower() in ("a", "always", "y", "yes", "once"):
                return Approve(call.id)

    def _show(self, call: Pending) -> None:
        """Show what the call would do, unmasked and in full: nobody can approve what they have not seen."""
        if call.name in _CHANGES_FILES:
            diff = self._terminal.diff(call.name, call.arguments)
            self._screen.block(diff or f"No line of {call.arguments['file_path']} changes.", is_diff=True)
        elif "command" in call.arguments and call.name in SHELL_TOOLS:
            place = f"(in {call.arguments['workdir']}) " if "workdir" in call.arguments else ""
            self._screen.block(f"{place}$ {call.arguments['command']}")
        else:
            self._screen.block(call_text(call.name, call.arguments))
        if self._is_unconfined(call):
            self._screen.line(Line("warning", call.reason, "attention"))

    def _is_unconfined(self, call: Pending) -> bool:
        """Return whether the call reaches beyond the sandbox, so that no blanket approval covers it."""
        return call.name == "generate" or (call.name in SHELL_TOOLS and bool(self._terminal.sandbox_problem))

    def _scope_of(self, call: Pending) -> tuple[str, str]:
        if self._is_unconfined(call):
            return call.name + json.dumps(call.arguments, sort_keys=True), "this very call"
        if call.name in _CHANGES_FILES:
            return "edit", "for edits"
        return ("bash", "in the sandbox") if call.name in SHELL_TOOLS else (call.name, "for this tool")


def _tools_behind(permissions: set[str], engine: HarnessEngine) -> set[str]:
    """Return the names of the tools that the permissions switch on, except those of gateways."""
    owners = {owner for name in permissions - {"mcp", "openapi"} for owner in grants.OWNERS.get(name, ())}
    tools = {tool.name for talent in engine.talents if talent.name in owners for tool in talent.declared_tools()}
    return tools | {tool.name for tool in engine.terminal.declared_tools() if tool.name in owners}
