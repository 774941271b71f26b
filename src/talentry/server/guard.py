"""Middleware that checks the Host and Origin headers, and adds security headers to responses."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from talentry.errors import DefinitionError
from talentry.server.wire import HTTPError

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class OriginGuard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._app = app
        self._hosts = {"localhost", *map(_checked_host, hosts)}
        self._origins = set(origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        problem = self._rejection(Headers(scope=scope)) if scope["type"] == "http" else None
        await (problem.response() if problem else self._app)(scope, receive, send_with_headers)

    def _rejection(self, headers: Headers) -> HTTPError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # A page can point a name of its own at this machine, but it cannot have this machine's address as its name.
        if (name := _hostname(host)) not in self._hosts and not _is_address(name):
            return HTTPError(400, f"This server is not {name!r}. Allow the name with --allow-host, or hosts=.")
        if origin and origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
            return HTTPError(403, f"Pages from {origin!r} may not call this server. See --allow-origin, or origins=.")
        return None


def checked_origin(origin: str) -> str:
    parts = urlsplit(origin.strip().lower())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or "*" in origin:
        raise DefinitionError(f"An origin is written like https://app.example.com, not {origin!r}.")
    return f"{parts.scheme}://{parts.netloc.removesuffix(':443' if parts.scheme == 'https' else ':80')}"


def _checked_host(host: str) -> str:
    if "/" in host or "*" in host or not (name := host if _is_address(host) else _hostname(host.strip())):
        raise DefinitionError(f"A host is written like agents.example.com, not {host!r}.")
    return name


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
