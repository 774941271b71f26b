"""A sync tool goes on in its thread after a timeout. Until it ends, nobody may say that it has had no effect."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from talentry.errors import DecisionError, StoreError
from talentry.stores import Store

_WAIT_SECONDS = 1


async def hold_while_running(store: Store, call_id: str, threads: Sequence[concurrent.futures.Future[Any]]) -> None:
    """Hold a lock for the call, which every process sees, until the threads have ended or this process has."""
    held: concurrent.futures.Future[None] = concurrent.futures.Future()
    held.set_running_or_notify_cancel()

    async def hold() -> None:
        # At exit, the store's own threads may be gone before the lock is released.
        with contextlib.suppress(StoreError, RuntimeError):
            async with store.hold(_lock_of(call_id)):
                held.set_result(None)
                concurrent.futures.wait(threads)  # nothing else runs on this loop

    def work() -> None:
        try:
            asyncio.run(hold())
        finally:
            if not held.done():
                held.set_result(None)

    # In a thread of its own, since the run's event loop may end first.
    threading.Thread(target=work, name="talentry-running", daemon=True).start()
    await asyncio.wrap_future(held)


async def check_has_ended(store: Store, call_id: str) -> None:
    """Raise DecisionError if any process is still running the call."""
    try:
        async with asyncio.timeout(_WAIT_SECONDS) as deadline, store.hold(_lock_of(call_id)):
            deadline.reschedule(None)
    except TimeoutError:
        raise DecisionError(
            f"Call {call_id} is still running in its thread, so it may yet have its effect. "
            "Wait until it has ended, or stop its process."
        ) from None


def _lock_of(call_id: str) -> str:
    return f"running/{call_id}"
