"""Decides which runs a worker takes on together, so that a run which kills workers is told from its neighbours."""

import asyncio
import contextlib
from collections.abc import Callable

from talentry.errors import QueueError

STAGGERED_AFTER = 2
"""After this many crashes in one step, runs start one after another. Most then finish the step, and are cleared."""
ALONE_AFTER = 3
"""After this many, a run has the worker to itself for the step, so that one more crash is its own."""

_HEAD_START_SECONDS = 5
_MAX_WAIT_SECONDS = 60
_POLL_SECONDS = 0.05


class Admission:
    def __init__(self) -> None:
        self._at_work: dict[object, Callable[[], bool]] = {}
        """For each admitted run, whether it still needs the worker to itself."""
        self._entry = asyncio.Lock()
        self._staggering = asyncio.Lock()
        self._has_head_start: Callable[[], bool] = lambda: False

    async def enter(self, key: object, crashes: int, has_moved_on: Callable[[], bool]) -> None:
        """Wait until the run may start. If that takes long, raise QueueError, so that another worker can have it."""
        try:
            async with asyncio.timeout(_MAX_WAIT_SECONDS), contextlib.AsyncExitStack() as locks:
                if is_staggered := STAGGERED_AFTER <= crashes < ALONE_AFTER:
                    await locks.enter_async_context(self._staggering)
                    await _while(self._has_head_start)
                await locks.enter_async_context(self._entry)
                await _while(lambda: any(crashes >= ALONE_AFTER or is_alone() for is_alone in self._at_work.values()))
                self._at_work[key] = lambda: crashes >= ALONE_AFTER and not has_moved_on()
                if is_staggered:
                    now = asyncio.get_running_loop().time
                    until = now() + _HEAD_START_SECONDS
                    self._has_head_start = lambda: key in self._at_work and now() < until and not has_moved_on()
        except TimeoutError:
            raise QueueError("This worker is busy with runs whose earlier workers have died.") from None

    def leave(self, key: object) -> None:
        self._at_work.pop(key, None)


async def _while(condition: Callable[[], bool]) -> None:
    while condition():  # noqa: ASYNC110 - it depends on runs' events, and on the time
        await asyncio.sleep(_POLL_SECONDS)
