"""The tools of a request. A turn passes the same object at each step, so it caches values derived from them."""

import functools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from talentry.errors import DefinitionError
from talentry.messages import Message
from talentry.providers.names import wire_name
from talentry.tools.tool import Tool

T = TypeVar("T")
_MAX_DERIVED = 32
_AFFIXES = re.compile(r"^(functions|default_api)[.:]|(:[0-9]+|\.call)$")
_CONTROL_TOKEN = re.compile(r"<[|\uff5c]|\[ARGS\]")


class RequestTools(tuple[Tool, ...]):
    @classmethod
    def of(cls, tools: Sequence[Tool]) -> "RequestTools":
        return tools if isinstance(tools, RequestTools) else cls(tools)

    def sharing(self, derived: dict[Any, Any]) -> "RequestTools":
        """Use `derived` as the cache of `once`, to share it with other turns whose tools have the same specs."""
        self._derived = derived
        return self

    def once(self, derive: Callable[..., T], *arguments: Any) -> T:
        """Return `derive(self, *arguments)`, cached. Of the tools, `derive` may read only their specs."""
        memo: dict[Any, T] = self._derived
        if (made := memo.get((derive, arguments))) is None:
            if len(memo) >= _MAX_DERIVED:
                memo.clear()  # the arguments may hold a system text that is new in each turn
            made = memo[derive, arguments] = derive(self, *arguments)
        return made

    @functools.cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    def build_incrementally(
        self, key: Hashable, messages: Sequence[Message], extend: Callable[[list[T], Sequence[Message]], None]
    ) -> list[T]:
        """Return what `extend` builds from the messages. If they continue the last step's, it gets only new ones."""
        memo: dict[Any, tuple[Sequence[Message], list[T]]] = self.__dict__
        earlier, made = memo.get(key, ((), []))
        at = len(earlier)
        continues = at < len(messages) and messages[at].role == "assistant" and messages[:at] == earlier
        made = made.copy() if continues else []
        extend(made, messages[at:] if continues else messages)
        memo[key] = messages[:], made
        return made

    @functools.cached_property
    def by_name(self) -> dict[str, Tool]:
        """The tools, under every name by which a model may call them."""
        by_name = {tool.name: tool for tool in self}
        for tool in self:
            if (other := by_name.setdefault(wire_name(tool.name), tool)).name != tool.name:
                raise DefinitionError(f"Tools {tool.name} and {other.name} would share a name on the wire. Rename one.")
        return by_name

    def find(self, written: str) -> Tool | None:
        """Return the tool of this name, ignoring what a chat template adds to it. A misspelling never matches."""
        if tool := self.by_name.get(written):
            return tool
        bare = _CONTROL_TOKEN.split(written, maxsplit=1)[0].strip()
        return self.by_name.get(bare) or self.by_name.get(_AFFIXES.sub("", bare))
