"""TalentServer: Talents for any MCP client, with their gates and rules enforced here."""

import asyncio
import logging
from collections.abc import Coroutine, Iterable
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
from mcp import MCPError, stdio_server, types
from mcp.server import Server, ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.context import CallNext, HandlerResult
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.middleware.authentication import AuthenticationMiddleware

from talentry._support import described, names, printable
from talentry.agents.agent import Agent
from talentry.agents.requests import stored_attrs
from talentry.errors import DefinitionError, TalentryError
from talentry.gateways.mcp import answers, wire
from talentry.gateways.mcp.callers import Attrs, Auth, MCPCaller, TokenVerifier
from talentry.gateways.mcp.served import Outcome, Served
from talentry.messages import Reply, ToolCall, new_id
from talentry.stores import Store, open_store
from talentry.talents.registry import Talents
from talentry.talents.talent import Talent

T = TypeVar("T")
Request = ServerRequestContext[Any, Any]

MAX_CONVERSATION_CHARS = 200
MAX_ATTRS_CHARS = 16_384
LOOPBACK = ("127.0.0.1", "localhost", "::1")

logger = logging.getLogger("talentry")


class TalentServer:
    """Serves a Talent, several, or the Talents, tools and interceptors of an agent, whose model is never asked.

    Args:
        store: Where history and pending calls are kept. The default is the agent's store, or memory.
        attrs: Those of every caller. A token's attrs go over them.
        accept_attrs: The attrs that a caller may set, where the server has not. Any caller can make them up.
    """

    def __init__(
        self,
        served: Talent | Iterable[Talent] | Agent,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        attrs: Attrs | None = None,
        accept_attrs: str | Iterable[str] = (),
        deps: Any = None,
    ) -> None:
        agent = served if isinstance(served, Agent) else _agent_over(served)
        self.name = name or agent.name
        self.store = agent.store if store is None else open_store(store)
        self._served = Served(agent, self.store, self.name, deps)
        self._attrs = stored_attrs(attrs or {})
        self._accepted = frozenset(names(accept_attrs))
        self._process = new_id("process")
        self._has_explained = False
        self._under_way: set[asyncio.Task[Any]] = set()
        if self._accepted & {"role", "roles"}:
            raise DefinitionError("A caller cannot choose its own role. Give roles with `attrs` or with tokens.")

    async def serve_stdio(self) -> None:
        """Until the client closes the input."""
        server = self.protocol()
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
        await asyncio.gather(*self._under_way, return_exceptions=True)

    def http_app(self, *, auth: Auth | None = None, host: str = "127.0.0.1", path: str = "/mcp") -> Starlette:
        """An ASGI app for streamable HTTP. Without `auth`, it answers this machine alone."""
        if auth is None and host not in LOOPBACK:
            raise DefinitionError(f"Serving on {host} needs authentication, or anyone could call the tools.")
        tokens = None if auth is None else TokenVerifier(auth)
        app = self.protocol(authenticated=tokens is not None).streamable_http_app(
            streamable_http_path=path,
            stateless_http=True,
            json_response=True,
            token_verifier=tokens,
            # A proxy in front passes on a public name, and a page that rebinds its own has no token.
            transport_security=TransportSecuritySettings(validate_host=False) if tokens else None,
        )
        if tokens:
            app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(tokens))
        return app

    def protocol(self, authenticated: bool = False) -> Server[Any]:
        """The SDK's server object, which its `Client` takes to connect in this process."""

        def caller_of(request: Request) -> MCPCaller:
            http: Any = request.request
            if http and not authenticated and http.client and http.client.host not in LOOPBACK:
                raise MCPError(types.INVALID_REQUEST, "Without authentication, only this machine is served.")
            return self._caller(request, http.user.access_token.claims if authenticated else None)

        async def list_tools(request: Request, params: object) -> types.ListToolsResult:
            caller = caller_of(request)
            activation = await self._guarded(self._served.activate(caller))
            if not (activation.awake or self._has_explained):
                self._has_explained = True
                for talent in activation.event().talents:
                    logger.warning("%s sleeps for this caller: %s.", talent.name, printable(talent.reason))
            ignored = tuple(name for name, sent in _sent_attrs(request).items() if caller.attrs.get(name) != sent)
            briefing = msgspec.to_builtins(answers.briefing_of(activation, self._served.agent.instruction, ignored))
            return types.ListToolsResult(tools=answers.tools_of(activation), _meta={wire.EXTENSION: briefing})

        async def call_tool(request: Request, params: types.CallToolRequestParams) -> types.CallToolResult:
            call = ToolCall(params.name, params.arguments or {})
            return answers.result_of(await self._guarded(self._outcome(caller_of(request), call)))

        async def instruct(request: Request, call_next: CallNext) -> HandlerResult:
            """The SDK has one text for everybody, but a Talent's instruction is for those who pass its gate."""
            result = await call_next(request)
            if request.method in ("initialize", "server/discover") and isinstance(result, dict):
                activation = await self._guarded(self._served.activate(caller_of(request)))
                result["instructions"] = answers.briefing_of(activation, self._served.agent.instruction).instruction
            return result

        server: Server[Any] = Server(
            self.name,
            version=version("talentry"),
            on_list_tools=list_tools,
            on_call_tool=call_tool,
            get_tool_input_schema=lambda name: None,  # or the SDK would list the tools before each call
        )
        server.extensions[wire.EXTENSION] = {}
        server.middleware.append(instruct)  # type: ignore[arg-type]
        return server

    async def _outcome(self, caller: MCPCaller, call: ToolCall) -> Outcome:
        if call.name != wire.OUTCOME_TOOL:
            return await self._served.call(caller, call)
        run_id = call.arguments.get("run_id")
        if not (isinstance(run_id, str) and run_id.isprintable()):
            return Outcome("error", f"{wire.OUTCOME_TOOL} takes a run_id, as text.")
        return await self._served.outcome(caller, run_id)

    def _caller(self, request: Request, proven: Attrs | None) -> MCPCaller:
        headers = request.request.headers if request.request else {}
        conversation = dict(request.meta or {}).get(wire.CONVERSATION, headers.get(wire.CONVERSATION_HEADER))
        if not (
            conversation is None or (isinstance(conversation, str) and len(conversation) <= MAX_CONVERSATION_CHARS)
        ):
            raise MCPError(
                types.INVALID_PARAMS, f"A conversation id is text of up to {MAX_CONVERSATION_CHARS} characters."
            )
        claimed = {name: value for name, value in _sent_attrs(request).items() if name in self._accepted}
        return MCPCaller(
            {**claimed, **self._attrs, **(proven or {})}, (None if proven else self._process, conversation)
        )

    async def _guarded(self, work: Coroutine[Any, Any, T]) -> T:
        """In a task of its own: the SDK cancels again at every await, and the engine has an ending to record."""
        self._under_way.add(task := asyncio.create_task(work))
        task.add_done_callback(self._under_way.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()
            raise
        except TalentryError as error:
            logger.error("%s could not answer: %s", self.name, described(error))
            raise MCPError(types.INTERNAL_ERROR, f"{type(error).__name__}. The server's log has the cause.") from None


class _NoModel:
    async def reply(self, *request: Any) -> Reply:
        raise DefinitionError("Served Talents have no model: their caller makes the calls.")


def _agent_over(served: Talent | Iterable[Talent]) -> Agent:
    if not (talents := Talents(served)):
        raise DefinitionError("There is no Talent to serve.")
    return Agent(_NoModel(), name=next(iter(talents)).name, talents=talents)


def _sent_attrs(request: Request) -> dict[str, Any]:
    sent = dict(request.meta or {}).get(wire.ATTRS, {})
    if not isinstance(sent, dict) or len(msgspec.json.encode(sent)) > MAX_ATTRS_CHARS:
        raise MCPError(types.INVALID_PARAMS, f"{wire.ATTRS} is an object of up to {MAX_ATTRS_CHARS:,} characters.")
    return msgspec.json.decode(msgspec.json.encode(sent), type=dict)
