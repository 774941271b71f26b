"""The proxy's HTTP sessions. Each holds a process or a session of the server, so they are few and they expire."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from talentry.gateways.mcp.proxy.messages import Message, Send
from talentry.gateways.mcp.proxy.relay import Relay

MAX_SESSIONS = 100
IDLE_SECONDS = 30 * 60
_MAX_UNREAD = 1000

Outbox = asyncio.Queue[Message | None]
"""The messages for one HTTP response. None ends it."""


class Session:
    def __init__(self, holder: str, id: str | None, new_relay: Callable[[Send, bool], Relay]) -> None:
        self.holder, self.id = holder, id
        self.outbox: Outbox = asyncio.Queue()
        """For the client's GET stream."""
        self.relay = new_relay(self.send, id is None)
        self.users = 0
        self.last_used = time.monotonic()
        self.expiry: asyncio.TimerHandle | None = None

    def send(self, message: Message) -> None:
        if self.id is not None:
            if self.outbox.qsize() >= _MAX_UNREAD:
                self.outbox.get_nowait()
            self.outbox.put_nowait(message)


class Sessions:
    """Finds a session only for the holder who opened it. The id None is for a holder's requests that have none."""

    def __init__(self, new_relay: Callable[[Send, bool], Relay]) -> None:
        self._new_relay = new_relay
        self._open: dict[tuple[str, str | None], Session] = {}
        self._closing: set[asyncio.Task[Any]] = set()

    def find(self, holder: str, id: str | None) -> Session | None:
        return self._open.get((holder, id))

    def open(self, holder: str, id: str | None) -> Session | None:
        """Open a session. If there is no room, end an idle one of whoever has the most, or else return None."""
        if len(self._open) >= MAX_SESSIONS:
            counts = Counter(session.holder for session in self._open.values())
            if not (idle := [session for session in self._open.values() if not session.users]):
                return None
            self.end(max(idle, key=lambda session: (counts[session.holder], -session.last_used)))
        session = self._open[holder, id] = Session(holder, id, self._new_relay)
        return session

    @contextlib.contextmanager
    def using(self, session: Session) -> Iterator[None]:
        """Keep the session from expiring."""
        session.users += 1
        if session.expiry:
            session.expiry.cancel()
        try:
            yield
        finally:
            session.users, session.last_used = session.users - 1, time.monotonic()
            if not session.users and self.find(session.holder, session.id) is session:
                session.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.end, session)

    def end(self, session: Session) -> None:
        if self.find(session.holder, session.id) is not session:
            return
        del self._open[session.holder, session.id]
        if session.expiry:
            session.expiry.cancel()
        session.outbox.put_nowait(None)
        self._closing.add(task := asyncio.create_task(session.relay.close()))
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for session in list(self._open.values()):
            self.end(session)
        await asyncio.gather(*self._closing)
