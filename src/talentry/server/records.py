"""Stored runs, read on a caller's behalf."""

import asyncio
import logging
import re
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Unpack

import msgspec

from talentry._support import shortened
from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.stored_runs import by_session, rows_of, stored_names
from talentry.errors import FormatError, RunNotFound
from talentry.messages import Message
from talentry.server.callers import Caller
from talentry.server.viewer import Viewer
from talentry.server.wire import HTTPError
from talentry.session.opening import catch_up
from talentry.session.state import Session
from talentry.stores import RunQuery
from talentry.trace import events as ev
from talentry.trace.masking import Masker
from talentry.trace.owners import owner_as_text

_RUN_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_PREVIEW_CHARS = 200
_MAX_CACHED_SESSIONS = 32
_MIN_CACHED_EVENTS = 100
"""The size from which a session is cached. A shorter one is quickly read again."""

logger = logging.getLogger("talentry")


class MaskedSession(Session):
    """A session with a masker, which learns the sensitive values as events are applied."""

    def __init__(self, name: str, events: Iterable[ev.Event]) -> None:
        self.masker = Masker()
        super().__init__(name, events)

    def apply(self, event: ev.Event) -> None:
        super().apply(event)
        self.masker.learn(event)


class RunRecord:
    def __init__(self, caller: Caller, session: MaskedSession, run_id: str) -> None:
        self.caller, self.session, self.run = caller, session, session.run(run_id)
        self.viewer = Viewer(caller, session.name, run_id, session.masker, len(session.events), self._request())
        self.viewer.learn(self.run.events)

    @property
    def is_of_conversation(self) -> bool:
        """Whether a Conversation has stored the run. Only the program that holds it can go on with it."""
        return self.run.started.request_id is not None

    @property
    def names(self) -> dict[str, str | None]:
        """The caller's own name for the run's session, or the name of its Conversation."""
        if self.is_of_conversation:
            return {"session": None, "conversation": self.session.name}
        return {"session": self.caller.name_of(self.session.name), "conversation": None}

    @cached_property
    def events(self) -> list[ev.Event]:
        """The run's events, as the caller may see them."""
        return [seen for event in self.run.events if (seen := self.viewer.event(event))]

    def summary(self) -> dict[str, Any]:
        run = self.run
        started, ending = self.viewer.event(run.started), run.ending and self.viewer.event(run.ending)
        assert isinstance(started, ev.RunStarted) and isinstance(ending, ev.RunEnded | None)
        said = [message.text for message in started.messages if message.role == "user" and not message.from_runtime]
        return {
            "id": run.id,
            "agent": started.agent,
            **self.names,
            "user": run.started.attrs.get("user"),
            "is_own": self.viewer.is_owner,
            "prompt": shortened(said[-1] if said else "", _PREVIEW_CHARS),
            "tool": call.name if (call := run.direct_call) else None,
            "status": run.status,
            "reason": ending.reason if ending else None,
            "output": ending.output if ending else None,
            "pending": [self.viewer.pending(call) for call in run.pending],
            "refusals": sum(isinstance(event, ev.CallRefused) for event in run.events),
            "started": started.time,
            "last_event": run.events[-1].seq,
            "seconds": run.seconds,
            "usage": msgspec.structs.asdict(run.usage),
        }

    def mentions(self, words: list[str]) -> bool:
        """Return whether the run has all the words. Only visible text is searched, or a search would leak the rest."""
        text = "\n".join([self.run.id, *(piece for event in self.events for piece in _texts(event))]).casefold()
        return all(word in text for word in words)

    def involves(self, rule: str | None, tool: str | None) -> bool:
        """Return whether the run has a refusal by `rule` or, with no rule, a call of `tool`. None matches any."""
        if rule is None:
            return tool is None or any(isinstance(e, ev.CallEvent) and e.tool == tool for e in self.run.events)
        return any(isinstance(e, ev.CallRefused) and e.rule == rule and tool in (None, e.tool) for e in self.run.events)

    def _request(self) -> tuple[Message, ...]:
        """Return the user's words that led to a Conversation's call or answer, which are stored in another run."""
        request = self.session.runs.get(self.run.started.request_id or "")
        # After a switch of identity, they are somebody else's.
        if request is None or owner_as_text(request.started.attrs) != owner_as_text(self.run.started.attrs):
            return ()
        return tuple(message for message in request.started.messages if message.role == "user")


class Records:
    def __init__(self, agent: Enforcer) -> None:
        self._agent = agent
        self._cache: OrderedDict[str, MaskedSession] = agent.store.live_runs.new_session_cache()

    async def get(self, caller: Caller, run_id: str) -> RunRecord:
        """Load a run. One that the caller may not read gives the same 404 as one that does not exist."""
        try:
            session = await self.load(await self._agent.store.session_of(checked_run_id(run_id)))
            run = session.run(run_id)
        except RunNotFound:
            raise _not_found(run_id) from None
        if (
            run.parent
            or run.started.agent not in stored_names(self._agent.name)
            or not caller.may_read(session.name, run)
        ):
            raise _not_found(run_id)
        return RunRecord(caller, session, run_id)

    async def scan(
        self, caller: Caller, **query: Unpack[RunQuery]
    ) -> AsyncGenerator[tuple[str, RunRecord | None], None]:
        """Yield run ids with their records, newest first. The record is None if it is forbidden or was just deleted."""

        @lru_cache(_MAX_CACHED_SESSIONS)
        def opened(name: str) -> asyncio.Task[MaskedSession]:
            # A task, so that it can be awaited again, and so that a long scan lets other requests through.
            return asyncio.create_task(self._load_to_list(name))

        for row in reversed(await rows_of(self._agent.store, self._agent.name, **query)):
            yield row.id, _if_readable(caller, await opened(row.session), row.id)

    async def read_all(self, caller: Caller, **query: Unpack[RunQuery]) -> AsyncGenerator[RunRecord, None]:
        """Yield all the matching runs that the caller may read. They come session by session, so each is read once."""
        for name, run_ids in by_session(await rows_of(self._agent.store, self._agent.name, **query)).items():
            session = await self._load_to_list(name)
            for run_id in run_ids:
                if record := _if_readable(caller, session, run_id):
                    yield record
            await asyncio.sleep(0)  # lets other requests through

    async def _load_to_list(self, name: str) -> MaskedSession:
        try:
            return await self.load(name)
        except FormatError as error:  # it must not keep the other sessions from being listed
            logger.error("A listing leaves out a session: %s", error)
            return MaskedSession(name, ())

    async def load(self, name: str) -> MaskedSession:
        """Load a session. Long ones are cached, so that a request reads only the new events."""
        store, session = self._agent.store, self._cache.get(name)
        if session is None or not await catch_up(store, session):
            session = MaskedSession(name, await store.load(name))
        self._cache.pop(name, None)
        if len(session.events) >= _MIN_CACHED_EVENTS:
            self._cache[name] = session
        if len(self._cache) > _MAX_CACHED_SESSIONS:
            self._cache.popitem(last=False)
        return session


def _if_readable(caller: Caller, session: MaskedSession, run_id: str) -> RunRecord | None:
    run = session.runs.get(run_id)
    return RunRecord(caller, session, run_id) if run and caller.may_read(session.name, run) else None


def checked_run_id(run_id: str) -> str:
    if not _RUN_ID.fullmatch(run_id):
        raise _not_found(run_id)
    return run_id


def _not_found(run_id: str) -> HTTPError:
    return HTTPError(404, f"There is no run {shortened(run_id, 60)!r}.")


def _texts(event: ev.Event) -> Iterator[str]:
    match event:
        case ev.RunStarted():
            yield from (message.text for message in event.messages)
        case ev.ModelReplied():
            yield event.reply.text
            yield from (f"{call.name} {ev.as_text(call.arguments)}" for call in event.calls)
        case ev.CallFinished():
            yield event.text
        case ev.CallRefused():
            yield f"{event.rule} {event.reason}"
        case ev.RunEnded():
            yield event.reason or ("" if event.output is None else ev.as_text(event.output))
