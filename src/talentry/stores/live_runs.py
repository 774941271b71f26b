"""What this process holds for the unfinished runs of one store."""

import functools
import logging
from collections.abc import Callable

from talentry._support import described

logger = logging.getLogger("talentry")


class LiveRuns:
    def __init__(self) -> None:
        self.cancellers: dict[str, Callable[[], object]] = {}
        """For each run that is under way, the function that cancels it."""
        self._cleanups: dict[str, list[Callable[[], object]]] = {}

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
