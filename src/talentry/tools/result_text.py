"""Reads the value in a result that another framework or a log holds as text."""

import ast
import json
from typing import Any


def value_in(text: str) -> Any:
    """Return the value that the text spells as JSON or as a Python repr. Any other text is returned as it is."""
    for read in (json.loads, ast.literal_eval):
        try:
            return read(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
