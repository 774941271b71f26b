"""Tools that a run may call, but that its requests do not list."""

from collections.abc import Sequence, Set
from typing import Protocol

from talentry.tools.tool import Tool


class DeferredTools(Protocol):
    """It holds only what the run may use. It is asked afresh at each call, so tools may come and go."""

    @property
    def is_listed(self) -> bool:
        """Its Talent lists all of these tools too, so the model needs no tools to find and call them."""

    def get(self, name: str, /) -> Tool | None: ...

    def names(self) -> Set[str]:
        """So that it can be quick, it may hold names for which `get` gives nothing. They are never shown."""

    async def search(self, query: str, limit: int, among: Sequence["DeferredTools"], /) -> Sequence[tuple[float, Tool]]:
        """The best matches first, each with a score by which the results of all shelves, `among`, are merged."""
