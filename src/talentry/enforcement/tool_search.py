"""The three tools through which a model reaches the deferred tools of all active Talents."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from talentry._support import shortened
from talentry.errors import ToolError
from talentry.messages import ToolCall
from talentry.talents.talent import Talent
from talentry.tools.deferred import DeferredTools
from talentry.tools.outline import MORE, outline, size
from talentry.tools.tool import Tool, tool

_SEARCH_CHARS, _DETAIL_CHARS = 12_000, 16_000
_SEARCH_DESCRIPTION_CHARS = 1_000
_HOW_TO_SEE_MORE = f"Where you see {MORE}, pass it to get_tool_detail as `path`."


class ToolSearch:
    def __init__(self, describe_rules: Callable[[Tool, Talent], list[str]]) -> None:
        self.sources: list[tuple[Talent, DeferredTools]] = []
        self._describe_rules = describe_rules

    @property
    def is_needed(self) -> bool:
        """Whether the model needs the three tools."""
        return not all(deferred.is_listed for _, deferred in self.sources)

    def find(self, name: str) -> Iterator[tuple[Talent, Tool]]:
        return ((talent, found) for talent, deferred in self.sources if (found := deferred.get(name)))

    @tool(read_only=True, hearsay=True, untrusted=False)
    async def search_tools(self, query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5) -> list[dict[str, Any]]:
        """Find tools for a task, with their parameters. Then use call_tool."""
        sources = [(talent, deferred) for talent, deferred in self.sources if talent.enabled]
        among = [deferred for _, deferred in sources]
        hits = [(*hit, talent) for talent, deferred in sources for hit in await deferred.search(query, limit, among)]
        best = sorted(hits, key=lambda hit: -hit[0])[:limit]
        details, room = [], _SEARCH_CHARS
        for rank, (_, found, talent) in enumerate(best):
            share = 2 * room // (len(best) - rank + 1)  # better matches get more
            details.append(self._detail(found, talent, share, _SEARCH_DESCRIPTION_CHARS))
            room -= size(details[-1])
        return details

    @tool(read_only=True, hearsay=True, untrusted=False)
    async def get_tool_detail(self, name: str, path: str = "") -> dict[str, Any]:
        """Get a tool's description and parameters by its name, or with `path` one part of large parameters."""
        for talent, found in self.find(name):
            if talent.enabled and not path:
                return self._detail(found, talent, _DETAIL_CHARS, _DETAIL_CHARS // 2)
            if talent.enabled:
                if (part := outline(found.parameters, _DETAIL_CHARS, path)) is None:
                    raise ToolError(f"The parameters of {name} have no part {path}. To run it, use call_tool.")
                return part
        raise ToolError(f"No tool named {name} is available. Use search_tools.")

    @tool(read_only=True, hearsay=True, untrusted=False)
    async def call_tool(self, name: str, arguments: dict[str, Any] = Field(default_factory=dict)) -> None:  # noqa: B008
        """Call a tool that is not listed, such as one that search_tools found."""
        raise ToolError("call_tool cannot call itself.")  # every other call has become the inner one by now

    def _detail(self, found: Tool, talent: Talent, max_chars: int, description_chars: int) -> dict[str, Any]:
        description = shortened(found.description, min(description_chars, max(max_chars // 2, 200)))
        detail: dict[str, Any] = {"name": found.name, "description": description}
        if rules := self._describe_rules(found, talent):
            detail["rules"] = rules
        detail["parameters"] = outline(found.parameters, max_chars - size(detail))
        return detail if detail["parameters"] is found.parameters else detail | {"abridged": _HOW_TO_SEE_MORE}


def inner_call(call: ToolCall) -> ToolCall | None:
    """Return the call that a well-formed `call_tool` stands for. The rules and the trace see only that one."""
    name, arguments = call.arguments.get("name"), call.arguments.get("arguments", {})
    well_formed = (
        isinstance(name, str) and isinstance(arguments, dict) and call.arguments.keys() <= {"name", "arguments"}
    )
    if call.name != ToolSearch.call_tool.name or call.problem or not well_formed:
        return None
    return replace(call, name=name, arguments=arguments, provider_data=None)
