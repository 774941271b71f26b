"""Arguments in the form in which rules compare them."""

import dataclasses
import hashlib
import json
import math
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from talentry.search.folding import folded
from talentry.tools.results import jsonable

MAX_NESTING = 64
_MAX_EXPONENT = 308
_MAX_AMOUNT, _SMALLEST_AMOUNT = Decimal("1e40"), Decimal("1e-40")
EXACT = Context(prec=100)
"""Adds amounts with no rounding, whatever the program has set as its own decimal context."""
_UNROUNDED = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_NUMERAL = re.compile(r"([+-]?)([0-9]+)(?:\.([0-9]+))?")
_PATH = re.compile(r"^/|^\.\.?/|/\.\.?(?:/|$)")
"""Other text with slashes may be a URL or base64, where each of them matters."""


class InvalidArguments(ValueError):
    """The message says what is wrong, in words for the model."""


def canonical(value: Any, depth: int = 0) -> Any:
    """Convert a validated argument to JSON in one spelling, so that 10, 10.0 and Decimal("10.00") are one key."""
    if depth > MAX_NESTING:
        raise InvalidArguments(f"values may be nested at most {MAX_NESTING} deep")
    match value:
        case Enum():
            return canonical(value.value, depth)
        case str() | int() | None:
            return value
        case float() | Decimal():
            return _number(value)
        case datetime() if value.tzinfo is not None:
            return value.astimezone(UTC).isoformat()
        case Secret() | SecretStr() | SecretBytes():
            return hashlib.sha256(repr(value.get_secret_value()).encode()).hexdigest()
        case Iterator():
            raise InvalidArguments("an Iterable inside a model can be read only once; declare it as a list")
        case BaseModel():
            return canonical(dict(value), depth)
        case Mapping():
            return {str(key): canonical(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [canonical(item, depth + 1) for item in value]
        case set() | frozenset():
            return sorted((canonical(item, depth + 1) for item in value), key=fingerprint)
    if dataclasses.is_dataclass(value):
        return canonical({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, depth)
    return jsonable(value)


def _number(value: float | Decimal) -> int | float | str:
    # NaN passes every test of the form `amount > limit`.
    if not math.isfinite(value):
        raise InvalidArguments(f"numbers must be finite, and below 1e{_MAX_EXPONENT}")
    if value == int(value):
        return int(value)
    if isinstance(value, float) or Decimal(repr(float(value))) == value:
        return float(value)
    return str(value).rstrip("0") if "E" not in str(value) else str(value.normalize(_UNROUNDED))


def amount_in(value: Any) -> Decimal | None:
    """Read a number of 0 or more, exactly as it was written. Anything else gives None, as does an absurd number."""
    try:
        amount = Decimal(str(value))
    except (ArithmeticError, ValueError):
        return None
    if not (amount.is_finite() and 0 <= amount < _MAX_AMOUNT):
        return None
    return amount if EXACT.quantize(amount, _SMALLEST_AMOUNT) == amount else None


def loose(value: Any) -> Any:
    """Reduce a canonical value to a form that is equal wherever two values may be the same thing.

    Limits and prohibitions compare by this, so that no other spelling passes them. Permissions never do.
    """
    match value:
        case dict():
            return {loose(key): loose(item) for key, item in value.items()}
        case list():
            return [loose(item) for item in value]
        case None:
            return None
    text = "".join(folded(format(Decimal(repr(value)), "f") if type(value) is float else str(value)).split())
    if not text.isascii():
        kinds = ((letter, unicodedata.category(letter)) for letter in text)
        text = "".join(
            "-" if kind == "Pd" else str(unicodedata.decimal(letter, letter)) for letter, kind in kinds if kind != "Cf"
        )
    if number := _NUMERAL.fullmatch(text):
        return f"{number[1].strip('+')}{number[2].lstrip('0')}.{(number[3] or '').rstrip('0')}"
    # Reduced again, since `./007` leaves a numeral.
    if "/" in text and _PATH.search(text) and (path := posixpath.normpath(text).replace("//", "/")) != text:
        return loose(path)
    return text


def may_be_same(first: Any, second: Any, first_values: Any, second_values: Any) -> bool:
    """Whether two calls' arguments agree, in any spelling, wherever both give a value.

    What one leaves out does not count, since a default may be computed, or belong to a parameter that is new.
    """
    if loose(first_values) == loose(second_values):
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        ours, theirs = (values if isinstance(values, dict) else {} for values in (first_values, second_values))
        shared = first.keys() & second.keys()
        return bool(shared or not (first and second)) and all(
            may_be_same(first[key], second[key], ours.get(key, first[key]), theirs.get(key, second[key]))
            for key in shared
        )
    parts = first, second, first_values, second_values
    return all(isinstance(part, list) and len(part) == len(first) for part in parts) and all(map(may_be_same, *parts))


def digest(*parts: Any) -> str:
    """Hash JSON values into a key for the store, so that a deleted session leaves no value behind."""
    return hashlib.sha256(fingerprint(parts).encode()).hexdigest()


fingerprint = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
"""A JSON value as a string that is equal for equal values."""
