"""Carries a cancellation to the server that is working on the run, by a pointer in the store that they share."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping

from talentry.enforcement.enforcer import Enforcer
from talentry.errors import StoreError
from talentry.server.feed import Feed
from talentry.session.state import Session
from talentry.stores import Pointer
from talentry.tools.values import digest

_POLL_SECONDS = 0.5
_MAX_AT_ONCE = 200


@contextlib.asynccontextmanager
async def asking_to_cancel(agent: Enforcer, session: Session, run_id: str) -> AsyncIterator[None]:
    """Ask all servers to cancel the run, for as long as the block lasts."""
    pointer = Pointer(_key(agent), run_id, session.name, time.time(), len(session.events))
    await agent.store.update_pointers([pointer])
    try:
        yield
    finally:
        await agent.store.update_pointers(remove=[pointer])


async def watch_cancellations(agent: Enforcer, feeds: Mapping[str, Feed]) -> None:
    """Cancel those of this server's runs that another asks for, until this task is cancelled."""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        with contextlib.suppress(StoreError):
            for pointer in await agent.store.pointers(_key(agent), _MAX_AT_ONCE):
                feed, cancel = feeds.get(pointer.id), agent.store.live_runs.cancellers.get(pointer.id)
                # A server that died has left its pointer behind, which must not stop a later turn.
                if feed and cancel and feed.entries[0].position.seq < pointer.seq:
                    cancel()


def _key(agent: Enforcer) -> str:
    return digest("cancel", agent.name)
