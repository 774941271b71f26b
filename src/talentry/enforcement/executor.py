"""CallExecutor: takes one call from its name to its Outcome."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from talentry.enforcement import approvals, store_limits
from talentry.enforcement.activation import Activation
from talentry.enforcement.answers import AnswerChecker
from talentry.enforcement.attempt import Attempt, Invocation, run_tool
from talentry.enforcement.budget import BudgetMeter
from talentry.enforcement.checks import Clearance, Refusal, check_call, check_readable, find_visible
from talentry.enforcement.interceptors import InterceptedCall, ToolInterceptor
from talentry.enforcement.outcome import Outcome, outcome_of
from talentry.messages import ToolCall, new_id
from talentry.session.closing import close_call
from talentry.session.journal import Journal
from talentry.session.observers import Activity
from talentry.session.run_state import OpenCall, Waiting
from talentry.tools.context import Context
from talentry.tools.rule import LookUp
from talentry.tools.tool import Tool
from talentry.tools.values import fingerprint
from talentry.trace import events as ev

_NO_LOOK_UPS: Mapping[str, Outcome] = MappingProxyType({})


class CallExecutor:
    """Executes the calls of one turn. `Enforcer.begin_turn` makes it."""

    def __init__(
        self,
        journal: Journal,
        activation: Activation,
        deps: Any,
        meter: BudgetMeter | None,
        parent: "CallExecutor | None",
        context_type: type[Context],
    ) -> None:
        self.journal, self.activation, self.meter = journal, activation, meter
        self.attrs: Mapping[str, Any] = MappingProxyType(activation.prompt.attrs)
        self.answers = AnswerChecker(journal, activation, self.context)
        policy, outer = activation.policy, parent.interceptors if parent else []
        self.interceptors: list[ToolInterceptor] = [*outer, *(i for i in policy.interceptors if i not in outer)]
        self.depth_left: int = min(policy.max_depth, parent.depth_left - 1) if parent else policy.max_depth
        self._deps, self._context_type = deps, context_type

    async def execute(self, slot: OpenCall, is_queued: bool = False, needed_for: tuple[str, ...] = ()) -> Outcome:
        """Find an open call's tool, attempt the call inside the interceptors, and record how it ended."""
        call, journal = slot.call, self.journal
        try:
            tool = find_visible(call.name, self.activation)
            check_readable(call)  # before an interceptor can fill in arguments
        except Refusal as refusal:
            attempt = Attempt(refusal.refused(call))
        else:
            invocation = Invocation(slot, tool, self.activation.policy.max_result_chars, is_queued, needed_for)
            if self.interceptors:
                intercepted = InterceptedCall(journal, invocation, partial(self._attempt, invocation))
                attempt = await intercepted.run(self.interceptors, self.context(call.id, call.id))
            else:
                attempt = await self._attempt(invocation, call)
        if attempt.end is not None:
            await close_call(journal, attempt.end)
        if attempt.error is not None and not isinstance(attempt.error, Exception):
            raise attempt.error  # a cancellation goes on, now that the call's end is on record
        if journal.failure:
            raise journal.failure
        outcome = outcome_of(journal.run, call.id)
        outcome.result = attempt.value if outcome.status == "ok" else None
        return outcome

    async def check(self, slot: OpenCall) -> Clearance:
        """Judge a call as `execute` would, or raise its Refusal. Nothing is run, recorded or reserved."""
        call, mode = slot.call, self.activation.mode
        tool = find_visible(call.name, self.activation)
        check_readable(call)
        clearance = await self._check(tool, slot, call, self.context(call.id, call.id))
        await store_limits.reserve(call.id, clearance, mode, self.journal.check_room)
        return clearance

    async def _attempt(
        self, invocation: Invocation, call: ToolCall, look_ups: Mapping[str, Outcome] = _NO_LOOK_UPS
    ) -> Attempt:
        """Validate, check the rules, get approval, record the intent, and run the tool."""
        slot, tool = invocation.slot, invocation.tool
        ctx = self.context(call.id, slot.started.idempotency_key if slot.started else call.id)
        try:
            async with self.journal.admitting:
                clearance = await self._check(tool, slot, call, ctx)
                if await self._request_approval(tool, call, clearance) or invocation.is_queued:
                    return Attempt(error=Waiting())
                ctx = await self._record_intent(tool, call, clearance, ctx)
        except Refusal as refusal:
            if refusal.look_up:
                return await self._look_up_and_retry(invocation, call, refusal, refusal.look_up, look_ups)
            return Attempt(refusal.refused(call), error=refusal)
        except asyncio.CancelledError as cancelled:
            end = invocation.finished("error", "The run was cancelled before this call started.")
            return Attempt(end if slot.in_flight else None, error=cancelled)
        return await self._run(invocation, clearance.args | dict.fromkeys(tool.signature.context_parameters, ctx))

    async def _check(self, tool: Tool, slot: OpenCall, call: ToolCall, ctx: Context) -> Clearance:
        session, mode = self.journal.session, self.activation.mode
        clearance = await check_call(tool, call, slot.asked_at, ctx, session.ledger, mode)
        find_visible(call.name, self.activation)  # it may have been disabled while a rule was awaited
        run = session.runs.get(self.journal.run_id)
        approvals.apply_decisions(slot, call, clearance, run.rejected if run else set(), mode)
        return clearance

    async def _request_approval(self, tool: Tool, call: ToolCall, clearance: Clearance) -> bool:
        """Record a request for approval if the call needs one, and return whether it does."""
        reason = approvals.reason_to_wait(clearance, self.activation.mode)
        if reason is not None:
            talent = tool.talent.name if tool.talent else None
            request = ev.ApprovalRequested(call.id, call.name, call.arguments, clearance.values, reason, talent)
            await self._record_with_claims(request, clearance)
        return reason is not None

    async def _record_intent(self, tool: Tool, call: ToolCall, clearance: Clearance, ctx: Context) -> Context:
        """Record that the call starts, and return the context for its tool."""
        ledger = self.journal.session.ledger
        if tool.idempotent and (earlier := ledger.same_call_with_unknown_outcome(call.name, clearance.values)):
            ctx = self.context(call.id, earlier.idempotency_key)
        intent = ev.CallStarted(
            call.id, call.name, call.arguments, clearance.values, ctx.idempotency_key,
            tool.read_only, tool.repeatable, tool.talent.name if tool.talent else None, tuple(clearance.duties),
            tool.hearsay or tool.delegates, tool.delegates,
        )  # fmt: skip
        await self._record_with_claims(intent, clearance)
        for refusal in approvals.only_logged(clearance):
            await self.journal.record(refusal.shadowed(call))
        return ctx

    async def _record_with_claims(self, event: ev.CallEvent, clearance: Clearance) -> None:
        await store_limits.reserve(
            event.call_id, clearance, self.activation.mode, lambda held: self.journal.record(event, reservation=held)
        )

    async def _run(self, invocation: Invocation, args: dict[str, Any]) -> Attempt:
        journal, call = self.journal, invocation.slot.call
        activity = Activity("tool", journal.run_id, invocation.slot.started)
        with journal.observers.watching(activity):
            attempt = await run_tool(invocation, args, self.meter.seconds_left if self.meter else None)
            children = journal.run.children.get(call.id)
            if children and isinstance(attempt.error, Exception | None) and any(c.pending for c in children.values()):
                # While an agent inside the call waits, the call does too, whatever its tool has made of that.
                attempt = Attempt(ev.CallSuspended(call.id, call.name), error=Waiting())
            elif isinstance(end := attempt.end, ev.QuestionAsked) and (refusal := self.answers.objection(end.question)):
                attempt = Attempt(refusal.refused(call), error=attempt.error)
            activity.error = attempt.error
        return attempt

    async def _look_up_and_retry(
        self, invocation: Invocation, call: ToolCall, refusal: Refusal, look_up: LookUp, made: Mapping[str, Outcome]
    ) -> Attempt:
        """Make the look-up that a rule asks for, and attempt the call again. Each look-up is made only once."""
        key, found = fingerprint([look_up.tool, look_up.arguments]), self.activation.visible(look_up.tool)
        if key in made and made[key].status != "ok":
            refusal = Refusal(refusal.rule, f"It needs {look_up.tool}, which did not succeed.", final=True)
        if key in made or look_up.tool in invocation.needed_for or (found and not found.tool.read_only):
            return Attempt(refusal.refused(call), error=refusal)
        inserted = ev.CallInserted(new_id("call"), look_up.tool, dict(look_up.arguments), call.id, refusal.rule)
        await self.journal.record(inserted)
        open_calls = self.journal.run.open
        outcome = await self.execute(open_calls[inserted.call_id], needed_for=(*invocation.needed_for, look_up.tool))
        if inserted.call_id in open_calls:
            return Attempt(error=Waiting())
        await self.journal.checkpoint(wait_for_reader=not invocation.is_queued)
        return await self._attempt(invocation, call, {**made, key: outcome})

    def context(self, call_id: str = "", idempotency_key: str = "") -> Context:
        journal, session = self.journal, self.journal.session
        return self._context_type(
            self.attrs, self._deps, call_id, idempotency_key, journal.run_id, session.name, journal.clock(),
            session.ledger, self,
        )  # fmt: skip

    def is_only_call(self) -> bool:
        run = self.journal.session.runs.get(self.journal.run_id)
        return run is None or run.reply is None or len(run.reply.tool_calls) <= 1

    def add_cleanup(self, cleanup: Callable[[], object]) -> None:
        self.journal.store.live_runs.add_cleanup(self.journal.run_id, cleanup)


def executor_of(ctx: Context) -> CallExecutor:
    """Return the executor of the call that `ctx` belongs to."""
    if not isinstance(ctx, Context) or not isinstance(executor := ctx._executor, CallExecutor):
        raise TypeError("This takes the Context that a tool was called with.")
    return executor
