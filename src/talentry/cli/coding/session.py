"""One session with the engine: its turns, and what is left when one is interrupted."""

import re
from collections.abc import AsyncGenerator, Iterable

from talentry.cli.arguments import UsageError
from talentry.cli.coding.approval import ApprovalPrompt
from talentry.cli.coding.screen import Screen
from talentry.cli.interactive import current_user, watch
from talentry.harness import HarnessEngine
from talentry.messages import new_id
from talentry.tools.names import suggestion
from talentry.trace.events import Event
from talentry.trace.lines import Line
from talentry.trace.run import Happened, Run

COMMAND = re.compile(r"/([\w:-]*)(?:\s+(.*))?", re.DOTALL)  # a path such as /etc/hosts is no command

_INTERRUPTED = "The user interrupted this call. It may have done a part of its work."


class CodingSession:
    def __init__(self, engine: HarnessEngine, screen: Screen, approvals: ApprovalPrompt) -> None:
        self.engine, self.screen, self._approvals = engine, screen, approvals
        self.start_new()

    def start_new(self) -> None:
        self.id = new_id("code")[:13]
        self._approvals.forget()

    async def switch_to(self, session: str | None) -> None:
        """Switch to a stored session: by default, the one that was used last."""
        rows = await self.engine.store.runs(session=session, agent=self.engine.name)
        if not rows:
            raise UsageError(f"This workspace has no {f'session {session}' if session else 'earlier session'}.")
        self.id = rows[-1].session
        self._approvals.forget()
        self.screen.load_history(await self.engine.store.load(self.id))

    async def send(self, text: str, other_commands: Iterable[str] = ()) -> Run:
        if (command := COMMAND.fullmatch(text)) and (name := command[1].lower()) not in self.engine.commands:
            raise UsageError(
                f"There is no command /{name}.{suggestion(name, [*other_commands, *self.engine.commands])}"
            )
        prompt = self.engine.expand(text)
        return await self._resolve_pending(await self._watch(self.engine.stream(prompt, session=self.id)))

    async def resume(self) -> Run | None:
        """Resume the last turn, if it is unfinished."""
        if (last := await self.last_run()) is None or last.status == "done":
            return None
        return await self._resolve_pending(await self._watch(self.engine.resume_stream(last.id)))

    async def last_run(self) -> Run | None:
        rows = await self.engine.store.runs(session=self.id, agent=self.engine.name)
        return await self.engine.get(rows[-1].id) if rows else None

    async def cancel_turn(self) -> None:
        """After Ctrl-C, cancel the calls that had not begun, and tell the model of those that were cut short."""
        if (last := await self.last_run()) and last.status != "done":
            run = await self.engine.cancel(last.id)
            if decisions := [Happened(call.id, _INTERRUPTED) for call in run.pending if call.kind == "unknown"]:
                await self.engine.decide(run.id, decisions=decisions, by=current_user())
                await self.engine.cancel(run.id)

    async def _resolve_pending(self, run: Run) -> Run:
        # One at a time, so that each diff is of the file as the calls before it have left it.
        while run.status == "waiting" and run.pending:
            if (decision := await self._approvals.decide(run.pending[0])) is None:
                later = f"{run.pending[0].name} waits for you. Go on with: talentry code --resume {self.id}"
                self.screen.line(Line("pending", later, "attention"))
                break
            run = await self._watch(self.engine.resume_stream(run.id, decisions=[decision], by=current_user()))
        return run

    async def _watch(self, events: AsyncGenerator[Event, None]) -> Run:
        try:
            return await watch(events, self.screen.show)
        finally:
            self.screen.flush()
