"""ExternalConversation: checks and records the calls of a framework or server that runs the tools itself."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Collection, Coroutine, Iterable, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any, NamedTuple, TypeVar

from talentry._support import described
from talentry.enforcement.budget import BudgetMeter
from talentry.enforcement.conversation import Conversation
from talentry.enforcement.direct_calls import as_call
from talentry.enforcement.executor import CallExecutor
from talentry.enforcement.external_attempt import ExternalAttempt, Runner
from talentry.enforcement.external_nesting import EnclosingCall, enclosing_call, note_model, on_loop
from talentry.enforcement.external_tools import ExternalTool, ExternalTools
from talentry.enforcement.outcome import Outcome
from talentry.enforcement.policy import Policy
from talentry.errors import SessionError, StoreError
from talentry.messages import Message, ToolCall, new_id
from talentry.session.closing import stop_unless_waiting, withdraw_calls
from talentry.session.journal import Journal
from talentry.session.opening import share_session
from talentry.tools.values import digest, fingerprint
from talentry.trace import events as ev
from talentry.trace.run import Approve, Decision, Reject

__all__ = ["ExternalCall", "ExternalConversation", "Runner", "numbered"]

T = TypeVar("T")

logger = logging.getLogger("talentry")
_tasks: set[asyncio.Task[Any]] = set()


class ExternalCall(NamedTuple):
    name: str
    arguments: Mapping[str, Any] | str | None
    """As the model wrote them."""
    id: str = ""
    reply_id: str = ""
    """Names the model's reply that holds the call. It is the same when the framework resumes, and never used again."""

    @property
    def key(self) -> str:
        # Providers' ids repeat from one reply to the next.
        return digest(self.reply_id, self.id) if self.reply_id and self.id else ""


def numbered(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Give messages that have no ids the count of their text as one, which stays when others are dropped."""
    counts = Counter[str]()
    for text in texts:
        counts[text] += 1
        yield f"#{counts[text]}", text


class ExternalConversation(Conversation):
    """Its calls run at the same time where the framework makes them so.

    An agent that runs inside one of its tools joins it. That agent's prompt is a model's text and not the user's, no
    user reads its answer, and the tool's result grounds nothing. In log-only mode, a store that fails is logged and
    holds nothing back.
    """

    def __init__(
        self,
        rules: ExternalTools,
        tools: Iterable[ExternalTool],
        session: str,
        attrs: Mapping[str, Any] | None = None,
        deps: Any = None,
        *,
        is_partial: bool = False,
        **options: Any,
    ) -> None:
        self._outer = outer = enclosing_call()
        note_model()
        if outer and outer.enforcer is rules.enforcer:
            session, attrs, deps = outer.session, outer.attrs, outer.deps if deps is None else deps
        super().__init__(rules.enforcer, session, attrs or {}, deps, **options)
        listed = list(tools)
        self._external_policy, self._names = rules.policy(listed, is_partial), {tool.name for tool in listed}
        self._attempt: ExternalAttempt[Any] | None = None
        self._only_asks = False

    async def heard(
        self, messages: Iterable[tuple[str, str]], history: Iterable[str] = (), *, are_new: bool = False
    ) -> None:
        """Record the user's messages, as pairs of an id and a text, unless they are on record already.

        One with no id is on record if it is the latest. `history` holds earlier messages that have no stable ids,
        which count only if none is on record yet. With `are_new`, the messages have only just been sent.
        """

        async def record() -> None:
            async with self._open() as journal, journal.admitting:
                session = journal.session
                for key, text in said if session.ledger.said else [*earlier, *said]:
                    latest = session.runs.get(session.request_id or "")
                    is_known = key in session.keyed if key else latest and latest.started.messages[-1].text == text
                    if are_new or not is_known:
                        own = journal.for_run(new_id("run"))
                        await self._begin_request(own, (Message.user(text),), len(session.events), key)

        def keyed(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
            return [(given and digest(given, text), text) for given, text in pairs if text.strip()]

        said, earlier = keyed(messages), keyed(numbered(history))
        if (said or earlier) and not self._outer:
            with self._unless_log_only():
                await self._complete(record())

    async def instructions(self) -> str:
        """Return what to add to the model's instructions. In log-only mode, that is nothing."""
        return "" if self._enforcer.log_only else await self._complete(super().instructions())

    async def ask(self, call: ExternalCall, runner: Runner[Any]) -> Outcome | None:
        """Request the approval that a call needs, for a framework that can pause only before it starts a tool.

        Look-ups are made, but the call's own tool never runs. If there is no Outcome yet, go on with `run`.
        """
        attempt = self._attempt_for(call, runner)

        async def request() -> Outcome | None:
            if (status := (await self.check(call.name, call.arguments)).status) == "ok":
                return None
            if status == "refused":  # perhaps only for want of a look-up
                async with self._open() as journal:
                    tool = (await self._begin_turn(self._for_request(journal))).activation.find_tool(call.name)
                if not (tool and any(rule.may_ask for rule in tool.rules)):
                    return None
            outcome = await self._make(call, attempt, only_asks=True)
            return outcome if outcome.pending or isinstance(outcome.event, ev.CallFinished | ev.CallRefused) else None

        return None if self._enforcer.log_only else await self._complete(request())

    async def run(self, call: ExternalCall, runner: Runner[T]) -> T | Outcome:
        """Run a call if the rules allow it, and return or raise what its tool did.

        An Outcome comes in its place if the tool has not run now, or if an interceptor has replaced its result.
        """
        attempt, outcome = self._attempt_for(call, runner), None
        with self._unless_log_only():
            outcome = await self._complete(self._make(call, attempt))
        if outcome and (not attempt.has_run or getattr(outcome.event, "shown", None) is not None):
            return outcome
        return attempt.result() if attempt.has_run else await runner.proceed(None)

    async def is_edited(self, call: ExternalCall) -> bool:
        """Whether a call that the framework resumes has other arguments than when it was first made."""

        async def compare() -> bool:
            async with self._open() as journal:
                first = keyed.run.direct_call if (keyed := self._keyed(journal, call.key, call.name)) else None
            return first is not None and first.arguments != as_call(call.name, call.arguments).arguments

        return await self._complete(compare())

    async def decide(
        self,
        call: ExternalCall,
        approve: bool,
        *,
        by: str | ev.Approver | None = None,
        reason: str = "",
        arguments: Mapping[str, Any] | None = None,
        shown: Collection[str] | None = None,
    ) -> Outcome | None:
        """Record a yes or no that was given in the framework, if the call waits for one. It may raise DecisionError.

        A no also withdraws a call that was approved elsewhere and has not run. It returns the call's outcome.
        A yes counts only for the pending ids in `shown`, if they are given.
        """

        async def record() -> Outcome | None:
            async with self._open() as opened:
                made = as_call(call.name, call.arguments)
                if (journal := self._keyed(opened, call.key, call.name) or self._uncollected(opened, made)) is None:
                    return None
                async with journal.working:
                    ids = [each.id for each in journal.run.pending if each.kind in ("approval", "confirmation")]
                    ids = [i for i in ids if not approve or shown is None or i in shown]
                    decisions: list[Decision] = [Approve(i, changes) if approve else Reject(i, reason) for i in ids]
                    await self._enforcer.decide_in(
                        journal, {"decisions": decisions, "by": by}, self._policy(), self._deps
                    )
                    if approve:
                        return None
                    if journal.run_id in journal.session.uncollected.by_run:  # no repeat will come to collect it
                        await journal.record(ev.RunResumed(self._attrs))
                        await withdraw_calls(journal, "A person has rejected this call.")
                        await stop_unless_waiting(journal, f"{call.name} was rejected")
                    return self._recorded_outcome(journal)

        changes = None if arguments is None else dict(arguments)
        with self._unless_log_only():
            return await self._complete(record())
        return None

    async def check_answer(self, text: str) -> Outcome:
        if not self._outer:
            with self._unless_log_only():
                return await self._complete(super().check_answer(text))
        return Outcome("ok", text)

    async def may_say(self, text: str) -> bool:
        """Whether the rules on speech let the user read a text that is no answer, such as one beside calls."""

        async def judge() -> bool:
            async with self._open() as journal:
                return (await self._begin_turn(self._for_request(journal))).answers.objection(text) is None

        return bool(self._outer) or self._enforcer.log_only or await self._complete(judge())

    def _attempt_for(self, call: ExternalCall, runner: Runner[T]) -> ExternalAttempt[T]:
        describe = partial(EnclosingCall, self._enforcer, self.session, self._attrs, self._deps)
        return ExternalAttempt(as_call(call.name, call.arguments), runner, self._names, describe)

    async def _make(self, call: ExternalCall, attempt: ExternalAttempt[Any], only_asks: bool = False) -> Outcome:
        own = copy(self)  # since its calls may overlap
        own._attempt, own._only_asks = attempt, only_asks
        return await own._call(attempt.call, call.key, call.reply_id and digest(call.reply_id))

    async def _complete(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work on the loop that holds the session. For an agent inside a sync tool, that is not its own."""
        if not (self._outer and self._outer.session == self.session) or self._outer.is_over:
            return await _to_its_end(work)
        try:
            await self._outer.check_loop()
        except BaseException:
            work.close()
            raise
        return await on_loop(self._outer.loop, _to_its_end(work))

    def _hold(self, run_id: str) -> contextlib.AbstractAsyncContextManager[Journal]:
        return share_session(self._enforcer.store, self.session, run_id, self._enforcer.clock)

    def _policy(self) -> Policy:
        return self._external_policy

    async def _begin_turn(self, journal: Journal, meter: BudgetMeter | None = None) -> CallExecutor:
        executor = await super()._begin_turn(journal, meter)
        executor.external, executor.only_asks = self._attempt, self._only_asks
        return executor

    async def _earlier(self, journal: Journal, call: ToolCall, key: str) -> Journal | None:
        """Also find a write that has succeeded, and that the framework makes again as it resumes after a crash."""
        if not self._enforcer.log_only and (keyed := self._keyed(journal, key, call.name)):
            async with keyed.working:
                first = keyed.run.direct_call
                assert first
                entry = journal.session.ledger.entries.get(first.id)
                has_written = entry is not None and entry.finished is not None and not entry.read_only
                known = [first.arguments, *([entry.opened.arguments] if entry else [])]
                # An edit comes again in the approver's spelling, which need not be that of either.
                is_amended = any(made.arguments for each in keyed.run.decisions.values() for made in each)
                is_same = is_amended or fingerprint(call.arguments) in map(fingerprint, known)
                if is_same and (has_written or keyed.run_id in journal.session.uncollected.by_run):
                    return keyed
        return await super()._earlier(journal, call, key)

    def _keyed(self, journal: Journal, key: str, tool: str) -> Journal | None:
        run = journal.session.keyed.get(key)
        is_ours = run and self._owns(run) and run.direct_call and run.direct_call.name == tool
        return journal.for_run(run.id) if run and is_ours else None

    @contextlib.contextmanager
    def _unless_log_only(self) -> Iterator[None]:
        try:
            yield
        except (StoreError, SessionError) as error:
            if not self._enforcer.log_only:
                raise
            logger.error("Log-only mode has left something unrecorded: %s", described(error))


async def _to_its_end(work: Coroutine[Any, Any, T]) -> T:
    """Do the work in a task of its own, which is cancelled once. anyio would cancel the recording of its end too."""
    _tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(_tasks.discard)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task])
        raise
