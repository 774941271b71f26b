"""Bodies, errors and event streams, as all the server's APIs read and write them."""

import json
import math
from collections.abc import AsyncGenerator, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from talentry._support import encodable
from talentry.trace.codec import encode

T = TypeVar("T")

MAX_NESTING = 64
KEEP_ALIVE = b": keep-alive\n\n"


class HTTPError(Exception):
    """An error for the client, in the shape that OpenAI's clients read."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers
        self.code = code or HTTPStatus(status).phrase.lower().replace(" ", "_")

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}

    def response(self) -> Response:
        return as_json(self.body, self.status, self.headers)


def as_json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


async def read_body(request: Request, shape: type[T], max_bytes: int) -> T:
    """Read and validate a JSON body of limited size. An empty body stands for `{}`."""
    too_large = HTTPError(413, f"A request may have at most {max_bytes:,} bytes.", code="request_too_large")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    try:
        value = json.loads(body or b"{}", parse_float=_finite, parse_constant=_finite)
        _check_nesting(value)
        # A client that cuts text inside an emoji sends half of a surrogate pair, which no store can keep.
        return msgspec.convert(json.loads(encodable(json.dumps(value, ensure_ascii=False))), shape)
    except RecursionError:
        raise HTTPError(400, f"The body is nested more than {MAX_NESTING} levels deep.") from None
    except msgspec.ValidationError as error:
        raise HTTPError(400, f"The body does not fit: {error}.") from None
    except ValueError as error:
        raise HTTPError(400, f"The body is not JSON: {error}.") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:30]} is no finite number")
    return number


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        groups = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [inner for group in groups for inner in group]):
            return
    raise RecursionError


def sse(data: Any, id: str | None = None) -> bytes:
    """Encode one server-sent event. JSON has no raw line break, so no text can end the event early."""
    return b"%sdata: %s\n\n" % (b"" if id is None else f"id: {id}\n".encode(), encode(data))


class EventStream(StreamingResponse):
    """An SSE response that closes its generator when the client leaves. Starlette leaves that to garbage collection."""

    def __init__(self, chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None) -> None:
        super().__init__(chunks, headers={"X-Accel-Buffering": "no", **(headers or {})}, media_type="text/event-stream")
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            with anyio.CancelScope(shield=True):
                await self._chunks.aclose()


async def disconnection(request: Request) -> None:
    """Wait until the client has left. The body has to be read first."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
