"""Who may reach a server or a proxy over HTTP, and how a client comes to have a connection there."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from talentry.errors import DefinitionError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.callers import HOW_TO_NAME, Attrs, Auth, MCPCaller, TokenVerifier
from talentry.tools.json_limits import excess_in

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_LOCAL_HOSTS = ["127.0.0.1:*", "localhost:*", "[::1]:*"]


class HTTPAccess:
    """Admits the holders of tokens or, without `auth`, this machine alone."""

    def __init__(self, auth: Auth | None = None, host: str = "127.0.0.1") -> None:
        if auth is None and host not in LOOPBACK:
            raise DefinitionError(f"Serving on {host} needs authentication, or anyone could call the tools.")
        self.tokens = None if auth is None else TokenVerifier(auth)

    @property
    def security(self) -> TransportSecuritySettings:
        if self.tokens:  # a proxy in front passes on a public name, and a page that rebinds its own has no token
            return TransportSecuritySettings(validate_host=False)
        origins = [f"http://{host}" for host in _LOCAL_HOSTS]
        return TransportSecuritySettings(allowed_hosts=_LOCAL_HOSTS, allowed_origins=origins)

    def authenticating(self, app: Starlette) -> Starlette:
        app.add_middleware(_limiting_json)
        if self.tokens:
            app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(self.tokens))
        return app

    def proven_attrs(self, http: Request) -> Attrs:
        """Return the attrs of the request's token. Raise MCPError if it comes from afar without one."""
        if self.tokens:
            return dict(http.user.access_token.claims)
        if http.client and http.client.host not in LOOPBACK:
            raise MCPError(types.INVALID_REQUEST, "Without authentication, only this machine is served.")
        return {}


def _limiting_json(app: ASGIApp) -> ASGIApp:
    """Refuse a body that would take too much to parse, once it has been read. The SDK limits only its size."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        chunks: list[bytes] = []

        async def checked() -> Message:
            if (message := await receive())["type"] == "http.request":
                chunks.append(message.get("body", b""))
                if not message.get("more_body") and (excess := excess_in(b"".join(chunks))):
                    raise HTTPException(400, f"The body {excess}.")
            return message

        await app(scope, checked, send)

    return limited


def is_modern(headers: Mapping[str, str]) -> bool:
    """Whether a request is of revision 2026-07-28 or later, which has neither a handshake nor sessions."""
    return headers.get(MCP_PROTOCOL_VERSION_HEADER) not in (None, *HANDSHAKE_PROTOCOL_VERSIONS)


def require_handshake(caller: MCPCaller, meta: Mapping[str, Any]) -> None:
    """Refuse `server/discover` to a client whose calls would each stand alone. It then opens a session instead."""
    if caller.stands_alone and not wire.is_own_client(meta.get(types.CLIENT_INFO_META_KEY)):
        text = f"Rules need to know which calls belong together. {HOW_TO_NAME} Or begin with `initialize`."
        raise MCPError(types.METHOD_NOT_FOUND, text)
