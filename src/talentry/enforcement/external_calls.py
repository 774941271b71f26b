"""ExternalConversation: checks and records the calls of a framework or server that runs the tools itself."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from talentry._support import described
from talentry.enforcement.attempt import Invocation
from talentry.enforcement.budget import BudgetMeter
from talentry.enforcement.conversation import Conversation, as_call
from talentry.enforcement.executor import CallExecutor
from talentry.enforcement.external_tools import ExternalTool, ExternalTools
from talentry.enforcement.outcome import Outcome
from talentry.enforcement.policy import Policy
from talentry.errors import SessionError, StoreError
from talentry.messages import Message, ToolCall, new_id
from talentry.session.closing import stop_unless_waiting, withdraw_calls
from talentry.session.history import amendment_note
from talentry.session.journal import Journal
from talentry.session.opening import share_session
from talentry.tools.values import digest, fingerprint
from talentry.trace import events as ev
from talentry.trace.run import Approve, Decision, Reject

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


@dataclass
class Runner(Generic[T]):
    """How the framework runs a tool."""

    proceed: Callable[[dict[str, Any] | None], Awaitable[T]]
    """Runs the call. It gets None, or all the arguments if an approver or an interceptor has changed any."""
    look_up: Callable[[str, dict[str, Any]], Awaitable[T]]
    """Runs another of its tools, for `after(..., auto=True)`."""
    read: Callable[[str, T], Any] = lambda name, result: result
    """Gives the value for rules, from a tool's name and result. It raises for a result that reports an error."""
    translate: Callable[[Exception], Exception] = lambda error: error
    """Gives ToolError for an exception that means no effect, OutcomeUnknown, or Suspended for the framework's pause."""
    preface: Callable[[str, T], T] = lambda note, result: result
    """Puts a note for the model before a result, if a person has changed the arguments."""


class Enclosing(NamedTuple):
    """The call whose tool is running the present code."""

    conversation: "ExternalConversation"
    loop: asyncio.AbstractEventLoop
    task: "asyncio.Task[Any]"


_enclosing: ContextVar[Enclosing | None] = ContextVar("talentry_external_call", default=None)


def enclosing_call() -> Enclosing | None:
    return None if (call := _enclosing.get()) is None or call.task.done() else call


class ExternalConversation(Conversation):
    """Its calls run at the same time where the framework makes them so.

    An agent that runs inside one of its tools joins it. That agent's prompt is a model's text and not the user's, and
    no user reads its answer. In log-only mode, a store that fails is logged and holds nothing back.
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
        self.is_nested = (outer := enclosing_call()) is not None
        if outer and (above := outer.conversation)._enforcer is rules.enforcer:
            session, attrs, deps = above.session, above._attrs, above._deps if deps is None else deps
        super().__init__(rules.enforcer, session, attrs or {}, deps, **options)
        listed = list(tools)
        self._external_policy, self._names = rules.policy(listed, is_partial), {tool.name for tool in listed}
        self._attempt: _Attempt[Any] | None = None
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
                        await self._begin_request(own, (Message.user(text),), self._enforcer.clock(), key)

        said = [(given and digest(given, text), text) for given, text in messages if text.strip()]
        earlier = [("", text) for text in history if text.strip()]
        if (said or earlier) and not self.is_nested:
            with self._unless_log_only():
                await _to_its_end(record())

    async def instructions(self) -> str:
        """Return what to add to the model's instructions. In log-only mode, that is nothing."""
        return "" if self._enforcer.log_only else await _to_its_end(super().instructions())

    async def ask(self, call: ExternalCall, runner: Runner[Any]) -> Outcome | None:
        """Request the approval that a call needs, for a framework that can pause only before it starts a tool.

        Look-ups are made, but the call's own tool never runs. If there is no Outcome yet, go on with `run`.
        """
        own, made = copy(self), as_call(call.name, call.arguments)
        own._attempt, own._only_asks = _Attempt(own, made, runner), True

        async def request() -> Outcome | None:
            if (status := (await self.check(call.name, call.arguments)).status) == "ok":
                return None
            if status == "refused":  # perhaps only for want of a look-up
                async with self._open() as journal:
                    tool = (await self._begin_turn(self._for_request(journal))).activation.find_tool(call.name)
                if not (tool and any(rule.may_ask for rule in tool.rules)):
                    return None
            outcome = await own._call(made, call.key, call.reply_id and digest(call.reply_id))
            return outcome if outcome.pending or isinstance(outcome.event, ev.CallFinished | ev.CallRefused) else None

        return None if self._enforcer.log_only else await _to_its_end(request())

    async def run(self, call: ExternalCall, runner: Runner[T]) -> T | Outcome:
        """Run a call if the rules allow it, and return or raise what its tool did.

        An Outcome comes in its place if the tool has not run now, or if an interceptor has replaced its result.
        """
        own, made = copy(self), as_call(call.name, call.arguments)
        attempt = own._attempt = _Attempt(own, made, runner)
        outcome = None
        with self._unless_log_only():
            outcome = await _to_its_end(own._call(made, call.key, call.reply_id and digest(call.reply_id)))
        if outcome is None and not (attempt.results or attempt.error):
            return await runner.proceed(None)
        if outcome and getattr(outcome.event, "shown", None) is not None:
            return outcome
        if attempt.error:
            raise attempt.error
        if attempt.results and attempt.note:
            return runner.preface(attempt.note, attempt.results[-1])
        return attempt.results[-1] if attempt.results or outcome is None else outcome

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
            return await _to_its_end(record())
        return None

    async def check_answer(self, text: str) -> Outcome:
        if not self.is_nested:
            with self._unless_log_only():
                return await _to_its_end(super().check_answer(text))
        return Outcome("ok", text)

    async def may_say(self, text: str) -> bool:
        """Whether the rules on speech let the user read a text that is no answer, such as one beside calls."""

        async def judge() -> bool:
            async with self._open() as journal:
                return (await self._begin_turn(self._for_request(journal))).answers.objection(text) is None

        return self.is_nested or self._enforcer.log_only or await _to_its_end(judge())

    def _hold(self, run_id: str) -> contextlib.AbstractAsyncContextManager[Journal]:
        return share_session(self._enforcer.store, self.session, run_id, self._enforcer.clock)

    def _policy(self) -> Policy:
        return self._external_policy

    async def _begin_turn(self, journal: Journal, meter: BudgetMeter | None = None) -> CallExecutor:
        executor = await super()._begin_turn(journal, meter)
        executor.external = partial(self._attempt.start, journal) if self._attempt else None
        executor.only_asks = self._only_asks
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


class _Attempt(Generic[T]):
    """Runs one call and its look-ups through the framework, and keeps what the call's own tool returned or raised."""

    def __init__(self, conversation: ExternalConversation, call: ToolCall, runner: Runner[T]) -> None:
        self._conversation, self._call, self._runner = conversation, call, runner
        self.results: list[T] = []
        self.error: Exception | None = None
        self.note = ""

    def start(self, journal: Journal, invocation: Invocation, arguments: dict[str, Any]) -> Awaitable[Any] | None:
        name = invocation.tool.name
        if not invocation.needed_for:
            self.note = amendment_note(journal.run.history.amended.get(invocation.slot.call.id))
            return self._run(name, None if fingerprint(arguments) == fingerprint(self._call.arguments) else arguments)
        return self._look_up(name, arguments) if name in self._conversation._names else None

    async def _run(self, name: str, changed: dict[str, Any] | None) -> Any:
        task = asyncio.current_task()
        assert task
        token = _enclosing.set(Enclosing(self._conversation, task.get_loop(), task))
        try:
            self.results, self.error = [await self._runner.proceed(changed)], None
        except Exception as error:
            self.error = error
            raise self._runner.translate(error)  # noqa: B904 - it may be the same one
        finally:
            _enclosing.reset(token)
        return self._runner.read(name, self.results[-1])

    async def _look_up(self, name: str, arguments: dict[str, Any]) -> Any:
        return self._runner.read(name, await self._runner.look_up(name, arguments))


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
