"""Calls users' functions without ever blocking the event loop."""

import asyncio
import contextvars
import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from talentry._support import resolved

# asyncio's own pool has a handful of threads, and would make concurrent runs queue for them.
MAX_THREADS = 1024

left_running: contextvars.ContextVar[list[Future[Any]] | None] = contextvars.ContextVar(
    "talentry_threads", default=None
)
"""Where it is set, `invoke` adds each function that goes on in its thread after the wait for it was cancelled."""


@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="talentry-tool")


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    context = contextvars.copy_context()

    def call() -> Any:
        try:
            return context.run(function, *args, **kwargs)
        except StopIteration as error:  # a future cannot hold it, and would never finish
            raise RuntimeError("the function raised StopIteration") from error

    thread = _threads(os.getpid()).submit(call)
    try:
        result = await asyncio.wrap_future(thread)
    except asyncio.CancelledError:
        if not thread.cancel() and (left := left_running.get()) is not None:
            left.append(thread)
        raise
    return await resolved(result)
