"""Takes a client's `tools/call` through the Enforcer, and forwards it if the rules allow."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from mcp import MCPError, types

from talentry._support import described
from talentry.enforcement.external_calls import ExternalCall, ExternalConversation, Runner
from talentry.enforcement.external_tools import ExternalTool, ExternalTools
from talentry.enforcement.outcome import Outcome
from talentry.errors import DefinitionError, OutcomeUnknown, ToolError
from talentry.gateways.mcp import answers, wire
from talentry.gateways.mcp.callers import MCPCaller
from talentry.gateways.mcp.elicitation import Ask, InputRequired, with_confirmation, without_confirmations
from talentry.gateways.mcp.proxy.catalog import Catalog
from talentry.gateways.mcp.proxy.messages import CALL, ClientRequest, Message, check_spelling, object_at
from talentry.gateways.mcp.proxy.results import end_of_task, task_id_in, value_for_rules
from talentry.gateways.mcp.proxy.upstream import Upstream

logger = logging.getLogger("talentry")


class _OpenTask(NamedTuple):
    """A call that the server runs as a task."""

    response: asyncio.Future[Message]
    recording: "asyncio.Task[Any]"


class _Call:
    """A client's call, without what it holds for the proxy alone."""

    def __init__(self, request: ClientRequest) -> None:
        self.request, self.params = request, without_confirmations(request.params)
        if wire.USER_SAID in request.meta:
            self.params = self.params | {"_meta": _without(request.meta, wire.USER_SAID)}
        self.handler = asyncio.current_task()
        self.sent = asyncio.Event()
        self.response: Message | None = None

    @property
    def meta_for_own_requests(self) -> Message:
        return _without(object_at(self.params, "_meta"), "progressToken")


class CallGuard:
    def __init__(self, rules: ExternalTools, deps: Any, upstream: Upstream) -> None:
        self._rules, self._deps, self._upstream = rules, deps, upstream
        self._catalog = Catalog(upstream)
        self._tasks: dict[str, _OpenTask] = {}
        self._latest: _Call | None = None

    async def answer(self, request: ClientRequest, identify: Callable[[], MCPCaller], ask: Ask) -> Message:
        """Return the server's response as it came, or the proxy's own if the call has not run."""
        call = _Call(request)
        if self._rules.enforcer.log_only:
            return await self._only_log(call, identify, ask)
        try:
            return await self._enforce(call, identify(), ask)
        except InputRequired as question:
            return {"result": question.result}
        except (ToolError, OutcomeUnknown) as error:
            state = "failed" if call.sent.is_set() and isinstance(error, OutcomeUnknown) else "error"
            return _response(answers.error(str(error), state), request)
        except DefinitionError as error:
            logger.error("No call can run: %s", error)
            return _response(answers.error(f"The proxy's rules do not fit this server. {error}"), request)

    async def observe(self, method: str, params: Message, response: Message) -> None:
        """Learn from the response to any other request. A task's end is on record before the client can act on it."""
        if method == "tools/list":
            self._catalog.compare(response)
        elif method.startswith("tasks/") and (task := self.end_task(method, params, response)):
            await asyncio.wait([task])

    def end_task(self, method: str, params: Message, response: Message) -> "asyncio.Task[Any] | None":
        """End a call whose task has ended, and return what records it."""
        task = self._tasks.get(str(params.get("taskId")))
        if task is None or (end := end_of_task(method, response)) is None:
            return None
        if not task.response.done():
            task.response.set_result(end)
        return task.recording

    async def _only_log(self, call: _Call, identify: Callable[[], MCPCaller], ask: Ask) -> Message:
        """Forward the call whatever happens, and in the order in which it came."""
        before, self._latest = self._latest, call
        try:
            if before:
                await before.sent.wait()
                before = None
            try:
                response = await self._enforce(call, identify(), ask)
            except Exception as error:
                if call.sent.is_set() and call.response is None:
                    raise
                logger.error("Log-only mode has left a call unchecked: %s", described(error))
            else:
                if call.sent.is_set():
                    return response
            return call.response or await self._forward(call, None)
        finally:
            call.sent.set()

    async def _enforce(self, call: _Call, caller: MCPCaller, ask: Ask) -> Message:
        name, arguments = _name_and_arguments(call.params)
        said, catalog, log_only = _user_said(call.request.meta), self._catalog, self._rules.enforcer.log_only
        await catalog.refresh_for(name, call.meta_for_own_requests)
        listed, tools = catalog.listed, catalog.tools
        if log_only and name not in listed:
            tools = [*tools, ExternalTool(name, {"properties": dict.fromkeys(arguments or (), True)})]

        async def proceed(changed: dict[str, Any] | None) -> Message:
            if name not in listed and not log_only:  # its arguments could not be checked
                raise ToolError(f"The server lists no tool named {name}.")
            return await self._forward(call, changed)

        async def look_up(name: str, arguments: dict[str, Any]) -> Message:
            params = {"name": name, "arguments": arguments, "_meta": call.meta_for_own_requests}
            response = await self._upstream.request({"method": CALL, "params": params}, None, self._schema_of(name))
            if object_at(response, "result").get("resultType") == "input_required":
                raise ToolError(f"{name} asks for input, so call it yourself first.")
            return response

        def read(name: str, response: Message) -> Any:
            return value_for_rules(response, listed.get(name, {}))

        runner = Runner(proceed, look_up, read, preface=_with_note)
        chat = ExternalConversation(self._rules, tools, caller.session, caller.attrs, self._deps, **caller.options)
        await chat.heard(said)
        try:
            answer = await with_confirmation(
                self._rules.enforcer, lambda: chat.run(ExternalCall(name, arguments), runner), ask
            )
        except OutcomeUnknown:
            if log_only or (answer := await chat.check(name, arguments)).status != "unknown":
                raise
        if not isinstance(answer, Outcome):
            return answer
        output_schema = object_at(listed, name, "outputSchema")
        return _response(answers.result_of(answer, caller, output_schema), call.request)

    async def _forward(self, call: _Call, changed: dict[str, Any] | None) -> Message:
        """Send the call, and return its final response. One that becomes a task lasts until the client sees it end."""
        request, params = call.request, call.params if changed is None else call.params | {"arguments": changed}
        call.sent.set()
        schema = self._schema_of(str(params.get("name")))
        response = call.response = await self._upstream.request(request.message | {"params": params}, request, schema)
        if (task_id := task_id_in(response)) is None:
            return response
        assert call.handler
        task = self._tasks[task_id] = _OpenTask(asyncio.get_running_loop().create_future(), call.handler)
        request.answer(response)
        try:
            return await task.response
        finally:
            self._tasks.pop(task_id, None)

    def _schema_of(self, name: str) -> Message:
        return object_at(self._catalog.listed, name, "inputSchema")


def _name_and_arguments(params: Message) -> tuple[str, Message | None]:
    check_spelling(params, ("name", "arguments"))
    name, arguments = params.get("name"), params.get("arguments")
    if not (name and isinstance(name, str) and isinstance(arguments, dict | None)):
        raise MCPError(types.INVALID_PARAMS, "A call has the tool's `name` as text, and its `arguments` as an object.")
    return name, arguments


def _user_said(meta: Message) -> list[tuple[str, str]]:
    """Return the user's messages with their ids. In a list, a message's place is its id."""
    if isinstance(said := meta.get(wire.USER_SAID, []), str):
        return [("", said)]
    if not (isinstance(said, list) and all(isinstance(text, str) for text in said)):
        raise MCPError(types.INVALID_PARAMS, f"{wire.USER_SAID} is the user's latest message, or a list of them all.")
    return [(str(place), text) for place, text in enumerate(said)]


def _with_note(note: str, response: Message) -> Message:
    if not isinstance(content := object_at(response, "result").get("content"), list):
        return response
    return response | {"result": response["result"] | {"content": [{"type": "text", "text": note}, *content]}}


def _response(result: types.CallToolResult, request: ClientRequest) -> Message:
    fields = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    return {"result": fields if request.is_modern else _without(fields, "resultType")}


def _without(fields: Message, name: str) -> Message:
    return {key: value for key, value in fields.items() if key != name}
