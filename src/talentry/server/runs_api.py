"""Talentry's own API: start, follow, list, decide and cancel."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from talentry.enforcement.would_refuse import ObjectionCollector
from talentry.server.callers import Caller
from talentry.server.exchanges import Exchange
from talentry.server.feed import START, Position
from talentry.server.records import RunRecord, checked_run_id
from talentry.server.service import Routes, Service
from talentry.server.stranded import stranded_runs
from talentry.server.wire import KEEP_ALIVE, MAX_ENTRIES, EventStream, HTTPError, as_json, sse
from talentry.stores import RunQuery
from talentry.trace import events as ev
from talentry.trace.run import Answer, Approve, Decision, DidNotHappen, Happened, Reject, RunAgain

P = TypeVar("P", bound="Page")

MAX_SCANNED = 500
"""How many runs one request looks through."""
_OBJECTION_ID = re.compile(r"([0-9]{1,15}\.[0-9]{1,30})_([0-9]{1,15})_([\w-]{1,100})", re.ASCII)
_ACTION_BY_FIELD = {"arguments": "approve", "reason": "reject", "result": "happened", "text": "answer"}


class NewRun(Struct, forbid_unknown_fields=True):
    prompt: str
    session: str | None = None
    wait: bool = False

    def __post_init__(self) -> None:
        if not self.prompt.strip():
            raise ValueError("the prompt is empty")


class DecisionBody(Struct, forbid_unknown_fields=True):
    id: str
    action: Literal["approve", "reject", "happened", "did_not_happen", "run_again", "answer"]
    arguments: dict[str, Any] | None = None
    reason: str | None = None
    result: Any = None
    text: str | None = None

    def __post_init__(self) -> None:
        for name, action in _ACTION_BY_FIELD.items():
            if getattr(self, name) is not None and self.action != action:
                raise ValueError(f"`{name}` goes with the action `{action}`")
        if self.action == "answer" and not (self.text or "").strip():
            raise ValueError("an answer needs `text`")

    def decision(self) -> Decision:
        decisions: dict[str, Decision] = {
            "approve": Approve(self.id, self.arguments),
            "reject": Reject(self.id, self.reason or ""),
            "happened": Happened(self.id, self.result),
            "did_not_happen": DidNotHappen(self.id),
            "run_again": RunAgain(self.id),
            "answer": Answer(self.id, self.text or ""),
        }
        return decisions[self.action]


class ResumeBody(Struct, forbid_unknown_fields=True):
    wait: bool = False


class DecisionsBody(ResumeBody, kw_only=True):
    decisions: Annotated[list[DecisionBody], Meta(min_length=1, max_length=MAX_ENTRIES)]


class Page(Struct, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    before: str | None = None


class Filters(Page):
    session: str | None = None
    conversation: str | None = None
    rule: str | None = None

    def __post_init__(self) -> None:
        if self.session and self.conversation:
            raise ValueError("give `session` or `conversation`, not both")
        if self.conversation and not self.conversation.isprintable():
            raise ValueError("a conversation's name is printable")

    def runs_of(self, caller: Caller) -> RunQuery:
        return RunQuery(owner=caller.own_runs, session=self.conversation or caller.session(self.session))


class Search(Filters):
    q: Annotated[str, Meta(max_length=500)] = ""
    status: ev.Status | None = None
    tool: str | None = None


class ObjectionSearch(Filters):
    since: Annotated[datetime, Meta(tz=True)] | None = None


class RunsAPI:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._streams: Counter[str] = Counter()

    def routes(self) -> Routes:
        return {
            "GET /api/me": self.me,
            "POST /api/runs": self.start,
            "GET /api/runs": self.search,
            "GET /api/runs/{run}": self.get,
            "GET /api/runs/{run}/events": self.events,
            "POST /api/runs/{run}/decisions": self.decide,
            "POST /api/runs/{run}/resume": self.resume,
            "POST /api/runs/{run}/cancel": self.cancel,
            "GET /api/inbox": self.inbox,
            "GET /api/refusals": self.refusals,
            "GET /api/would-refuse": self.would_refuse,
        }

    async def me(self, request: Request, caller: Caller) -> Response:
        agent = self._service.agent
        rights = {"may_approve": caller.may_approve, "roles": caller.approver.roles, "is_operator": caller.is_operator}
        description, has_chat = getattr(agent, "description", ""), self._service.runner.starts_runs
        served = {"name": agent.name, "description": description, "has_chat": has_chat}
        return as_json({"user": caller.user, "tenant": caller.tenant, **rights, "agent": served})

    async def start(self, request: Request, caller: Caller) -> Response:
        body = await self._service.body(request, NewRun)
        session = caller.session(body.session)
        async with Exchange.open(self._service, request, caller, ("run", body.prompt, session)) as exchange:
            await exchange.join_or_start(body.prompt, session, caller.run_attrs)
        return as_json(await exchange.summary(body.wait), 201)

    async def get(self, request: Request, caller: Caller) -> Response:
        return as_json(await self._service.current_summary(caller, request.path_params["run"]))

    async def decide(self, request: Request, caller: Caller) -> Response:
        body = await self._service.body(request, DecisionsBody)
        run_id = request.path_params["run"]
        async with Exchange.open(self._service, request, caller, ("decide", run_id, body.decisions)) as exchange:
            await exchange.decide(run_id, [verdict.decision() for verdict in body.decisions])
        return as_json(await exchange.summary(body.wait))

    async def resume(self, request: Request, caller: Caller) -> Response:
        body = await self._service.body(request, ResumeBody)
        run_id = request.path_params["run"]
        async with Exchange.open(self._service, request, caller, ("resume", run_id)) as exchange:
            await exchange.resume(run_id)
        return as_json(await exchange.summary(body.wait))

    async def cancel(self, request: Request, caller: Caller) -> Response:
        record = await self._service.record(request, caller)
        await self._service.cancel(record)
        return as_json(await self._service.current_summary(caller, record.run.id))

    async def events(self, request: Request, caller: Caller) -> Response:
        record = await self._service.record(request, caller)
        last = request.headers.get("last-event-id") or request.query_params.get("after")
        stream = self._stream(record, Position.parse(last) if last else START)
        await anext(stream)  # it takes its place now, or all the requests of a burst would find room
        return EventStream(stream)

    async def search(self, request: Request, caller: Caller) -> Response:
        search = _query(request, Search)
        words = search.q.casefold().split()

        def matches(record: RunRecord) -> bool:
            return record.involves(search.rule, search.tool) and (not words or record.mentions(words))

        query = search.runs_of(caller) | RunQuery(status=search.status)
        return as_json(await self._page(caller, search, query, matches))

    async def inbox(self, request: Request, caller: Caller) -> Response:
        def matches(record: RunRecord) -> bool:
            return any(record.viewer.is_owner or not call.is_for_the_user for call in record.run.pending)

        page, query = _query(request, Page), RunQuery(owner=caller.runs_to_decide, status="waiting")
        # First, as it may add to the others.
        crashed = [] if page.before else await stranded_runs(self._service, caller, page.limit)
        return as_json(await self._page(caller, page, query, matches) | {"crashed": crashed})

    async def refusals(self, request: Request, caller: Caller) -> Response:
        counts, runs = Counter[tuple[str, str]](), 0
        async for _, record in self._service.records.scan(caller, owner=caller.own_runs, last=MAX_SCANNED):
            if record:
                runs += 1
                counts.update((e.rule, e.tool) for e in record.run.events if isinstance(e, ev.CallRefused))
        rules = [{"rule": rule, "tool": tool, "count": count} for (rule, tool), count in counts.most_common()]
        return as_json({"runs": runs, "rules": rules})

    async def would_refuse(self, request: Request, caller: Caller) -> Response:
        search = _query(request, ObjectionSearch)
        before = _position_in(search.before) if search.before else None
        collector, names = ObjectionCollector(search.rule, search.since), {}
        async for record in self._service.records.read_all(caller, **search.runs_of(caller)):
            collector.add(record.session, record.run, record.viewer.event)
            names[record.run.id] = record.names
        found = collector.result()
        older = [each for each in reversed(found.objections) if before is None or each.position < before]
        page = [asdict(each) | names[each.run] for each in older[: search.limit]]
        following = "{!r}_{}_{}".format(*older[search.limit - 1].position) if len(older) > search.limit else None
        return as_json({"objections": page, "next": following, **found.counts_as_json()})

    async def _page(
        self, caller: Caller, page: Page, query: RunQuery, matches: Callable[[RunRecord], bool]
    ) -> dict[str, Any]:
        """Return one page of matching runs. `next` is the next page's `before`, and even a short page may have one."""
        query |= RunQuery(before=page.before and checked_run_id(page.before), last=MAX_SCANNED)
        found: list[RunRecord] = []
        scanned, last, has_more = 0, None, False
        async with contextlib.aclosing(self._service.records.scan(caller, **query)) as scan:
            async for run_id, record in scan:
                if has_more := len(found) == page.limit:
                    break
                scanned, last = scanned + 1, run_id
                if record and matches(record):
                    found.append(record)
        runs = await asyncio.gather(*map(self._service.summary, found))
        return {"runs": runs, "next": last if has_more or scanned == MAX_SCANNED else None}

    async def _stream(self, record: RunRecord, after: Position) -> AsyncGenerator[bytes, None]:
        caller, limit = record.caller, self._service.limits.streams_per_caller
        if self._streams[caller.namespace] >= limit and not caller.is_operator:
            raise HTTPError(429, f"You are at your limit of {limit} open streams.", headers={"Retry-After": "1"})
        self._streams[caller.namespace] += 1
        try:
            yield b""
            async with contextlib.aclosing(self._service.runner.follow(record, after)) as batches:
                async for batch in batches:
                    yield b"".join(sse(event, str(position)) for position, event in batch) or KEEP_ALIVE
            yield sse({"type": "RunReturned", "run": await self._service.current_summary(caller, record.run.id)})
        finally:
            self._streams[caller.namespace] -= 1
            if not self._streams[caller.namespace]:
                del self._streams[caller.namespace]


def _position_in(before: str) -> tuple[float, int, str]:
    if not (found := _OBJECTION_ID.fullmatch(before)):
        raise HTTPError(400, "`before` takes the `next` of an earlier page.")
    return float(found[1]), int(found[2]), found[3]


def _query(request: Request, shape: type[P]) -> P:
    try:
        return msgspec.convert(
            {name: value for name, value in request.query_params.items() if value}, shape, strict=False
        )
    except msgspec.ValidationError as error:
        raise HTTPError(400, f"The query does not fit: {error}.") from None
