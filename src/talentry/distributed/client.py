"""The client that submits runs to the workers, follows them, and sends decisions."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from datetime import timedelta
from typing import Unpack

from temporalio.service import RPCError, RPCStatusCode

from talentry.agents.agent import Agent
from talentry.agents.requests import SubmitOptions
from talentry.distributed.connection import Temporal, connect, queue_of
from talentry.distributed.workflow import RunWorkflow
from talentry.enforcement.decisions import DecideOptions
from talentry.errors import DefinitionError, QueueError
from talentry.session.closing import end_run
from talentry.session.opening import open_session
from talentry.talents.prompt import PromptInput
from talentry.trace import events as ev
from talentry.trace.run import Run, RunReturned

_POLL_SECONDS = 0.2


class Client:
    """A client of an agent's workers. It uses the agent's store and output type, and runs no model or tool.

    Args:
        temporal: An address, or a temporalio Client. An address takes its API key and certificates from Temporal's
            environment variables or configuration file.
        namespace: For an address. The default is $TEMPORAL_NAMESPACE, or else "default".
        tls: For an address: insist on TLS. An API key, a certificate or $TEMPORAL_TLS also switches it on.
        failover_seconds: How long a worker may be silent before its runs pass to another.
    """

    def __init__(
        self,
        agent: Agent,
        temporal: Temporal | str,
        *,
        namespace: str | None = None,
        tls: bool = False,
        failover_seconds: float = 10,
    ) -> None:
        if (namespace or tls) and not isinstance(temporal, str):
            raise DefinitionError("namespace= and tls= go with an address. A temporalio Client has its own.")
        if not failover_seconds >= 1:  # with 0, Temporal would never fail over
            raise DefinitionError("failover_seconds has to be at least 1: that is how often a worker reports.")
        self.agent = agent
        self._queue = queue_of(agent)
        self._temporal, self._namespace, self._tls = temporal, namespace, tls
        self._failover_seconds = float(failover_seconds)

    async def submit(self, prompt: PromptInput, **options: Unpack[SubmitOptions]) -> Run:
        """Store the request and queue it. The Run that comes back is `running`."""
        await self._connected()
        return await self._queue_run(await self.agent.enqueue(prompt, **options))

    async def resume(self, run_id: str, **options: Unpack[DecideOptions]) -> Run:
        """Store any decisions, and queue the run again."""
        await self._connected()
        return await self._queue_run(await self.agent.requeue(run_id, **options))

    async def follow(self, run_id: str, *, start: int = 0) -> AsyncGenerator[ev.Event, None]:
        """Yield the run's stored events from sequence number `start` until it ends or waits. The last holds the Run."""
        store = self.agent.store
        session, read, running = await store.session_of(run_id), 0, True
        tree = {run_id}
        while running:
            for event in await store.load(session, read):
                read = event.seq + 1
                if event.run_id in tree or event.parent_id in tree:
                    tree.add(event.run_id)
                    running = not (isinstance(event, ev.RunEnded) and event.run_id == run_id)
                    if event.seq >= start:
                        yield event
            if running:
                await asyncio.sleep(_POLL_SECONDS)
                await store.session_of(run_id)  # raises if the session has been deleted
        yield RunReturned(await self.agent.get(run_id), run_id=run_id, seq=read)

    async def result(self, run_id: str) -> Run:
        """Wait until the run has ended or waits, and return it."""
        async for event in self.follow(run_id):
            last = event
        assert isinstance(last, RunReturned)
        return last.run

    async def cancel(self, run_id: str) -> Run:
        await _end_workflow((await self._connected()).get_workflow_handle(run_id).cancel())
        return await self.agent.cancel(run_id)

    async def interrupt(self, run_id: str) -> None:
        """Stop a run between writes. Its calls stay open, so `resume` or a repeat of its request goes on with them."""
        await _end_workflow((await self._connected()).get_workflow_handle(run_id).terminate(reason="interrupted"))
        store = self.agent.store
        async with open_session(store, await store.session_of(run_id), run_id, self.agent.clock) as journal:
            if journal.run.status == "running":
                status: ev.Status = "waiting" if journal.run.pending else "stopped"
                await end_run(journal, ev.RunEnded(status, ev.CANCELLED, interrupted=True))

    async def _connected(self) -> Temporal:
        self._temporal = await connect(self._temporal, self._namespace, self._tls)
        return self._temporal

    async def _queue_run(self, run: Run) -> Run:
        if run.status != "running":
            return run
        temporal = await self._connected()
        try:
            await temporal.start_workflow(
                RunWorkflow.run,
                args=[run.id, self._failover_seconds],
                id=run.id,
                task_queue=self._queue,
                task_timeout=timedelta(seconds=self._failover_seconds),
                start_signal="wake",
            )
        except RPCError as cause:
            error = QueueError(f"Run {run.id} is stored, but not queued ({cause.message}). Call resume to queue it.")
            error.run_id = run.id
            raise error from None
        return run


async def _end_workflow(request: Awaitable[None]) -> None:
    try:
        await request
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise QueueError(f"Temporal did not take the cancellation: {error.message}") from None
