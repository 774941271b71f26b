"""What rules read in the result of an MCP tool that another framework has called."""

from collections.abc import Sequence
from typing import Any

from talentry.tools.result_text import value_in


def value_from_mcp(texts: Sequence[str], data: Any = None) -> Any:
    """Return the value of a successful call, from the texts of its content and its structured content."""
    if data is None:
        values = list(map(value_in, texts))
        return values[0] if len(values) == 1 else values or None
    # Servers put a value that is no object into {"result": ...}, and the text then has the bare value.
    is_wrapped = isinstance(data, dict) and data.keys() == {"result"} and list(map(value_in, texts)) != [data]
    return data["result"] if is_wrapped else data
