"""Random text that matches a regular expression, well enough for the ids and codes in schemas."""

import re
import string
from random import Random
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_ALPHABET = string.ascii_letters + string.digits + "-_ .@"
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "WORD": r"\w", "NOT_WORD": r"\W", "SPACE": r"\s", "NOT_SPACE": r"\S"}
_MAX_LENGTH = 1000


def text_matching(pattern: str, rng: Random) -> str:
    """Return random text of bounded length for `pattern`, ignoring lookarounds and backreferences."""
    try:
        return _sequence(_parser.parse(pattern), rng)
    except re.error:
        return ""


def _sequence(nodes: Any, rng: Random) -> str:
    return "".join(_node(str(kind), detail, rng) for kind, detail in nodes)


def _node(kind: str, detail: Any, rng: Random) -> str:
    match kind:
        case "LITERAL":
            return chr(detail)
        case "ANY" | "NOT_LITERAL":
            return rng.choice([letter for letter in string.ascii_lowercase if ord(letter) != detail])
        case "IN":
            named = "".join(chr(item if isinstance(item, int) else item[0]) for k, item in detail if _is_plain(k))
            return rng.choice([letter for letter in _ALPHABET + named if _is_in(letter, detail)] or [""])
        case "BRANCH":
            return _sequence(rng.choice(detail[1]), rng)
        case "SUBPATTERN":
            return _sequence(detail[-1], rng)
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            low, high, inner = detail
            text = ""
            for _ in range(min(rng.randint(low, min(high, low + 3)), _MAX_LENGTH)):
                text += _sequence(inner, rng) if len(text) < _MAX_LENGTH else ""
            return text
    return ""


def _is_plain(kind: Any) -> bool:
    return str(kind) in ("LITERAL", "RANGE")


def _is_in(letter: str, members: Any) -> bool:
    negated = found = False
    for kind, detail in members:
        match str(kind):
            case "NEGATE":
                negated = True
            case "LITERAL":
                found |= ord(letter) == detail
            case "RANGE":
                found |= detail[0] <= ord(letter) <= detail[1]
            case "CATEGORY":
                found |= bool(re.match(_CATEGORIES[str(detail).removeprefix("CATEGORY_")], letter))
    return found != negated
