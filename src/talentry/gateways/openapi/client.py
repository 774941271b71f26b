"""Sends a request to the service once, and turns the response into a result or an error."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from talentry._support import described, shortened
from talentry.errors import DefinitionError, OutcomeUnknown, ToolError
from talentry.gateways.openapi.credentials import Credentials
from talentry.gateways.openapi.encoding import EncodedRequest
from talentry.gateways.openapi.operations import is_json
from talentry.providers.transport.network import route_to
from talentry.tools.lost_replies import ReplyLost

READS = ("GET", "HEAD", "OPTIONS", "QUERY")
_MAX_REDIRECTS = 5
_MAX_ERROR_CHARS = 2_000


class ServiceError(ReplyLost):
    """The service failed while it handled a write, which may have had some of its effect."""


class _Unsent(ToolError):
    """No connection was made."""


class _Incomplete(Exception):
    """A missing or partial response. It is no aiohttp error, on which aiohttp would resend a PUT or DELETE."""


class Response(NamedTuple):
    status: int
    reason: str
    media_type: str
    charset: str
    location: URL | None
    body: bytes


class APIClient:
    def __init__(self, credentials: Credentials, timeout: float, max_bytes: int) -> None:
        self._credentials, self._timeout, self._max_bytes = credentials, timeout, max_bytes

    async def call(self, base: URL, request: EncodedRequest) -> Any:
        """Send the request and return its result. A ToolError means that nothing happened."""
        is_read = request.method in READS
        request.headers["Accept"] = "application/json, */*;q=0.8"
        try:
            redacted = await self._credentials.sign(request)
        except Exception as error:  # its text may hold a secret
            raise ToolError(f"Nothing was sent: getting the token raised {type(error).__name__}.") from None
        try:
            response = await self._follow(_url(base, request), request, self._max_bytes + 1)
        except _Unsent as error:
            raise ToolError(redacted(str(error))) from None
        except _Incomplete as error:
            raise (ToolError if is_read else OutcomeUnknown)(redacted(str(error))) from None

        text, is_truncated = self._text(response, redacted)
        is_done = response.status == 303 or (response.status < 300 and not text)
        if is_done and response.location and not is_read:
            return {"status": response.status, "location": redacted(str(response.location.with_query(None)))}
        if response.status >= 300:
            raise (ToolError if is_read else _failure_of_write(response.status))(redacted(_error_text(response, text)))
        if is_truncated:
            return f"{text}\n[The response was cut at {self._max_bytes} bytes. Ask for less.]"
        try:
            return json.loads(text) if is_json(response.media_type) else text or {"status": response.status}
        except (ValueError, RecursionError):
            return text or {"status": response.status}

    async def download(self, address: str, max_bytes: int, signed: bool) -> bytes:
        url, request = URL(address), EncodedRequest("GET")
        try:
            redacted = await self._credentials.sign(request) if signed else str
        except Exception as error:  # its text may hold a secret
            cause = f"Getting the token raised {type(error).__name__}."
            raise DefinitionError(f"The spec cannot be downloaded. {cause}") from None
        try:
            response = await self._follow(url, request, max_bytes)
        except (_Unsent, _Incomplete) as error:
            raise DefinitionError(redacted(f"The spec cannot be downloaded. {error}")) from None
        if response.status != 200:
            advice = " Credentials go only to the host of base_url." if response.status in (401, 403) else ""
            problem = _error_text(response, "") + ("" if signed else advice)
            raise DefinitionError(redacted(f"The spec at {url.origin()}{url.path} cannot be downloaded. {problem}"))
        return response.body

    async def _follow(self, url: URL, request: EncodedRequest, max_bytes: int) -> Response:
        """Send the request and follow same-host redirects. A write follows only 307 and 308, which mean unhandled."""
        followed = (301, 302, 303, 307, 308) if request.method in READS else (307, 308)
        keys = {name for name in url.query if self._credentials.covers("query", name)}
        for _ in range(_MAX_REDIRECTS + 1):
            response = await self._send(url, request, max_bytes)
            if response.status not in followed or not response.location or not is_same_host(url, response.location):
                break
            if response.status == 303 and request.method == "QUERY":  # its result is to be fetched from there
                request = replace(request, method="GET", body=None)
            lost = {name: url.query[name] for name in keys if name not in response.location.query}
            url = response.location.extend_query(lost)
        return response

    async def _send(self, url: URL, request: EncodedRequest, max_bytes: int) -> Response:
        # A connection of its own: a pooled one that has gone stale would leave a write's outcome unknown.
        cookies = {"Cookie": "; ".join(map("=".join, request.cookies))} if request.cookies else {}
        limit = aiohttp.ClientTimeout(total=self._timeout, connect=self._timeout / 2)
        try:
            async with (
                aiohttp.ClientSession(timeout=limit, middlewares=[_only_once]) as session,
                session.request(
                    request.method,
                    url,
                    headers=request.headers | cookies,
                    data=request.body,
                    allow_redirects=False,
                    skip_auto_headers=["Content-Type"],
                    **route_to(str(url.origin())),
                ) as response,
            ):
                body = bytearray()
                while len(body) < max_bytes and (chunk := await response.content.read(max_bytes - len(body))):
                    body += chunk
                location = url.join(URL(response.headers["Location"])) if "Location" in response.headers else None
                kind, charset = response.content_type, response.charset or "utf-8"
                return Response(response.status, response.reason or "", kind, charset, location, bytes(body))
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise _fault(url, error) from None

    def _text(self, response: Response, redacted: Callable[[str], str]) -> tuple[str, bool]:
        is_truncated = len(response.body) > self._max_bytes
        try:
            text = response.body.decode(response.charset, errors="replace").removeprefix("\ufeff")
        except LookupError:
            text = response.body.decode(errors="replace")
        if "\0" in text or response.media_type.startswith(("image/", "audio/", "video/", "application/pdf")):
            return f"[{'over ' * is_truncated}{len(response.body)} bytes of {response.media_type}, not shown]", False
        return redacted(text), is_truncated


def is_same_host(first: URL, second: URL) -> bool:
    """Return whether the URLs have the same origin, or differ only by an upgrade to HTTPS."""
    ends = (first.scheme, first.port), (second.scheme, second.port)
    return (
        first.host == second.host and not second.user and (ends[0] == ends[1] or ends == (("http", 80), ("https", 443)))
    )


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _fault(request.url, error) from None


def _fault(url: URL, error: Exception) -> Exception:
    unsent = (
        DefinitionError | aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    )
    cause = "it timed out" if isinstance(error, TimeoutError) else described(error).replace(url.raw_path_qs, url.path)
    if isinstance(error, unsent):
        return _Unsent(f"{url.origin()} cannot be reached, so nothing was sent: {cause}.")
    return _Incomplete(f"{url.origin()} gave no whole response: {cause}.")


def _failure_of_write(status: int) -> type[Exception]:
    # A 302 is ambiguous: from a form it means done, and from a login page not done.
    return ServiceError if status >= 500 or status in (302, 303) else ToolError


def _url(base: URL, request: EncodedRequest) -> URL:
    query = "&".join(filter(None, [base.raw_query_string, *map("=".join, request.query)]))
    return URL(f"{base.origin()}{base.raw_path.rstrip('/')}{request.path}{'?' * bool(query)}{query}", encoded=True)


def _error_text(response: Response, text: str) -> str:
    if response.location and response.status < 400:
        text = f"The redirect to {response.location.with_query(None)} was not followed."
    return f"HTTP {response.status} {response.reason}: {shortened(text, _MAX_ERROR_CHARS)}".rstrip(": ")
