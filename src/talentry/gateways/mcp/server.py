"""TalentServer: Talents for any MCP client, with their gates and rules enforced here."""

import asyncio
import contextlib
import copy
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
from talentry.enforcement.activation import Activation
from talentry.enforcement.conversation import NO_USER_MESSAGE, Conversation
from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.identity import stored_attrs
from talentry.errors import DefinitionError, RunNotFound, TalentryError
from talentry.gateways.mcp import answers, wire
from talentry.gateways.mcp.callers import Attrs, Auth, MCPCaller, TokenVerifier
from talentry.messages import new_id
from talentry.stores import Store, open_store
from talentry.talents.prompt import Prompt
from talentry.talents.registry import Talents
from talentry.talents.talent import Talent

T = TypeVar("T")
_RequestContext = ServerRequestContext[Any, Any]

MAX_CONVERSATION_CHARS = 200
MAX_ATTRS_CHARS = 16_384
LOOPBACK = ("127.0.0.1", "localhost", "::1")

logger = logging.getLogger("talentry")


class TalentServer:
    """Serves a Talent, several, or the Talents, tools and interceptors of an Enforcer or an agent.

    Args:
        store: Where history and pending calls are kept. The default is the agent's store, or memory.
        attrs: Those of every caller. A token's attrs go over them.
        accept_attrs: The attrs that a caller may set, where the server has not. Any caller can make them up.
    """

    def __init__(
        self,
        served: Talent | Iterable[Talent] | Enforcer,
        *,
        name: str | None = None,
        store: Store | str | None = None,
        attrs: Attrs | None = None,
        accept_attrs: str | Iterable[str] = (),
        deps: Any = None,
    ) -> None:
        self._served = served if isinstance(served, Enforcer) else _enforcer_for(served)
        self.name = name or self._served.name
        self.store = self._served.store if store is None else open_store(store)
        self._deps = deps
        self._attrs = stored_attrs(attrs or {})
        self._accepted = frozenset(names(accept_attrs))
        self._process = new_id("process")
        self._has_explained = False
        self._under_way: set[asyncio.Task[Any]] = set()
        if self._accepted & {"role", "roles"}:
            raise DefinitionError("A caller cannot choose its own role. Give roles with `attrs` or with tokens.")

    async def serve_stdio(self) -> None:
        """Serve until the client closes the input."""
        server = self.protocol()
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
        await asyncio.gather(*self._under_way, return_exceptions=True)

    def http_app(self, *, auth: Auth | None = None, host: str = "127.0.0.1", path: str = "/mcp") -> Starlette:
        """Make an ASGI app for streamable HTTP. Without `auth`, it answers this machine alone."""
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
        """Make the SDK's server object, which its `Client` takes to connect in this process."""

        def caller_of(request: _RequestContext) -> MCPCaller:
            http: Any = request.request
            if http and not authenticated and http.client and http.client.host not in LOOPBACK:
                raise MCPError(types.INVALID_REQUEST, "Without authentication, only this machine is served.")
            return self._caller(request, http.user.access_token.claims if authenticated else None)

        async def list_tools(request: _RequestContext, params: object) -> types.ListToolsResult:
            caller = caller_of(request)
            activation = await self._guarded(self._activate(caller))
            if not (activation.active or self._has_explained):
                self._has_explained = True
                for talent in activation.event().talents:
                    logger.warning("%s sleeps for this caller: %s.", talent.name, printable(talent.reason))
            ignored = tuple(name for name, sent in _sent_attrs(request).items() if caller.attrs.get(name) != sent)
            briefing = msgspec.to_builtins(answers.talent_info(activation, self._served.instruction, ignored))
            return types.ListToolsResult(tools=answers.tools_of(activation), _meta={wire.EXTENSION: briefing})

        async def call_tool(request: _RequestContext, params: types.CallToolRequestParams) -> types.CallToolResult:
            return await self._guarded(self._call(caller_of(request), params.name, params.arguments or {}))

        async def instruct(request: _RequestContext, call_next: CallNext) -> HandlerResult:
            """Give each caller the instructions that its gates allow, where the SDK has one text for everybody."""
            result = await call_next(request)
            if request.method in ("initialize", "server/discover") and isinstance(result, dict):
                activation = await self._guarded(self._activate(caller_of(request)))
                result["instructions"] = answers.talent_info(activation, self._served.instruction).instruction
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

    async def _activate(self, caller: MCPCaller) -> Activation:
        """Find the Talents and tools that a call would. It needs no session, so it does not wait for other calls."""
        activation = Activation(self._served.policy(), Prompt(NO_USER_MESSAGE, attrs=copy.deepcopy(caller.attrs)))
        await activation.start(opened=None, ask_user="never")
        return activation

    async def _call(self, caller: MCPCaller, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if name != wire.OUTCOME_TOOL:
            return answers.result_of(
                await self._conversation(caller.session_at(self.name), caller).call(name, arguments)
            )
        run_id = arguments.get("run_id")
        if not (isinstance(run_id, str) and run_id.isprintable()):
            return answers.error(f"{wire.OUTCOME_TOOL} takes a run_id, as text.")
        with contextlib.suppress(RunNotFound):
            # It may be in any of the caller's conversations. Another's call is like one that was never made.
            if (session := await self.store.session_of(run_id)).startswith(caller.sessions_at(self.name)):
                return answers.result_of(await self._conversation(session, caller).collect(run_id))
        return answers.error("You have made no call with this run_id.")

    def _conversation(self, session: str, caller: MCPCaller) -> Conversation:
        enforcer = copy.copy(self._served)
        # The session's name holds the caller's identity, whose role may change from one call to the next.
        enforcer.name, enforcer.store, enforcer.identity_attrs = f"mcp:{self.name}", self.store, ()
        return Conversation(enforcer, session, caller.attrs, self._deps, switch_identity=True, has_user=False)

    def _caller(self, request: _RequestContext, proven: Attrs | None) -> MCPCaller:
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
        """Do the work in a task of its own: the SDK cancels again at every await, and an ending must be recorded."""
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


def _enforcer_for(served: Talent | Iterable[Talent]) -> Enforcer:
    if not (talents := Talents(served)):
        raise DefinitionError("There is no Talent to serve.")
    return Enforcer(name=next(iter(talents)).name, talents=talents)


def _sent_attrs(request: _RequestContext) -> dict[str, Any]:
    sent = dict(request.meta or {}).get(wire.ATTRS, {})
    if not isinstance(sent, dict) or len(msgspec.json.encode(sent)) > MAX_ATTRS_CHARS:
        raise MCPError(types.INVALID_PARAMS, f"{wire.ATTRS} is an object of up to {MAX_ATTRS_CHARS:,} characters.")
    return msgspec.json.decode(msgspec.json.encode(sent), type=dict)
