"""Every value that the user or a tool has given in a session, indexed so that `grounded` need not search."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from talentry._support import UNSPACED, leaves
from talentry.search.folding import folded
from talentry.tools.values import canonical

# An id, an address or a number is one token, so that no part of it passes for a value.
_LETTER = rf"[^\W{UNSPACED}]"
_THOUSANDS = r"(?<!\d{4}),(?=\d{3}(?!\d))"
_TOKEN = re.compile(
    rf"(?:(?<![\w)])-(?=\d)|(?<![\w.])\.(?=\d))?{_LETTER}+(?:(?:[-./@+]|(?<=\d)(?::(?=\d)|{_THOUSANDS})){_LETTER}+)*|\S"
)
_NUMBER = re.compile(r"-?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)")

Tokens = tuple[str, ...]


@dataclass(slots=True)
class _IndexedText:
    tokens: Tokens
    echoes: frozenset[str]
    """The words that the model itself had put into the call."""
    seq: int


@dataclass(slots=True)
class Sources:
    _numbers: dict[Decimal, int] = field(default_factory=dict)
    _wholes: dict[Tokens, int] = field(default_factory=dict)
    _pairs: dict[Tokens, list[tuple[_IndexedText, int]]] = field(default_factory=dict)
    _indexed: set[tuple[Tokens, frozenset[str]]] = field(default_factory=set)

    def add(self, value: Any, seq: int, arguments: Any = None) -> None:
        """Index a value. What merely repeats the `arguments` of the call that gave it is no source."""
        own = [token for leaf in _texts(arguments) for token in _tokens(leaf)]
        echoed, echoed_numbers = frozenset(own), set(_numbers(own))
        for text in _texts(value):
            tokens = _tokens(text)
            fresh = [token for token in tokens if token not in echoed]
            for number in _numbers(fresh):
                if number not in echoed_numbers:
                    self._numbers[number] = min(seq, self._numbers.get(number, seq))
            for token in fresh:
                self._wholes[token,] = min(seq, self._wholes.get((token,), seq))
            key = tokens, echoed.intersection(tokens)
            if len(tokens) > 1 and key not in self._indexed:
                self._indexed.add(key)
                passage = _IndexedText(*key, seq)
                for at in range(len(tokens) - 1):
                    self._pairs.setdefault(tokens[at : at + 2], []).append((passage, at))

    def has(self, value: str | float, before: int) -> bool:
        if isinstance(value, str) and (inner := list(_texts(_json_in(value)))):
            return all(self.has(text, before) for text in inner)
        if not isinstance(value, str):
            return self._numbers.get(Decimal(str(value)), before) < before
        wanted = _tokens(value)
        if self._wholes.get(wanted, before) < before:
            return True
        if len(wanted) < 2:
            return False
        # Only the places of its rarest pair of tokens need a look.
        offset = min(range(len(wanted) - 1), key=lambda at: len(self._pairs.get(wanted[at : at + 2], ())))
        words = {token for token in wanted if token[-1].isalnum()}
        for passage, at in self._pairs.get(wanted[offset : offset + 2], ()):
            found = at >= offset and passage.tokens[at - offset : at - offset + len(wanted)] == wanted
            if found and passage.seq < before and not words <= passage.echoes:
                self._wholes[wanted] = passage.seq
                return True
        return False


def _texts(value: Any) -> Iterator[str]:
    """Yield the texts in a value, keys included: results often list things by their id."""
    for leaf in leaves(value, keys=True):
        if not isinstance(leaf, str):
            yield f"{Decimal(str(leaf)):f}"
        elif (parsed := _json_in(leaf)) is not None:
            yield from _texts(parsed)
        else:
            yield leaf


def _json_in(text: str) -> Any:
    """Parse a text that is JSON, as tools often return: its escapes and commas would blur the values."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
            canonical(parsed)  # refuses what is nested too deep to walk
            return parsed
    return None


def _tokens(text: str) -> Tokens:
    # A full-width comma parts the items of a list. Folded, it would pass for a thousands separator.
    return tuple(_TOKEN.findall(folded(text.replace("\uff0c", ", "))))


def _numbers(tokens: Iterable[str]) -> Iterator[Decimal]:
    return (Decimal(token.replace(",", "")) for token in tokens if _NUMBER.fullmatch(token))
