"""One GET and its redirects, each to an address that the guard has passed."""

import socket
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from talentry._support import described, shortened
from talentry.errors import ToolError
from talentry.library.web.addresses import AddressGuard, IPAddress
from talentry.library.web.service import USER_AGENT, body_of
from talentry.providers.transport.network import trust_for

MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True)
class Download:
    url: str
    media_type: str
    charset: str | None
    body: bytes


async def download(address: str, guard: AddressGuard, max_bytes: int) -> Download:
    url = _web_url(address, URL())
    for _ in range(MAX_REDIRECTS + 1):
        connector = aiohttp.TCPConnector(resolver=_Pinned(await guard.addresses_of(url.raw_host or "")))
        try:
            # No proxy: it would look the name up again, past the guard.
            async with (
                aiohttp.ClientSession(connector=connector, headers={"User-Agent": USER_AGENT}) as session,
                session.get(url, allow_redirects=False, **trust_for(str(url))) as response,
            ):
                if response.status in _REDIRECTS and "Location" in response.headers:
                    url = _web_url(response.headers["Location"], url)
                    continue
                if response.status >= 300:
                    raise ToolError(f"{url} answered with HTTP {response.status}.")
                return Download(str(url), response.content_type, response.charset, await body_of(response, max_bytes))
        except (aiohttp.ClientError, OSError) as error:
            raise ToolError(f"{url} cannot be fetched: {described(error)}") from error
    raise ToolError(f"{address} redirects more than {MAX_REDIRECTS} times.")


def _web_url(address: str, base: URL) -> URL:
    try:
        url = base.join(URL(address.strip()))
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise ToolError(f"{shortened(address, 200)!r} is not an http:// or https:// address.")


class _Pinned(AbstractResolver):
    def __init__(self, addresses: list[IPAddress]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_UNSPEC) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=str(address),
                port=port,
                family=socket.AF_INET if address.version == 4 else socket.AF_INET6,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        return None
