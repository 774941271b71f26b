"""Reads a value that a model wrote: JSON, or a spelling of it that has one reading. Nothing is evaluated."""

import json
import math
import re
from typing import Any

from talentry._support import shortened
from talentry.tools.values import MAX_NESTING


class Unreadable(ValueError):
    """Text that cannot be parsed. The message is written for the model."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise Unreadable("a key appears twice")
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Unreadable(f"{shortened(text, 20)} is not a finite number")
    return number


_strict = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite, strict=False)

_SPACE = re.compile(r"\s*")
_COMMA, _COLON, _EQUALS = re.compile(r"[,\uff0c]"), re.compile(r"[:\uff1a]"), re.compile(r"=")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(\.[0-9]++)?([eE][-+]?[0-9]++)?")
_BARE_KEY = re.compile(r"[\w$][\w$.-]*+")
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_QUOTED = re.compile(
    r"""(?s)\"\"\"((?:[^"\\]++|\\.|"(?!""))*+)\"\"\"|'''((?:[^'\\]++|\\.|'(?!''))*+)'''"""
    r"""|"((?:[^"\\]++|\\.)*+)"|'((?:[^'\\]++|\\.)*+)'|\u201c((?:[^\u201c\u201d\\]++|\\.)*+)\u201d"""
)
_QUOTE_TOKEN = re.compile(r'<\|"\|>|<escape>')  # Gemma's; nothing is escaped between them
_ESCAPE = re.compile(r"(?s)\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", **{mark: mark for mark in "\\/'\""}}


class TextCursor:
    """A position in a text. It only moves forward, which keeps all reading linear."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self.at = at

    def ahead(self) -> int:
        """Return the position of the next character that is not white space."""
        space = _SPACE.match(self.text, self.at)
        return space.end() if space else self.at

    def at_end(self) -> bool:
        return self.ahead() == len(self.text)

    def sees(self, *literals: str) -> bool:
        return self.text.startswith(literals, self.ahead())

    def skip(self, literal: str) -> bool:
        if found := self.sees(literal):
            self.at = self.ahead() + len(literal)
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.ahead()):
            self.at = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.missing(what)

    def until(self, closer: re.Pattern[str]) -> str:
        if not (found := closer.search(self.text, self.at)):
            raise Unreadable("it ends too early")
        inside, self.at = self.text[self.at : found.start()], found.end()
        return inside

    def missing(self, what: str) -> Unreadable:
        seen = self.text[self.ahead() :][:20]
        return Unreadable(f"expected {what} at {seen!r}" if seen else "it ends too early")

    def value(self) -> Any:
        try:
            value, self.at = _strict.raw_decode(self.text, self.ahead())
        except (json.JSONDecodeError, RecursionError):
            return self._lenient(0)
        return value

    def keywords(self, closer: str | None) -> dict[str, Any]:
        """Parse `a=1, b="x"` up to `closer`, or without one for as long as commas follow."""
        pairs = []
        while not (closer and self.skip(closer)):
            key = self.expect(_BARE_KEY, "name=value")[0]
            self.expect(_EQUALS, "name=value")
            pairs.append((key, self._lenient(1)))
            if closer:
                self._separator(closer)
            elif not self.take(_COMMA):
                break
        return _unique_keys(pairs)

    def _lenient(self, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise Unreadable(f"values are nested more than {MAX_NESTING} deep")
        if self.skip("{"):
            return self._object(depth)
        for opener, closer in ("[]", "()"):
            if self.skip(opener):
                return self._sequence(closer, depth)
        if (text := self._string()) is not None:
            return text
        if number := self.take(_NUMBER):
            return _finite(number[0]) if number.lastindex else int(number[0])
        if (word := _BARE_KEY.match(self.text, self.ahead())) and word[0] in _CONSTANTS:
            self.at = word.end()
            return _CONSTANTS[word[0]]
        raise self.missing("a value")

    def _object(self, depth: int) -> Any:
        if self.sees("{"):  # doubled braces, as Qwen2.5's own template shows them
            inner = self._lenient(depth + 1)
            if not self.skip("}"):
                raise self.missing("}")
            return inner
        pairs = []
        while not self.skip("}"):
            key = text if (text := self._string()) is not None else self.expect(_BARE_KEY, "a key")[0]
            self.expect(_COLON, "a colon")
            pairs.append((key, self._lenient(depth + 1)))
            self._separator("}")
        return _unique_keys(pairs)

    def _sequence(self, closer: str, depth: int) -> Any:
        items = []
        while not self.skip(closer):
            items.append(self._lenient(depth + 1))
            if closer == ")" and len(items) == 1 and self.skip(")"):
                return items[0]  # brackets round one value make no tuple
            self._separator(closer)
        return items

    def _separator(self, closer: str) -> None:
        if not (self.take(_COMMA) or self.sees(closer)):
            raise self.missing(f"a comma or {closer}")

    def _string(self) -> str | None:
        if token := self.take(_QUOTE_TOKEN):
            return self.until(re.compile(re.escape(token[0])))
        if quoted := self.take(_QUOTED):
            text = _ESCAPE.sub(_unescaped, quoted[quoted.lastindex or 0])
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        return None


def read_value(text: str) -> Any:
    """Parse the whole of `text` as one value, or raise ValueError."""
    cursor = TextCursor(text)
    value = cursor.value()
    if not cursor.at_end():
        raise Unreadable("there is more after the JSON")
    return value


def _unescaped(escape: re.Match[str]) -> str:
    if len(code := escape[1]) > 1:
        return chr(int(code[1:], 16))
    if code not in _ESCAPED:
        # In "C:\dir\new" the first backslash is meant literally, which makes the second ambiguous.
        raise Unreadable(f"\\{code} is no escape; write a backslash as \\\\")
    return _ESCAPED[code]
