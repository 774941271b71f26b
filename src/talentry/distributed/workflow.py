"""The one workflow. It knows a run's id and nothing else, and it ends whenever the run waits."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE = "talentry.advance"

_LONGEST_TURN = timedelta(days=30)
_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=60))


@workflow.defn(name="talentry.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        """Make the workflow advance the run again, since a decision may come in just as the activity ends."""
        self._woken = True

    @workflow.run
    async def run(self, run_id: str, failover_seconds: float) -> None:
        while True:
            self._woken = False
            await workflow.execute_activity(
                ADVANCE,
                run_id,
                start_to_close_timeout=_LONGEST_TURN,
                heartbeat_timeout=timedelta(seconds=failover_seconds),
                retry_policy=_RETRIES,
            )
            if not self._woken:
                return
