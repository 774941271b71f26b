"""What a program says about its files where their values leave it open, and what the model is told about a table."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from talentry.errors import DefinitionError

T = TypeVar("T")
Setting: TypeAlias = T | Mapping[str, T] | None
DecimalMark: TypeAlias = Literal[".", ","]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Settings:
    decimal: Setting[DecimalMark] = None
    date_order: Setting[DateOrder] = None
    first_year: Setting[int] = None
    encoding: Setting[str] = None
    header_row: Setting[int] = None
    text_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        _check("decimal", self.decimal, "'.' or ','", lambda it: it in (".", ","))
        _check("date_order", self.date_order, "'dmy', 'mdy' or 'ymd'", lambda it: it in ("dmy", "mdy", "ymd"))
        _check("first_year", self.first_year, "a year, such as 1930", lambda it: it in range(1000, 9900))
        _check("encoding", self.encoding, "an encoding's name, such as 'cp1250'", _is_encoding)
        _check("header_row", self.header_row, "a row's number, or 0 for none", lambda it: it in range(1_000))
        if isinstance(self.text_columns, str):
            raise DefinitionError(f"text_columns has to be a list, such as [{self.text_columns!r}].")


@dataclass
class Remarks:
    """Warnings follow every result from the table. Notes are shown with its schema."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def stated(setting: Setting[T], table: str, column: str = "") -> T | None:
    """Return the setting's value for this column, or else for its table."""
    if not isinstance(setting, Mapping):
        return setting
    values: dict[str, T] = {key.lower(): value for key, value in setting.items()}
    return values.get(f"{table}.{column}".lower(), values.get(table))


def _check(name: str, setting: Any, expected: str, is_valid: Callable[[Any], bool]) -> None:
    for value in setting.values() if isinstance(setting, Mapping) else [setting]:
        if value is not None and not is_valid(value):
            raise DefinitionError(f"{name} has to be {expected}, not {value!r}.")


def _is_encoding(name: str) -> bool:
    try:
        return bool(codecs.lookup(name))
    except (LookupError, TypeError):
        return False
