"""Finds the session of a Chat Completions request that names none, from its caller and the history that it sends.

Only the very history that a session ends with leads back to it. Any other begins a new session, which has no
evidence, and in which the caller's other chats count against limits and prohibitions.
"""

import contextlib
import hashlib
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from talentry.enforcement.identity import Identity
from talentry.errors import FormatError, SessionError
from talentry.messages import Message
from talentry.server.conversations import check_read_back_was_shown
from talentry.server.exchanges import Exchange
from talentry.session.state import Session
from talentry.stores import Pointer
from talentry.tools.values import digest
from talentry.trace import events as ev

_MAX_NEW_MESSAGES = 4
_MAX_ALIKE = 8
"""How many of the chats with the same history are compared."""


class Chat:
    """A request's history. Each session has a pointer under the digest of the history that it ends with."""

    def __init__(self, exchange: Exchange, messages: Sequence[Message], end_user: object) -> None:
        self._exchange, self._messages = exchange, messages
        agent, caller = exchange.service.agent, exchange.caller
        self._store, self._records = agent.store, exchange.service.records
        identity = Identity(agent.identity_attrs, caller.run_attrs)
        whose = digest(agent.name, caller.namespace, identity.person, end_user)
        self._attrs = caller.run_attrs | {ev.CALLER_ATTR: whose}
        self._hash = hashlib.sha256(digest(whose, identity.stored).encode())
        self._keys: dict[int, str] = {}
        """The digest of the first so many messages, for each place at which the new ones may begin."""
        for count, message in enumerate(messages):
            if len(messages) - count <= _MAX_NEW_MESSAGES and count and _are_new(messages[count:]):
                self._keys[count] = self._hash.hexdigest()
            self._hash.update(_encoded(message))

    async def join_or_start(self) -> None:
        count, ends = await self._ends()
        if await self._exchange.join(self._messages, self._attrs, ends[0].at if ends else 0):
            return
        if not (ends and await self._go_on(ends, self._messages[count:])):
            is_opening = [message.role for message in self._messages if message.role != "system"] == ["user"]
            await self._exchange.start(self._messages, None, self._attrs | {ev.WHOLE_ATTR: is_opening})
        await self._store.update_pointers([self._end("")])  # if no answer arrives, the client's history ends here

    async def answered(self, text: str) -> None:
        await self._exchange.answered(put=[self._end(text)], remove=[self._end("")])

    async def _ends(self) -> tuple[int, list[Pointer]]:
        """Return how many messages have been sent before, and the sessions that have ended with those."""
        for count, key in reversed(self._keys.items()):
            if ends := await self._store.pointers(key, _MAX_ALIKE):
                return count, ends
        return 0, []

    async def _go_on(self, ends: list[Pointer], new: Sequence[Message]) -> bool:
        """Start the turn in one of these sessions, unless it matters which of them is this chat's."""
        found = [(end, session) for end in ends if (session := await self._session_at(end))]
        if any(_calls_in(session) != _calls_in(found[0][1]) for _, session in found[1:]):
            return False
        for end, _ in found:
            async with self._store.hold(f"talentry/chat/{end.session}"):  # so that only one request goes on from there
                if session := await self._session_at(end):
                    check_read_back_was_shown(self._exchange, session, self._messages)
                    is_whole = next(iter(session.runs.values())).started.attrs.get(ev.WHOLE_ATTR, False)
                    await self._exchange.start(new, end.session, self._attrs | {ev.WHOLE_ATTR: is_whole})
                    await self._store.update_pointers(remove=[end])
                    return True
        return False

    async def _session_at(self, end: Pointer) -> Session | None:
        """Return the session if it has had no request since."""
        with contextlib.suppress(FormatError, SessionError):
            session = await self._records.load(end.session)
            if session.last_request and session.last_request.key == end.id:
                return session
        return None

    def _end(self, answer: str) -> Pointer:
        history, pointer = self._hash.copy(), self._exchange.pointer
        if answer.strip():
            history.update(_encoded(Message.assistant(answer)))
        stored_key = self._exchange.stored_key(pointer, self._attrs)
        return Pointer(history.hexdigest(), stored_key, pointer.session, time.time())


def _are_new(messages: Sequence[Message]) -> bool:
    roles = {message.role for message in messages}
    return "user" in roles and "assistant" not in roles


def _encoded(message: Message) -> bytes:
    return msgspec.json.encode([message.role, message.text.strip(), message.media])


def _calls_in(session: Session) -> list[Any]:
    entries = session.ledger.entries.values()
    return [(call.tool, call.opened.values, call.state, call.finished and call.finished.result) for call in entries]
