"""The Websearch and CodeSearch Talents."""

import asyncio
from typing import Annotated, TypeAlias

from pydantic import Field

from talentry._support import shortened
from talentry.errors import ToolError
from talentry.library.web.backends import Exa, Sourcegraph
from talentry.library.web.service import SearchBackend
from talentry.talents.talent import Talent
from talentry.tools.invoke import invoke
from talentry.tools.tool import tool

SearchQuery: TypeAlias = Annotated[str, Field(max_length=400, pattern=r"\S")]
Count: TypeAlias = Annotated[int, Field(ge=1, le=20)]

_EXCERPT_CHARS = 800


class Websearch(Talent):
    """Search the web."""

    instruction = "Queries go to an outside service, so keep secrets out of them. Name the addresses that you rely on."

    def __init__(self, backend: SearchBackend | None = None, *, timeout: float = 30) -> None:
        self._backend, self._timeout = backend or Exa(), timeout

    @tool(read_only=True, untrusted=True)
    async def websearch(self, query: SearchQuery, numResults: Count = 8) -> str:
        """Search the web, for titles, addresses and excerpts."""
        return await _results(self._backend, query, numResults, self._timeout)


class CodeSearch(Talent):
    """Search public source code."""

    instruction = "Queries go to an outside service, so keep secrets and private code out of them."

    def __init__(self, backend: SearchBackend | None = None, *, timeout: float = 30) -> None:
        self._backend, self._timeout = backend or Sourcegraph(), timeout

    @tool(read_only=True, untrusted=True)
    async def codesearch(self, query: SearchQuery, numResults: Count = 8) -> str:
        """Find how public repositories use an API. It does not search local files.

        Args:
            query: Identifiers as they stand in code, not a question. Narrow it with language:python.
        """
        return await _results(self._backend, query, numResults, self._timeout)


async def _results(backend: SearchBackend, query: str, limit: int, timeout: float) -> str:
    try:
        async with asyncio.timeout(timeout):
            found = await invoke(backend, query, limit)
    except TimeoutError:
        raise ToolError(f"The search took longer than {timeout:g} s.") from None
    if not isinstance(found, str):
        found = "\n\n".join(
            f"{number}. {hit.title}\n{hit.url}\n{shortened(hit.excerpt, _EXCERPT_CHARS)}".strip()
            for number, hit in enumerate(found[:limit], 1)
        )
    return found or "Nothing was found. Try other words."
