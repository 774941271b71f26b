"""The background event loop, on which connections outlast `asyncio.run`, serve any thread, and close in any order.

It is not the loop of `run_sync`, which users' tools may block.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""The loops by process id, since no thread survives a fork."""
_starting = threading.RLock()


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    # In an empty context: a connection must not keep alive the run that happened to open it.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, _loop(os.getpid()))


def _loop(pid: int) -> asyncio.AbstractEventLoop:
    with _starting:
        if pid not in _loops:
            _loops[pid] = asyncio.new_event_loop()
            threading.Thread(target=_loops[pid].run_forever, name="talentry-mcp", daemon=True).start()
        return _loops[pid]
