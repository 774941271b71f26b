"""The proxy's streamable HTTP endpoint, for clients of the older handshake and of revision 2026-07-28."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus

from mcp import MCPError, types
from mcp.server.auth.middleware.bearer_auth import RequireAuthMiddleware
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.transport_security import (
    DEFAULT_MAX_REQUEST_BODY_SIZE,
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
)
from mcp.shared import inbound
from starlette import types as asgi
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from talentry.gateways.mcp.callers import Callers, MCPCaller
from talentry.gateways.mcp.http_access import HTTPAccess, is_modern, require_handshake
from talentry.gateways.mcp.proxy.messages import (
    Message,
    Send,
    encoded,
    error_response,
    is_request,
    object_at,
    read_message,
)
from talentry.gateways.mcp.proxy.relay import Identify, Relay
from talentry.gateways.mcp.proxy.sessions import Outbox, Session, Sessions

_KEEP_ALIVE_SECONDS = 15


def http_app(access: HTTPAccess, callers: Callers, new_relay: Callable[[Send, bool], Relay], path: str) -> Starlette:
    sessions = Sessions(new_relay)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await sessions.close()

    limited = RequestBodyLimitMiddleware(_Endpoint(access, callers, sessions), DEFAULT_MAX_REQUEST_BODY_SIZE)
    route = Route(path, RequireAuthMiddleware(limited, []) if access.tokens else limited)
    return access.authenticating(Starlette(routes=[route], lifespan=lifespan))


class _Rejected(MCPError):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(types.INVALID_REQUEST, text)
        self.status = status


class _Endpoint:
    def __init__(self, access: HTTPAccess, callers: Callers, sessions: Sessions) -> None:
        self._access, self._callers, self._sessions = access, callers, sessions
        self._security = TransportSecurityMiddleware(access.security)
        self._server_has_handshake = True

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        http, message = Request(scope, receive), {}
        with contextlib.ExitStack() as until_sent, contextlib.suppress(ClientDisconnect):
            try:
                if (response := await self._security.validate_request(http, http.method == "POST")) is None:
                    message = read_message(await http.body()) if http.method == "POST" else {}
                    response = await self._respond(http, message, until_sent)
            except MCPError as error:
                status = getattr(error, "status", inbound.ERROR_CODE_HTTP_STATUS.get(error.code, 400))
                response = _json(error_response(error) | {"id": message.get("id")}, status)
            await response(scope, receive, send)

    async def _respond(self, http: Request, message: Message, until_sent: contextlib.ExitStack) -> Response:
        proven, modern = self._access.proven_attrs(http), is_modern(http.headers)
        if http.method not in (("POST",) if modern else ("POST", "GET", "DELETE")):
            raise _Rejected(HTTPStatus.METHOD_NOT_ALLOWED, "Send messages with POST.")
        if modern:
            if not is_request(message):  # it could only be about some other client's request
                return Response(status_code=HTTPStatus.ACCEPTED)
            _check_headers(http, message)
            if message["method"] == "server/discover" and self._server_has_handshake:
                meta = object_at(message, "params", "_meta")
                require_handshake(self._callers.identify(meta, None, http, proven), meta)
        session = self._session_for(http, message, json.dumps([proven.get("user"), proven.get("tenant")]))
        until_sent.enter_context(self._sessions.using(session))

        def identify(meta: Message) -> MCPCaller:
            return self._callers.identify(meta, session.id, http, proven)

        if http.method == "GET":
            return _stream(session.outbox, [])
        if http.method == "DELETE":
            self._sessions.end(session)
            return Response()
        if not is_request(message):
            session.relay.receive(message, session.send, identify)
            return Response(status_code=HTTPStatus.ACCEPTED)
        return await self._exchange(http, message, session, identify, until_sent)

    def _session_for(self, http: Request, message: Message, holder: str) -> Session:
        if is_modern(http.headers):
            session = self._sessions.find(holder, None) or self._sessions.open(holder, None)
        elif is_request(message) and message["method"] == "initialize":
            session = self._sessions.open(holder, secrets.token_hex(16))
        elif (id := http.headers.get(MCP_SESSION_ID_HEADER)) is None:
            raise _Rejected(HTTPStatus.BAD_REQUEST, "Begin with `initialize`, and then send its Mcp-Session-Id.")
        elif (session := self._sessions.find(holder, id)) is None:
            raise _Rejected(HTTPStatus.NOT_FOUND, "The session has ended. Begin another with `initialize`.")
        if session is None:
            raise _Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "Too many sessions are in use. Try again later.")
        return session

    async def _exchange(
        self, http: Request, message: Message, session: Session, identify: Identify, until_sent: contextlib.ExitStack
    ) -> Response:
        """Relay a request. Its response is plain JSON, unless other messages come first or it takes long."""
        outbox: Outbox = asyncio.Queue()
        is_over = is_answered = False

        def send(sent: Message) -> None:
            nonlocal is_answered
            is_answered = is_answered or "method" not in sent
            if not is_over:
                outbox.put_nowait(sent)
            elif "method" in sent:
                session.send(sent)

        def leave() -> None:
            nonlocal is_over
            is_over = True
            if session.id is None and not is_answered:  # without a session, hanging up is how a client cancels
                task.cancel()

        task = session.relay.receive(message, send, identify)
        task.add_done_callback(lambda _: outbox.put_nowait(None))
        until_sent.callback(leave)
        first = await _first_of(outbox, http)
        headers = {MCP_SESSION_ID_HEADER: session.id} if session.id else {}
        if not (first and first[0]) or "method" in first[0]:
            return _stream(outbox, first, headers)
        code = object_at(first[0], "error").get("code")
        if message["method"] == "initialize" and code is not None:
            self._sessions.end(session)
            if code == types.UNSUPPORTED_PROTOCOL_VERSION:  # the client now asks for the server's versions again
                self._server_has_handshake = False
            return _json(first[0])
        status = inbound.ERROR_CODE_HTTP_STATUS.get(code) if session.id is None and isinstance(code, int) else None
        return _json(first[0], status or HTTPStatus.OK, headers)


def _check_headers(http: Request, message: Message) -> None:
    """Raise if the headers that a gateway may have routed by disagree with the message. Any version may pass."""
    version = http.headers[inbound.MCP_PROTOCOL_VERSION_HEADER]
    verdict = inbound.classify_inbound_request(message, headers=http.headers, supported_modern_versions=[version])
    if isinstance(verdict, inbound.InboundLadderRejection):
        raise MCPError(verdict.code, verdict.message, verdict.data)


async def _first_of(outbox: Outbox, http: Request) -> list[Message | None]:
    """Return the first message, or nothing if it takes long. Raise ClientDisconnect if the client hangs up."""
    first, hung_up = asyncio.create_task(outbox.get()), asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([first, hung_up], timeout=_KEEP_ALIVE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if hung_up.done():
            raise ClientDisconnect
        return [first.result()] if first.done() else []
    finally:
        first.cancel()
        hung_up.cancel()


def _json(message: Message, status: int = HTTPStatus.OK, headers: dict[str, str] | None = None) -> Response:
    return Response(encoded(message), status, headers, "application/json")


def _stream(outbox: Outbox, first: list[Message | None], headers: dict[str, str] | None = None) -> Response:
    async def events() -> AsyncIterator[bytes]:
        while True:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    message = first.pop() if first else await outbox.get()
            except TimeoutError:
                yield b": still here\n\n"
                continue
            if message is None:
                return
            yield b"event: message\ndata: " + encoded(message) + b"\n\n"
            if "method" not in message:
                return

    fixed = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), headers=fixed | (headers or {}), media_type="text/event-stream")
