"""OpenAI's Chat Completions, so that existing clients can use the agent as a model."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from talentry.agents.agent import Agent
from talentry.enforcement.confirmations import is_plain_yes
from talentry.messages import Message
from talentry.server.callers import Caller
from talentry.server.conversations import ClientMessage, new_messages, read_messages, turn_events
from talentry.server.feed import Feed
from talentry.server.service import Routes, Service
from talentry.server.wire import KEEP_ALIVE, EventStream, HTTPError, as_json, disconnection, sse
from talentry.trace import events as ev

SESSION_HEADER = "X-Talentry-Session"
_RECENT_RUNS = 50


class StreamOptions(Struct):
    include_usage: bool | None = None


class Completion(Struct):
    """A completion request. Other fields, such as the temperature, are ignored: the agent sets those."""

    messages: list[ClientMessage]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    tool_choice: Any = None
    response_format: dict[str, Any] | None = None


class ChatCompletions:
    def __init__(self, service: Service, agent: Agent) -> None:
        self._service, self._agent = service, agent
        self._model = {"id": service.agent.name, "object": "model", "created": int(time.time()), "owned_by": "talentry"}

    def routes(self) -> Routes:
        return {
            "GET /v1/models": self.models,
            "GET /v1/models/{name:path}": self.model,
            "POST /v1/chat/completions": self.complete,
        }

    async def models(self, request: Request, caller: Caller) -> Response:
        return as_json({"object": "list", "data": [self._model]})

    async def model(self, request: Request, caller: Caller) -> Response:
        """Describe the agent under any model name, just as a completion accepts any."""
        return as_json(self._model)

    async def complete(self, request: Request, caller: Caller) -> Response:
        body = await self._service.body(request, Completion)
        self._check(body)
        session = caller.session(request.headers.get(SESSION_HEADER))
        messages = read_messages(body.messages)
        if len(messages) > 2 and messages[-2].role == "assistant":
            session = await self._session_replied_to(caller, session, messages)
        messages = await new_messages(self._service, session, messages)
        feed = await self._service.runner.start(caller, messages, session, caller.run_attrs)
        reply = _CompletionWriter(self._service, caller, feed, has_session=session is not None)
        headers = {"X-Talentry-Run": reply.run_id}
        if body.stream:
            with_usage = bool(body.stream_options and body.stream_options.include_usage)
            return EventStream(reply.chunks(with_usage), headers)
        whole, left = asyncio.create_task(reply.whole()), asyncio.create_task(disconnection(request))
        try:
            await asyncio.wait([whole, left], return_when=asyncio.FIRST_COMPLETED)
            return as_json(whole.result(), headers=headers) if whole.done() else Response()
        finally:
            whole.cancel()
            left.cancel()

    async def _session_replied_to(self, caller: Caller, session: str | None, messages: list[Message]) -> str | None:
        """Hold the history against the caller's waiting read-backs. Without a session's name, it finds the session."""
        texts, own = [message.text for message in messages], {"tenant": caller.tenant, "user": caller.user}
        waiting = self._service.records.scan(caller, owner=own, session=session, status="waiting", last=_RECENT_RUNS)
        async with contextlib.aclosing(waiting) as scan:
            async for _, record in scan:
                if not (record and (asked := record.run.read_back)):
                    continue
                began = [message.text for message in next(iter(record.session.runs.values())).started.messages]
                was_shown = asked.text.strip() in texts[-2]
                if session and not was_shown and is_plain_yes(texts[-1], asked):
                    # A client that retries sends the same yes again, and the next call may be waiting by then.
                    message = f"This yes replies to an earlier message. What waits now is: {asked.text}"
                    raise HTTPError(409, message, code="read_back_not_shown", headers={"X-Should-Retry": "false"})
                if was_shown and texts[: len(began)] == began:
                    return record.session.name
        return session

    def _check(self, body: Completion) -> None:
        if body.n not in (None, 1):
            raise HTTPError(400, "An agent gives one answer, so n has to be 1.")
        if body.tool_choice not in (None, "auto", "none"):
            raise HTTPError(400, "An agent calls its own tools, and never the client's.")
        if (body.response_format or {}).get("type", "text") != "text" and self._agent.output_type is str:
            raise HTTPError(400, "This agent answers in text. Give it an output_type to have it answer in JSON.")


class _CompletionWriter:
    def __init__(self, service: Service, caller: Caller, feed: Feed, has_session: bool) -> None:
        self._service, self._caller, self._feed, self._has_session = service, caller, feed, has_session
        started = feed.entries[0].event
        self.run_id = started.run_id
        self._head = {"id": f"chatcmpl-{self.run_id}", "created": int(started.time), "model": service.agent.name}

    async def whole(self) -> dict[str, Any]:
        async with contextlib.aclosing(turn_events(self._service, self._caller, self._feed)) as batches:
            async for _ in batches:
                pass
        run = await self._outcome()
        text = _waiting_text(run) or ("" if run["output"] is None else ev.as_text(run["output"]))
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(run)} | _run_status(run)

    async def chunks(self, with_usage: bool) -> AsyncGenerator[bytes, None]:
        gap, opening = "", self._chunk({"role": "assistant", "content": ""})
        has_text = False
        async with contextlib.aclosing(turn_events(self._service, self._caller, self._feed)) as batches:
            async for events in batches:
                chunks, opening = [opening], b""
                for event in events:
                    if isinstance(event, ev.TextDelta):
                        chunks.append(self._chunk({"content": gap + event.text}))
                        gap, has_text = "", True
                    elif isinstance(event, ev.ReasoningDelta):
                        chunks.append(self._chunk({"reasoning_content": event.text}))
                    elif has_text and isinstance(event, ev.CallEvent | ev.ModelTold):
                        gap = "\n\n"
                yield b"".join(chunks) or KEEP_ALIVE
        try:
            run = await self._outcome()
        except HTTPError as error:
            yield sse(error.body)
            return
        if waiting := _waiting_text(run):
            yield self._chunk({"content": gap + waiting})
        yield self._chunk({}, "stop", **_run_status(run))
        if with_usage:
            yield sse(self._head | {"object": "chat.completion.chunk", "choices": [], "usage": _usage(run)})
        yield b"data: [DONE]\n\n"

    def _chunk(self, delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return sse(self._head | {"object": "chat.completion.chunk", "choices": [choice], **more})

    async def _outcome(self) -> dict[str, Any]:
        run = (await self._service.records.get(self._caller, self.run_id)).summary()
        if run["status"] not in ("done", "waiting"):
            # OpenAI's clients would send the request again, and the new run would repeat this one's writes.
            headers = {"X-Should-Retry": "false", "X-Talentry-Run": self.run_id}
            message = f"Run {self.run_id} has not finished: {run['reason'] or 'the server left it'}. It can be resumed."
            status = 422 if run["status"] == "stopped" else 502
            raise HTTPError(status, message, code=f"run_{run['status']}", headers=headers)
        if not self._has_session and run["pending"] and all(call["kind"] == "question" for call in run["pending"]):
            # The answer will come in a request of its own, so this run would wait for ever.
            await self._service.runner.cancel(self.run_id)
        return run


def _waiting_text(run: dict[str, Any]) -> str:
    """Return the text that replaces the answer while a run waits, or an empty string."""
    waits = {"approval": "is waiting for approval", "unknown": "was interrupted, and a person has to check it"}
    return "\n".join(
        f"The call to {call['name']} {waits[call['kind']]}." if call["kind"] in waits else call["reason"]
        for call in run["pending"]
    )


def _run_status(run: dict[str, Any]) -> dict[str, Any]:
    return {"talentry": {"run_id": run["id"], "status": run["status"], "pending": run["pending"]}}


def _usage(run: dict[str, Any]) -> dict[str, Any]:
    usage = run["usage"]
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage["cached_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
    }
