"""A worker: it takes run ids from Temporal, and advances each run as far as it goes."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.worker import Worker

from talentry.agents.agent import Agent
from talentry.distributed.admission import Admission
from talentry.distributed.attempt import HEARTBEAT, Attempt
from talentry.distributed.connection import Temporal, connect, queue_of
from talentry.distributed.workflow import ADVANCE, RunWorkflow
from talentry.errors import DefinitionError, QueueError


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
        await Attempt(client, admission, grace_seconds).run(agent, run_id, deps)

    if concurrency < 1:
        raise DefinitionError("A worker's concurrency has to be at least 1, or it would take no run.")
    queue = queue_of(agent)
    await agent.store.runs(last=1)  # fails now if the store cannot be reached
    client, admission = await connect(temporal), Admission()
    worker = Worker(
        client,
        task_queue=queue,
        workflows=[RunWorkflow],
        activities=[advance],
        max_concurrent_activities=concurrency,
        max_concurrent_workflow_tasks=4,  # any more would only wait here, and time out under a backlog
        max_cached_workflows=0,  # so that no workflow sticks to a worker that may die
        max_heartbeat_throttle_interval=HEARTBEAT,
        graceful_shutdown_timeout=timedelta(seconds=grace_seconds + 60),  # each attempt stops itself before that
    )
    try:
        async with worker:
            await (stop or asyncio.Event()).wait()
    except RuntimeError as error:  # such as an unknown namespace
        raise QueueError(f"Temporal has stopped the worker: {str(error).partition(',')[0]}") from None
