"""Arguments in the form in which rules compare them."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from talentry.tools.results import jsonable

MAX_NESTING = 64
_MAX_EXPONENT = 308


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
    return str(value).rstrip("0") if "E" not in str(value) else str(value.normalize())


def amount_in(value: Any) -> Decimal | None:
    """Read a number of 0 or more, exactly as it was written. Anything else gives None."""
    try:
        amount = Decimal(str(value))
    except ArithmeticError:
        return None
    return amount if amount.is_finite() and amount >= 0 else None


fingerprint = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
"""A JSON value as a string that is equal for equal values."""
