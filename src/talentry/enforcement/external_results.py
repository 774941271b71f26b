"""What rules read in the result of an MCP tool, in an adapter or the proxy."""

from collections.abc import Sequence
from typing import Any

from talentry.tools.result_text import value_in


def value_from_mcp(texts: Sequence[str], data: Any = None, may_be_wrapped: bool = True) -> Any:
    """Return the value of a successful call, from the texts of its content and its structured content.

    Args:
        may_be_wrapped: False if the tool's output schema shows that a lone `result` is a field like any other.
    """
    if data is None:
        values = list(map(value_in, texts))
        return values[0] if len(values) == 1 else values or None
    # Servers put a value that is no object into {"result": ...}, and the text then has the bare value.
    is_wrapped = isinstance(data, dict) and data.keys() == {"result"} and list(map(value_in, texts)) != [data]
    return data["result"] if may_be_wrapped and is_wrapped else data
