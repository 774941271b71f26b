"""Records how a turn ends, also when it fails or is cancelled."""

import asyncio
from collections.abc import Awaitable, Callable

from talentry._support import described
from talentry.enforcement.budget import BudgetMeter
from talentry.enforcement.policy import Policy
from talentry.errors import TalentryError
from talentry.session.closing import clean_up, end_run, interrupt_calls
from talentry.session.journal import Journal
from talentry.session.observers import Activity
from talentry.trace import events as ev

ErrorTest = Callable[[BaseException], bool]


async def run_turn(
    journal: Journal,
    policy: Policy,
    meter: BudgetMeter,
    work: Callable[[], Awaitable[ev.RunEnded]],
    goes_on_elsewhere: ErrorTest | None = None,
) -> None:
    """Do the work and record its ending. An error that passes `goes_on_elsewhere` leaves the run `running`."""
    run = journal.run

    async def end(ending: ev.RunEnded) -> None:
        ending.seconds = meter.elapsed
        await end_run(journal, ending)

    with journal.observers.watching(Activity("turn", run.id, policy)):
        try:
            await end(await work())
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, TalentryError):
                error.run_id = run.id
            if journal.failure is None and run.status == "running":
                await interrupt_calls(journal, "the run ended")
                if goes_on_elsewhere and goes_on_elsewhere(error):
                    raise
                if isinstance(error, asyncio.CancelledError):
                    await end(ev.RunEnded("waiting" if run.pending else "stopped", ev.CANCELLED))
                else:
                    await end(ev.RunEnded("failed", described(error)))
            raise
        finally:
            if run.status == "running":  # its end could not be recorded, or it goes on in another process
                clean_up(journal)
