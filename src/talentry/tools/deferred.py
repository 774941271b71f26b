"""Deferred tools: a run may call them, but its requests do not list them."""

from collections.abc import Sequence, Set
from typing import Protocol

from talentry.tools.tool import Tool


class DeferredTools(Protocol):
    """A Talent's deferred tools that one run may use. It is asked afresh at each call, so tools may come and go."""

    @property
    def is_listed(self) -> bool:
        """Whether its Talent lists all of these tools too, so the model needs no tools to find and call them."""

    def get(self, name: str, /) -> Tool | None: ...

    def names(self) -> Set[str]:
        """Return the names, for finding clashes. To be quick, it may include some for which `get` gives nothing."""

    async def search(self, query: str, limit: int, among: Sequence["DeferredTools"], /) -> Sequence[tuple[float, Tool]]:
        """Return the best matches first, with scores that are comparable across all the sets in `among`."""
