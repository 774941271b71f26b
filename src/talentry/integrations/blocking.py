"""Runs the Enforcer's coroutines for a framework's sync hooks, while the user's code stays in the calling thread."""

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from talentry.agents.bridges import background_loop
from talentry.enforcement.external_calls import enclosing_call
from talentry.errors import SessionError

A = TypeVar("A")
T = TypeVar("T")

_CLEANUP_SECONDS = 5
_starting = threading.Lock()
_blocking: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
"""The calls whose async tool blocks their loop. An agent inside one may go on in other threads, which cannot tell."""


class CallingThread:
    """The thread that waits for a coroutine, and meanwhile runs the functions that the coroutine hands back."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def awaitable(self, function: Callable[[A], T]) -> Callable[[A], Awaitable[T]]:
        """Return an async form of the function. It runs in this thread, with its awaiter's context variables."""

        async def call(argument: A) -> T:
            context, errors = contextvars.copy_context(), []
            done: Future[Any] = Future()

            def job() -> None:
                if done.set_running_or_notify_cancel():
                    try:
                        done.set_result(context.run(function, argument))
                    except Exception as error:  # a future would replace some, and hang on StopIteration
                        errors.append(error)
                        done.set_result(None)

            self._jobs.put(job)
            result: T = await asyncio.wrap_future(done)
            if errors:
                raise errors[0]
            return result

        return call

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the coroutine on another thread's loop, and return its result. Ctrl-C cancels it."""
        try:
            loop, settled = _free_loop(), threading.Event()
        except RuntimeError:
            work.close()
            raise

        async def watched() -> T:
            try:
                return await work
            finally:
                settled.set()

        future = asyncio.run_coroutine_threadsafe(watched(), loop)
        future.add_done_callback(lambda _: self._jobs.put(None))
        try:
            for job in iter(self._jobs.get, None):
                job()
        except BaseException:
            future.cancel()
            settled.wait(_CLEANUP_SECONDS)  # so that the call is on record as cut off
            raise
        try:
            return future.result()
        except SessionError as error:
            if (outer := enclosing_call()) and outer.task in _blocking:
                raise SessionError("An async tool has to await an agent that it runs, as with `ainvoke`.") from error
            raise


def _free_loop() -> asyncio.AbstractEventLoop:
    """Return the loop of the enclosing call, which holds the session, or else one that no tool ever blocks."""
    running = None
    with contextlib.suppress(RuntimeError):
        running = asyncio.get_running_loop()
    if outer := enclosing_call():
        if outer.loop is running:
            _blocking.add(outer.task)
        if outer.task not in _blocking:
            return outer.loop
    with _starting:
        loop, _ = background_loop("talentry-rules", os.getpid())
    if loop is running:
        raise RuntimeError("A rule has to await an agent that it runs, as with `ainvoke`.")
    return loop
