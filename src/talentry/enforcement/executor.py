"""One call's way to its tool: admit it, record the intent, run it, record the result."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from talentry._support import described, time_limit
from talentry.enforcement.activation import Activation
from talentry.enforcement.answers import objection
from talentry.enforcement.budget import BudgetMeter
from talentry.enforcement.builtin_tools import Question
from talentry.enforcement.checks import Clearance, Refusal, clear, validated, visible
from talentry.enforcement.interceptors import Interceptor, around_tool
from talentry.errors import OutcomeUnknown, ToolError
from talentry.messages import ToolCall, new_id
from talentry.session.closing import CallEnd, close_call, may_have_happened
from talentry.session.journal import Journal
from talentry.session.observers import Activity
from talentry.session.state import OpenCall
from talentry.stores import LimitReached, Reservation
from talentry.tools.context import Context
from talentry.tools.invoke import invoke
from talentry.tools.results import jsonable, with_media
from talentry.tools.rule import LookUp, is_shadowed
from talentry.tools.values import fingerprint
from talentry.trace import events as ev

_UNTRUSTED = "This model's writes have to be confirmed, whatever the rules say."


class Waiting(Exception):
    """Raised through interceptors: the call waits for a person, or behind one that does."""


@dataclass
class Door:
    """What all calls of a turn pass through."""

    journal: Journal
    activation: Activation
    attrs: Mapping[str, Any]
    deps: Any
    interceptors: Sequence[Interceptor]
    max_result_chars: int
    meter: BudgetMeter
    turn: object
    """Handed to tools, for the agents that they run."""

    def context(self, call_id: str = "", idempotency_key: str = "") -> Context[Any]:
        journal, session = self.journal, self.journal.session
        return Context(
            self.attrs, self.deps, call_id, idempotency_key, journal.run_id, session.name, journal.clock(),
            session.ledger, self.turn,
        )  # fmt: skip

    def objection(self, *texts: str) -> Refusal | None:
        """Why the user must not read these texts, if a rule on speech says so."""
        rules = self.activation.speech_rules(shadowed=False)
        return objection(rules, texts, self.context()) if rules else None


class Passage:
    """What is recorded is what happened, whatever interceptors make of it."""

    def __init__(self, door: Door, slot: OpenCall, held: bool, needed_for: tuple[str, ...] = ()) -> None:
        self._needed_for = needed_for
        """For a look-up, the tools whose rules have led to it."""
        self._door = door
        self._journal = door.journal
        self._slot = slot
        self._call = slot.call
        self._held = held
        self._closing: CallEnd | None = None
        self._raised: BaseException | None = None
        self._waiting = False
        self._over = False
        self._worker: asyncio.Task[Any] | None = None

    async def go(self) -> None:
        try:
            self._tool = visible(self._call.name, self._door.activation).tool
            if self._call.problem:
                validated(self._tool, self._call)  # refuses it before an interceptor can fill in arguments
            if self._door.interceptors:
                await self._through_interceptors()
            else:
                await self._proceed(self._call)
        except Exception as error:
            if error is not self._raised:
                self._blame(error)
        finally:
            if self._closing is not None:
                await close_call(self._journal, self._closing)
        if self._journal.failure:
            raise self._journal.failure

    async def _through_interceptors(self) -> None:
        chain = around_tool(self._door.interceptors, self._context(self._call.id), self._proceed)
        try:
            value, media = with_media(await chain(replace(self._call, arguments=deepcopy(self._call.arguments))))
        finally:
            await self._settle()
        if self._closing is None and not (self._waiting or self._journal.failure):
            self._closing = self._finished("ok", value)
            self._closing.media = media
        elif isinstance(self._closing, ev.CallFinished) and value != self._closing.result:
            self._closing.shown, self._closing.media = ev.as_text(value), media

    async def _settle(self) -> None:
        """An interceptor may have cancelled the tool, or have left it running in a task of its own."""
        self._over = True
        if self._worker and self._worker.cancel():
            await asyncio.wait([self._worker])
        if isinstance(self._closing, ev.CallInterrupted) and self._tool.repeatable and not self._journal.is_cancelled:
            self._closing = self._finished("error" if self._tool.read_only else "failed", self._closing.reason)

    def _blame(self, error: Exception) -> None:
        """For an error that did not come out of `_proceed`."""
        text = str(error) if isinstance(error, ToolError) else described(error)
        if isinstance(self._closing, ev.CallFinished):
            # The interceptor may be there to hold the result back, so the model does not get it.
            ran = "The call succeeded, but its result is withheld. " if self._closing.outcome == "ok" else ""
            self._closing.shown, self._closing.direct, self._closing.media = f"Error: {ran}{text}", False, ()
            self._closing.raised = "" if isinstance(error, ToolError) else type(error).__name__
        elif self._closing is None and not (self._waiting or self._journal.failure):
            rule = error.rule if isinstance(error, Refusal) else "interceptor"
            self._closing = ev.CallRefused(self._call.id, self._call.name, rule, text)

    async def _proceed(self, call: ToolCall) -> Any:
        self._check_repeat(call)
        call = replace(self._call, arguments=jsonable(call.arguments)) if call is not self._call else call
        self._worker, first = asyncio.current_task(), self._closing
        try:
            clearance, ctx = await self._admit_with_look_ups(call)
            with self._journal.audience.watching(Activity("tool", ctx.run_id, self._slot.started)):
                return await self._run(clearance.args, ctx)
        except BaseException as error:
            self._raised = error
            raise
        finally:
            self._worker = None
            came_to_nothing = (
                isinstance(self._closing, ev.CallRefused) or getattr(self._closing, "outcome", "") == "error"
            )
            if came_to_nothing and not self._tool.read_only and may_have_happened(first):
                self._closing = first

    def _check_repeat(self, call: ToolCall) -> None:
        """An interceptor may try again, but only where that cannot have an effect twice."""
        if call.name != self._call.name:
            raise ToolError("An interceptor may change a call's arguments, but not its tool.")
        first, started = self._closing, self._slot.started
        harmless = (
            first is None
            or isinstance(first, ev.CallRefused)
            or (isinstance(first, ev.CallFinished) and first.outcome == "error")
            or self._tool.read_only
            or (self._tool.idempotent and started is not None and call.arguments == started.arguments)
        )
        if self._worker or self._over or self._waiting or not harmless:
            raise ToolError(f"{call.name} is not run a second time: that could have its effect twice.")

    async def _admit_with_look_ups(self, call: ToolCall) -> tuple[Clearance, Context[Any]]:
        """Each look-up that a rule asks for is made once. Then all the rules are checked again."""
        made: dict[str, ev.CallFinished | ev.CallRefused] = {}
        while True:
            try:
                async with self._journal.admitting:
                    return await self._admit(call)
            except Refusal as refusal:
                look_up = refusal.look_up
                key = fingerprint([look_up.tool, look_up.arguments]) if look_up else ""
                if look_up and key not in made and self._may_look_up(look_up.tool):
                    made[key] = await self._look_up(look_up, refusal.rule)
                    continue
                if (end := made.get(key)) and (isinstance(end, ev.CallRefused) or end.outcome != "ok"):
                    refusal = Refusal(refusal.rule, f"It needs {end.tool}, which did not succeed.", final=True)
                self._closing = refusal.of_call(call)
                raise refusal from None

    def _may_look_up(self, name: str) -> bool:
        offer = self._door.activation.offer(name)
        return name not in self._needed_for and (offer is None or offer.tool.read_only)

    async def _look_up(self, look_up: LookUp, rule: str) -> ev.CallFinished | ev.CallRefused:
        run = self._journal.run
        inserted = ev.CallInserted(new_id("call"), look_up.tool, dict(look_up.arguments), self._call.id, rule)
        await self._journal.record(inserted)
        await Passage(self._door, run.open[inserted.call_id], False, (*self._needed_for, look_up.tool)).go()
        if inserted.call_id in run.open:
            self._waiting, self._closing = True, None
            raise Waiting
        await self._journal.checkpoint(wait_for_reader=not self._held)
        return run.closed[inserted.call_id]

    async def _admit(self, call: ToolCall) -> tuple[Clearance, Context[Any]]:
        ledger = self._journal.session.ledger
        ctx = self._context(self._slot.started.idempotency_key if self._slot.started else call.id)
        try:
            clearance = await clear(self._tool, call, self._slot.asked_at, ctx, ledger, self._door.activation.shadow)
            visible(call.name, self._door.activation)  # it may have been disabled while a rule was awaited
            await self._seek_approval(call, clearance)
            if self._tool.idempotent and (twin := ledger.same_call_with_unknown_outcome(call.name, clearance.values)):
                ctx = self._context(twin.idempotency_key)
            tool = self._tool
            intent = ev.CallStarted(
                call.id, call.name, call.arguments, clearance.values, ctx.idempotency_key,
                tool.read_only, tool.repeatable, self._talent, tuple(clearance.duties),
                tool.hearsay or tool.delegates, tool.delegates,
            )  # fmt: skip
            await self._record(intent, clearance)
            for refusal in clearance.shadowed:
                await self._record(ev.RuleShadowed(refusal.rule, str(refusal), call.name, call.id))
        except asyncio.CancelledError:
            if self._slot.in_flight and self._closing is None:
                self._closing = self._finished("error", "The run was cancelled before this call started.")
            raise
        return clearance, ctx

    async def _seek_approval(self, call: ToolCall, clearance: Clearance) -> None:
        run = self._journal.run
        if run.rejected and not self._slot.approved and (call.name, fingerprint(clearance.values)) in run.rejected:
            raise Refusal("approval", "A person has rejected this very call already. Do not ask again.")
        asks = clearance.asks or ([_UNTRUSTED] if call.confirm else [])
        unapproved = asks and self._slot.approved != fingerprint(call.arguments)
        if unapproved:
            request = ev.ApprovalRequested(
                call.id, call.name, call.arguments, clearance.values, " ".join(asks), self._talent
            )
            await self._record(request, clearance)
        if unapproved or self._held:
            self._waiting, self._closing = True, None
            raise Waiting

    async def _record(self, event: ev.Event, clearance: Clearance | None = None) -> None:
        claims = clearance.claims if clearance else {}
        try:
            await self._journal.record(event, reservation=Reservation(self._call.id, tuple(claims)) if claims else None)
        except LimitReached as full:
            rule = claims.pop(full.claim)
            refusal = Refusal(rule.name, full.claim.reason, final=True)
            if not (clearance and is_shadowed(rule, self._door.activation.shadow)):
                raise refusal from None
            # It still counts, so that the figure is right on the day the rule is enforced.
            claims[full.claim.unlimited()] = rule
            clearance.shadowed.append(refusal)
            await self._record(event, clearance)

    async def _run(self, args: dict[str, Any], ctx: Context[Any]) -> Any:
        tool, began = self._tool, time.perf_counter()
        injected = dict.fromkeys(tool.signature.context_parameters, ctx)
        # When the run's time is up, a read is cut short. A write may finish, so that its outcome is known.
        limits = [tool.timeout, self._door.meter.seconds_left if tool.read_only else None]
        timeout = min((limit for limit in limits if limit is not None), default=None)
        deadline = time_limit(timeout)
        try:
            async with deadline:
                value = await invoke(tool.handler, **args, **injected)
        except BaseException as error:
            if isinstance(error, Exception):
                self._wait_with_children()
            self._closing = self._ended_by(error, timeout if deadline.expired() else None, began)
            if isinstance(error, Exception) or _is_interruption(error):
                raise
            raise RuntimeError(described(error)) from error
        self._wait_with_children()
        result, media = with_media(value)
        self._closing = finished = self._finished("ok", result, began)
        finished.media = media
        if result is not value:
            finished.exact = tool.signature.lost_in_json(value, result)
        return value

    def _wait_with_children(self) -> None:
        """While an agent inside the call waits, the call does too, whatever its tool has made of that."""
        children = self._journal.run.children.get(self._call.id)
        if children and any(child.pending for child in children.values()):
            self._waiting, self._closing = True, ev.CallSuspended(self._call.id, self._call.name)
            raise Waiting

    def _ended_by(self, error: BaseException, timed_out_after: float | None, began: float) -> CallEnd:
        tool, timed_out = self._tool, timed_out_after is not None
        text = f"{tool.name} timed out after {timed_out_after:g} s." if timed_out else described(error)
        if isinstance(error, Question):
            if refusal := self._door.objection(str(error)):
                return ev.CallRefused(self._call.id, tool.name, refusal.rule, str(refusal))
            return ev.QuestionAsked(self._call.id, tool.name, str(error))
        if _is_interruption(error):
            return ev.CallInterrupted(self._call.id, tool.name, f"{tool.name} was cancelled while it ran.")
        if (timed_out or isinstance(error, OutcomeUnknown)) and not tool.repeatable:
            return ev.CallInterrupted(self._call.id, tool.name, text)
        if isinstance(error, ToolError):
            return self._finished("error", str(error), began)
        finished = self._finished("error" if tool.read_only else "failed", text, began)
        finished.raised = type(error).__name__
        # HTTP clients' timeouts share no base class, only the word.
        finished.timed_out = any("Timeout" in kind.__name__ for kind in type(error).__mro__)
        return finished

    def _finished(self, outcome: ev.Outcome, result: Any, began: float | None = None) -> ev.CallFinished:
        cap = self._tool.max_result_chars or self._door.max_result_chars
        direct, exits = (self._tool.return_direct, self._tool.exits) if outcome == "ok" else (False, False)
        seconds = 0.0 if began is None else time.perf_counter() - began
        return ev.CallFinished(self._call.id, self._call.name, outcome, result, cap, None, direct, seconds, exits)

    def _context(self, key: str) -> Context[Any]:
        return self._door.context(self._call.id, key)

    @property
    def _talent(self) -> str | None:
        return self._tool.talent.name if self._tool.talent else None


def _is_interruption(error: BaseException) -> bool:
    """A tool that calls sys.exit(), or lets a CancelledError of its own escape, has merely failed."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt | GeneratorExit)
