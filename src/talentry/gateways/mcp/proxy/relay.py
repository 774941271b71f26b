"""Relays one client's messages to the proxied server and back."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from mcp import MCPError, types

from talentry._support import described
from talentry.enforcement.external_tools import ExternalTools
from talentry.errors import OutcomeUnknown, ToolError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.callers import MCPCaller
from talentry.gateways.mcp.elicitation import Ask, asking_by_request, asking_by_result
from talentry.gateways.mcp.proxy.calls import CallGuard
from talentry.gateways.mcp.proxy.messages import (
    CALL,
    CANCELLED,
    ClientRequest,
    Message,
    Send,
    error_response,
    is_id,
    is_request,
    notification,
    object_at,
)
from talentry.gateways.mcp.proxy.upstream import Transport, Upstream
from talentry.messages import new_id

Identify: TypeAlias = Callable[[Message], MCPCaller]
"""Gives the caller, from a request's `_meta`."""

logger = logging.getLogger("talentry")


class Relay:
    """It has a process or a session of the server to itself.

    Args:
        send: Takes the messages for the client that belong to none of its requests.
        is_shared: It serves requests that come with no connection, and so perhaps from several clients.
    """

    def __init__(self, rules: ExternalTools, deps: Any, transport: Transport, send: Send, is_shared: bool) -> None:
        self._send = send
        self._upstream = Upstream(transport, self._pass_on, is_shared)
        self._guard = CallGuard(rules, deps, self._upstream)
        self._capabilities: Message = {}
        self._tasks: dict[asyncio.Task[None], ClientRequest | None] = {}
        self._questions: dict[str, asyncio.Future[Message]] = {}
        self._question_prefix = new_id("talentry")

    def receive(self, message: Message, send: Send, identify: Identify) -> "asyncio.Task[None]":
        """Handle a client's message in a task. Tasks start in order, so messages keep theirs."""
        request = ClientRequest(message, send) if is_request(message) else None
        work: Coroutine[Any, Any, None] = self._answer(request, identify) if request else self._take(message)
        self._tasks[task := asyncio.create_task(work)] = request
        task.add_done_callback(self._tasks.pop)
        return task

    async def close(self, patience: float = 0) -> None:
        """End the server, once the requests under way have had `patience` seconds to finish."""
        for question in self._questions.values():
            if not question.done():
                question.set_result({})
        finite = [
            task
            for task, request in self._tasks.items()
            if request is None or not (request.is_answered or request.message["method"] == "subscriptions/listen")
        ]
        if finite and patience:
            await asyncio.wait(finite, timeout=patience)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._upstream.close()

    async def _answer(self, request: ClientRequest, identify: Identify) -> None:
        method = request.message["method"]
        if method == "initialize":
            self._capabilities = object_at(request.params, "capabilities")
        try:
            if method == CALL:
                response = await self._guard.answer(request, lambda: identify(request.meta), self._asker_for(request))
            else:
                response = await self._upstream.request(request.message, request)
                await self._guard.observe(method, request.params, response)
            if method in ("initialize", "server/discover"):
                _ask_for_conversation_names(request, response)
            request.answer(response)
        except MCPError as error:
            request.answer(error_response(error))
        except (ToolError, OutcomeUnknown) as error:
            request.answer(error_response(MCPError(types.INTERNAL_ERROR, str(error))))
        except Exception as error:
            logger.error("The proxy could not answer: %s", described(error))
            text = f"{type(error).__name__}. The proxy's log has the cause."
            request.answer(error_response(MCPError(types.INTERNAL_ERROR, text)))

    async def _take(self, message: Message) -> None:
        """Handle a notification or a response."""
        id, params = message.get("id"), object_at(message, "params")
        if message.get("method") == CANCELLED:
            for task, request in self._tasks.items():
                if request and not request.is_answered and request.message["id"] == params.get("requestId"):
                    request.cancellation = params
                    task.cancel()
        elif is_id(id) and str(id).startswith(self._question_prefix):
            if (question := self._questions.get(str(id))) and not question.done():
                question.set_result(message)
        else:
            self._upstream.send(message)

    def _pass_on(self, message: Message, origin: ClientRequest | None) -> None:
        if message["method"] in ("notifications/tasks", "notifications/tasks/status"):
            task = object_at(message, "params")
            self._guard.end_task(message["method"], task, {"result": task})
        (origin.send if origin else self._send)(message)

    def _asker_for(self, request: ClientRequest) -> Ask:
        async def elicit(question: Message) -> Any:
            id = new_id(self._question_prefix)
            self._questions[id] = asyncio.get_running_loop().create_future()
            request.send({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": question})
            try:
                return (await self._questions[id]).get("result")
            except asyncio.CancelledError:
                self._send(notification(CANCELLED, {"requestId": id}))
                raise
            finally:
                del self._questions[id]

        if request.is_modern:
            return asking_by_result(request.meta.get(types.CLIENT_CAPABILITIES_META_KEY), request.params)
        return asking_by_request(self._capabilities, elicit)


def _ask_for_conversation_names(request: ClientRequest, response: Message) -> None:
    """Tell an MCPGateway that rules are here. Its one connection serves many sessions, which it then names."""
    if wire.is_own_client(request.params.get("clientInfo") or request.meta.get(types.CLIENT_INFO_META_KEY)):
        capabilities = object_at(response, "result", "capabilities")
        capabilities["extensions"] = object_at(capabilities, "extensions") | {wire.EXTENSION: {}}
