"""One coroutine, offered as a stream of events and as a blocking call."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from talentry.session.event_queue import EventQueue
from talentry.trace.events import Event
from talentry.trace.run import Run, RunReturned

T = TypeVar("T")
_CLEANUP_SECONDS = 5


async def as_stream(work: Callable[[EventQueue], Coroutine[Any, Any, Run]]) -> AsyncGenerator[Event, None]:
    """Yield the work's events, and then its Run. Closing the stream cancels the work."""
    queue, finished = EventQueue(), Event()
    task = asyncio.create_task(work(queue))
    task.add_done_callback(lambda _: queue.put(finished))
    try:
        while True:
            if not queue.unread:
                await queue.wait_for_event()
            if (event := queue.unread[0]) is finished:
                break
            yield event
            queue.unread.popleft()
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # seen, so that asyncio does not log it if the reader has left
    run = task.result()
    yield RunReturned(run, run_id=run.id, seq=run.trace[-1].seq + 1, time=run.trace[-1].time)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a background loop, which works inside a running loop too, and keeps its connections."""
    loop, thread = background_loop("talentry-loop", os.getpid())
    if thread is threading.current_thread():
        # An async tool of a blocking run has started another, and is itself blocking that loop.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, asyncio.run, work).result()

    settled = threading.Event()

    async def guarded() -> T:
        try:
            return await work
        finally:
            settled.set()

    future = asyncio.run_coroutine_threadsafe(guarded(), loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        settled.wait(_CLEANUP_SECONDS)
        raise


@functools.cache
def background_loop(name: str, pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """Return the running loop of this name. Each process has its own, since no thread survives a fork."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name=name, daemon=True)
    thread.start()

    @atexit.register
    def close_connections() -> None:
        if os.getpid() == pid:
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(_CLEANUP_SECONDS)

    return loop, thread
