"""What a search back end is, and the HTTP that the shipped ones share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from talentry._support import MaybeAwaitable, described, shortened
from talentry.errors import ToolError
from talentry.providers.transport.network import pool, route_to

if TYPE_CHECKING:
    import aiohttp

USER_AGENT = "Talentry"
MAX_RESULT_BYTES = 5 * 2**20


@dataclass(frozen=True)
class Hit:
    title: str
    url: str
    excerpt: str = ""


SearchBackend: TypeAlias = Callable[[str, int], MaybeAwaitable[Sequence[Hit] | str]]
"""A function from a query and a number of results to hits, or to text that is ready for a model."""


async def body_of(response: "aiohttp.ClientResponse", max_bytes: int) -> bytes:
    """Read the body, and raise ToolError as soon as it exceeds `max_bytes` after decompression."""
    body = bytearray()
    async for chunk in response.content.iter_chunked(2**16):
        body += chunk
        if len(body) > max_bytes:
            raise ToolError(f"The answer of {response.url.host} is larger than {max_bytes:,} bytes.")
    return bytes(body)


class HostedBackend(ABC):
    """A hosted back end. Its key goes to its own address only, and into no message."""

    def __init__(self, base_url: str, key: str | None) -> None:
        self._base_url = base_url.rstrip("/")
        self._key = (key or "").strip()

    async def __call__(self, query: str, limit: int) -> Sequence[Hit] | str:
        import aiohttp

        try:
            return await self._search(query, limit)
        except ToolError as error:
            problem = str(error)
        except (aiohttp.ClientError, OSError) as error:
            problem = f"It cannot be reached: {described(error)}"
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = f"Its answer is not in the documented form: {described(error)}"
        problem = problem.replace(self._key, "[key]") if self._key else problem
        raise ToolError(f"The {type(self).__name__} search failed. {shortened(problem, 500)}")

    @abstractmethod
    async def _search(self, query: str, limit: int) -> Sequence[Hit] | str: ...

    async def _send(self, path: str, headers: Mapping[str, str], **request: Any) -> tuple[bytes, Mapping[str, str]]:
        """Send a request, and return the response's body and headers. A request with `json` is a POST."""
        async with (await pool()).request(
            "POST" if "json" in request else "GET",
            self._base_url + path,
            headers={"User-Agent": USER_AGENT, **headers},
            allow_redirects=False,
            **route_to(self._base_url),
            **request,
        ) as response:
            body = await body_of(response, MAX_RESULT_BYTES)
            if response.status >= 300:
                raise ToolError(f"HTTP {response.status}: {body.decode(errors='replace')}")
            return body, response.headers
