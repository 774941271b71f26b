"""What this process holds for the unfinished runs and recent sessions of one store."""

import functools
import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from talentry._support import described
from talentry.stores.cache import Cache

logger = logging.getLogger("talentry")


class LiveRuns:
    def __init__(self) -> None:
        self.cancellers: dict[str, Callable[[], object]] = {}
        """For each run that is under way, the function that cancels it."""
        self._cleanups: dict[str, list[Callable[[], object]]] = {}
        self._caches: WeakValueDictionary[int, Cache[Any]] = WeakValueDictionary()

    def new_session_cache(self) -> Cache[Any]:
        """Return an empty cache by session name, which loses a session when that is deleted or erased."""
        cache: Cache[Any] = Cache()
        self._caches[id(cache)] = cache
        return cache

    def uncache(self, session: str) -> None:
        for reference in self._caches.valuerefs():  # a copy, as other threads may add one
            if cache := reference():
                cache.pop(session)

    def add_cleanup(self, run_id: str, cleanup: Callable[[], object]) -> None:
        self._cleanups.setdefault(run_id, []).append(cleanup)

    def clean_up(self, run_id: str) -> None:
        """Call the run's cleanups, newest first. Nothing is awaited, so a cancellation cannot cut it short."""
        for cleanup in reversed(self._cleanups.pop(run_id, [])):
            try:
                cleanup()
            except Exception as error:
                logger.warning("A cleanup of %s raised %s", run_id, described(error))


@functools.cache
def live_runs_at(place: str) -> LiveRuns:
    """Return the one for a database: a run may be started through one Store object and cancelled through another."""
    return LiveRuns()
