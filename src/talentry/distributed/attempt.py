"""One of Temporal's attempts at a run. Who works on a run is settled by the store's hold, never by a heartbeat."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from talentry.agents.agent import Agent
from talentry.distributed.admission import Admission
from talentry.distributed.connection import Temporal
from talentry.distributed.crashes import MAX_CRASHES, count_crashes, giving_up, has_moved_on
from talentry.errors import OutageError, QueueError, QuotaError, RateLimitError, SessionError, StoreError
from talentry.session.closing import end_run
from talentry.session.journal import Journal
from talentry.session.run_state import RunState
from talentry.trace import events as ev

MAX_PROVIDER_ATTEMPTS = 10
MAX_UNOPENED_ATTEMPTS = 8
HEARTBEAT = timedelta(seconds=1)
_POLL_SECONDS = 0.05

logger = logging.getLogger("talentry")


class Attempt:
    def __init__(self, temporal: Temporal, admission: Admission, grace_seconds: float) -> None:
        self._temporal, self._admission, self._grace_seconds = temporal, admission, grace_seconds
        # Heartbeats carry these to the next attempt. The store could not: its outage is one reason to hand a run back.
        earlier: Sequence[Any] = activity.info().heartbeat_details or (0, [], 0)
        self._provider_failures: int = earlier[0]
        self._handed_back: list[int] = earlier[1]
        self._last_survivor: int = earlier[2]
        """The number of the last attempt that lived to open the session, or to hand the run back."""
        self._began_at: int | None = None
        self._journal: Journal | None = None

    async def run(self, agent: Agent, run_id: str, deps: Any) -> None:
        # These deaths leave no event to count, and the run's end cannot be recorded without opening its session.
        if (deaths := activity.info().attempt - 1 - self._last_survivor) >= MAX_UNOPENED_ATTEMPTS:
            logger.error("Run %s is left: %d workers in a row have died before they opened its session", run_id, deaths)
            raise ApplicationError("SessionNotOpened", non_retryable=True)
        work = asyncio.create_task(self._advance(agent, run_id, deps))
        helpers = [asyncio.create_task(self._send_heartbeats()), asyncio.create_task(self._stop_at_shutdown(work))]
        try:
            while not work.done():
                try:
                    await asyncio.wait([work])
                except asyncio.CancelledError:
                    why = activity.cancellation_details()
                    if why and (why.timed_out or why.not_found):
                        helpers.append(asyncio.create_task(self._stop_when_unwanted(work)))
                    else:
                        _cancel(work)
            work.result()
        finally:
            for helper in helpers:
                helper.cancel()

    async def _advance(self, agent: Agent, run_id: str, deps: Any) -> None:
        try:
            await agent.advance(run_id, deps=deps, goes_on_elsewhere=self._is_retried, take_up=self._take_up)
        except BaseException as error:
            is_retried = self._is_retried(error) or not isinstance(error, Exception)
            self._provider_failures += isinstance(error, OutageError | RateLimitError)
            # A sys.exit() or a leaked CancelledError counts as a crash, or it would be retried for ever.
            if isinstance(error, Exception) or ((task := asyncio.current_task()) and task.cancelling()):
                self._hand_back()
            # Only the kind of error goes to Temporal: its message may quote a prompt or a result.
            logger.warning("Run %s met %s", run_id, type(error).__name__)
            raise ApplicationError(type(error).__name__, non_retryable=not is_retried) from None
        finally:
            self._admission.leave(self)

    async def _take_up(self, journal: Journal) -> None:
        run, self._journal, self._last_survivor = journal.run, journal, activity.info().attempt
        self._heartbeat()
        self._handed_back = [seq for seq in self._handed_back if seq == run.resumed_at]
        crashes = count_crashes(run, self._handed_back)
        if crashes >= MAX_CRASHES:
            logger.warning("Run %s is given up: %s", run.id, ev.CRASHING)
            await end_run(journal, giving_up(run))
            return
        began_at = len(journal.session.events)
        await self._admission.enter(self, crashes, lambda: run.resumed_at == began_at and has_moved_on(run))
        self._began_at = began_at
        await journal.record(ev.RunResumed(run.attrs, crashes=crashes))

    def _is_retried(self, error: BaseException) -> bool:
        """Return whether Temporal will try the run again, so that it has not failed."""
        if isinstance(error, OutageError | RateLimitError):
            return not isinstance(error, QuotaError) and self._provider_failures + 1 < MAX_PROVIDER_ATTEMPTS
        if isinstance(error, QueueError):
            return self._began_at is None
        return isinstance(error, asyncio.CancelledError | StoreError | SessionError)

    def _hand_back(self) -> None:
        """Tell the next attempt that this turn has not ended in a crash."""
        if self._began_at is not None and self._began_at not in self._handed_back:
            self._handed_back = [*self._handed_back, self._began_at]
        self._last_survivor = activity.info().attempt
        self._heartbeat()

    def _heartbeat(self) -> None:
        activity.heartbeat(self._provider_failures, self._handed_back, self._last_survivor)

    async def _send_heartbeats(self) -> None:
        while True:
            if activity.is_worker_shutdown():  # a deploy may kill the worker before its grace is over
                self._hand_back()
            else:
                self._heartbeat()
            await asyncio.sleep(HEARTBEAT.total_seconds() / 2)

    async def _stop_at_shutdown(self, work: asyncio.Task[None]) -> None:
        """Stop the run once its grace is over. Temporal would not, if it has already timed the attempt out."""
        await activity.wait_for_worker_shutdown()
        self._hand_back()
        await asyncio.sleep(0 if self._began_at is None else self._grace_seconds / 2)
        await self._stop_between_writes(work, self._grace_seconds / 2)

    async def _stop_between_writes(self, work: asyncio.Task[None], seconds: float) -> None:
        """Let no further call start, and stop the run once its writes have ended or the time is up."""
        async with contextlib.AsyncExitStack() as locks:
            if journal := self._journal:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await locks.enter_async_context(journal.admitting)
                        while _is_writing(journal.run):  # noqa: ASYNC110 - it depends on the run's events
                            await asyncio.sleep(_POLL_SECONDS)
            _cancel(work)

    async def _stop_when_unwanted(self, work: asyncio.Task[None]) -> None:
        """Go on although Temporal has dropped the attempt, until the run is stopped or another worker has ended it.

        Heartbeats may only have been held up, by a blocking tool or the network. The next attempt waits for the hold.
        """
        info = activity.info()
        workflow = self._temporal.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        while True:
            with contextlib.suppress(RPCError):
                status = (await workflow.describe()).status
                if status == Status.TERMINATED:  # by `Client.interrupt`
                    return await self._stop_between_writes(work, self._grace_seconds)
                if status in (Status.CANCELED, Status.COMPLETED):
                    return _cancel(work)
            await asyncio.sleep(HEARTBEAT.total_seconds())


def _is_writing(run: RunState) -> bool:
    started = (slot.started for inner in run.tree() for slot in inner.open.values() if slot.in_flight)
    return any(call and not (call.read_only or call.delegates) for call in started)


def _cancel(work: asyncio.Task[None]) -> None:
    if not work.cancelling():  # a second cancellation would cut off the record of the first
        work.cancel()
