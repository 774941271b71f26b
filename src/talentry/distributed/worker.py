"""A worker: it takes run ids from Temporal, and advances each run as far as it goes."""

import asyncio
import logging
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from talentry.agents.agent import Agent
from talentry.distributed.connection import Temporal, connect, queue_of
from talentry.distributed.workflow import ADVANCE, RunWorkflow
from talentry.errors import DefinitionError, OutageError, QuotaError, RateLimitError, SessionError, StoreError

MAX_PROVIDER_ATTEMPTS = 10

logger = logging.getLogger("talentry")
_HEARTBEAT = timedelta(seconds=1)


async def work(
    agent: Agent,
    temporal: Temporal | str,
    *,
    deps: Any = None,
    concurrency: int = 100,
    grace_seconds: float = 30,
    stop: asyncio.Event | None = None,
) -> None:
    """Serve the agent's queue until `stop` is set. Runs then get `grace_seconds` before they pass to other workers."""

    @activity.defn(name=ADVANCE)
    async def advance(run_id: str) -> None:
        heartbeats = asyncio.create_task(_send_heartbeats())
        try:
            await agent.advance(run_id, deps=deps, goes_on_elsewhere=_is_retried)
        except Exception as error:
            # Only the kind of error goes to Temporal: its message may quote a prompt or a result.
            logger.warning("Run %s met %s", run_id, type(error).__name__)
            raise ApplicationError(type(error).__name__, non_retryable=not _is_retried(error)) from None
        finally:
            heartbeats.cancel()

    if concurrency < 1:
        raise DefinitionError("A worker's concurrency has to be at least 1, or it would take no run.")
    queue = queue_of(agent)
    await agent.store.runs(last=1)  # fails now if the store cannot be reached
    worker = Worker(
        await connect(temporal),
        task_queue=queue,
        workflows=[RunWorkflow],
        activities=[advance],
        max_concurrent_activities=concurrency,
        max_concurrent_workflow_tasks=4,  # any more would only wait here, and time out under a backlog
        max_cached_workflows=0,  # so that no workflow sticks to a worker that may die
        max_heartbeat_throttle_interval=_HEARTBEAT,
        graceful_shutdown_timeout=timedelta(seconds=grace_seconds),
    )
    async with worker:
        await (stop or asyncio.Event()).wait()


def _is_retried(error: BaseException) -> bool:
    """Return whether Temporal will try the run again, so that it has not failed."""
    if isinstance(error, OutageError | RateLimitError):
        return not isinstance(error, QuotaError) and activity.info().attempt < MAX_PROVIDER_ATTEMPTS
    return isinstance(error, asyncio.CancelledError | StoreError | SessionError)


async def _send_heartbeats() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT.total_seconds() / 2)
