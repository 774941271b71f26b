"""Gives each column of text its type. A column that can be read in two ways stays text, and gets a warning."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import duckdb

from talentry._support import shortened
from talentry.library.sql import spellings
from talentry.library.sql.layout import ERROR, EXACT, MISSING
from talentry.library.sql.settings import DateOrder, DecimalMark, Remarks, Settings, stated
from talentry.library.sql.spellings import contains, matches

FIRST_YEAR = 1950
_IS_MISSING = matches(f"(?i){MISSING}")
_IS_ERROR = matches(f"(?i){ERROR}")
_IS_WHOLE = matches(r"[^.,]*\d[^.,]*")
_UNAMBIGUOUS = {
    "BIGINT": spellings.INTEGER,
    "DATE": spellings.ISO_DATE,
    "BOOLEAN": spellings.BOOLEAN,
    "TIME": spellings.time(),
    "TIMESTAMPTZ": spellings.INSTANT,
}
_CODE_NAME = re.compile(
    r"(?i)(?<![a-z])(?<!per )(?<!by )(id|code|sku|zip|postcode|phone|tel|ip|version|isbn|ean|iban)\W*$"
)
_DATE_NAME = re.compile(r"(?i)(?<![a-z])(date|datum|day|created|updated|due|born)(?![a-z])")
_LOOKS_LIKE_FIGURE = matches(
    rf"([^\pL\pN]|{spellings.CURRENCY})*\pN[^\pL]*( ?\pL{{1,4}}\.?|[eE][-+]?\d+)?"
    r"|(\d\d?\.?[ -](de )?)\pL{3,10}\.?([ -](de )?\d{2,4})?|\pL[a-zäéû]{2,8}[ -]\d{2,4}|\d[^\pL]+T\d.*"
)


@dataclass
class Column:
    name: str
    source: str  # a query for its texts, `v`, and their rows' numbers, `n`
    db: duckdb.DuckDBPyConnection
    type: str = "VARCHAR"
    value: str = f"CASE WHEN NOT {_IS_ERROR} THEN rtrim(v, '{EXACT}') END"
    kind: Literal["number", "date", None] = None
    readings: dict[str, str] = field(default_factory=dict)  # that fit every value, by decimal mark or order

    def first(self, condition: str = "true", *shown: str) -> tuple[Any, ...] | None:
        """Return the first value that meets the condition, quoted and with its row, and then what is `shown`."""
        selected = ", ".join(["n", "v", *shown])
        query = f"SELECT {selected} FROM ({self.source}) WHERE v IS NOT NULL AND ({condition}) LIMIT 1"
        found = self.db.execute(query).fetchone()
        return found and (f"{shortened(found[1].rstrip(EXACT), 40)!r} in row {found[0]}", *found[2:])

    def misfit(self, reading: str) -> tuple[Any, ...] | None:
        return self.first(f"CASE WHEN ({reading}) IS NULL THEN NOT {_IS_MISSING} END")

    def aggregate(self, *expressions: str) -> tuple[Any, ...]:
        [found] = self.db.execute(
            f"SELECT {', '.join(expressions)} FROM ({self.source}) WHERE v IS NOT NULL"
        ).fetchall()
        return found


class ColumnTypes:
    def __init__(self, table: str, separator: str, settings: Settings, remarks: Remarks) -> None:
        self._table, self._separator, self._settings, self._remarks = table, separator, settings, remarks

    def assign(self, columns: Sequence[Column]) -> None:
        """Set each column's `type` and `value`. What one column proves about the file settles doubts in the others."""
        as_text = {name.lower() for name in self._settings.text_columns}
        columns = [it for it in columns if not as_text & {it.name.lower(), self._label(it).lower()}]
        for column in columns:
            self._find_readings(column)
        proven = {key for column in columns if len(column.readings) == 1 for key in column.readings}
        for column in columns:
            if column.kind == "number":
                self._choose_decimal_mark(column, proven & set(get_args(DecimalMark)))
            elif column.kind == "date":
                self._choose_date_order(column, proven & set(get_args(DateOrder)))
            self._remarks.warnings += self._doubts(column)

    def _label(self, column: Column) -> str:
        return f"{self._table}.{column.name}"

    def _dates(self, column: Column) -> dict[str, str]:
        first_year = stated(self._settings.first_year, self._table, column.name) or FIRST_YEAR
        return {order: spellings.timestamp(order, first_year) for order in get_args(DateOrder)}

    def _find_readings(self, column: Column) -> None:
        is_word = matches(r"(?i)true|false|-?inf(inity)?")
        is_text = f"NOT ({contains('[0-9]')} OR {is_word} OR {_IS_MISSING})"
        if column.first(is_text) or not column.first(f"NOT {_IS_MISSING}"):
            return
        # Most columns of fractions are plain, and are spared the slower readings.
        is_plain = not column.misfit(spellings.DECIMAL) and column.first(matches(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))"))
        if is_plain and not _has_code_name(column):
            column.type, column.value, column.readings = "DOUBLE", spellings.DECIMAL, {".": spellings.DECIMAL}
            return
        for name, reading in _UNAMBIGUOUS.items():
            if not column.misfit(reading):
                column.type, column.value = name, reading
                return
        if _is_code(column):
            return
        numbers: dict[str, str] = {mark: spellings.number(mark) for mark in get_args(DecimalMark)}
        if readings := {mark: reading for mark, reading in numbers.items() if not column.misfit(reading)}:
            column.kind, column.readings = "number", readings
        elif readings := {
            order: reading for order, reading in self._dates(column).items() if not column.misfit(reading)
        }:
            column.kind, column.readings = "date", readings

    def _choose_decimal_mark(self, column: Column, proven: set[str]) -> None:
        label, readings = self._label(column), column.readings
        mark: str = next(iter(readings))
        if doubt := _disagreement(column, readings):
            usual = {",": ".", ";": ","}.get(self._separator)
            # A program that pads 1.200 with zeros would pad 950 as well.
            is_uneven = column.first(contains(r"\.\d\d0")) and column.first(_IS_WHOLE)
            fix = "give SQLAnalysis decimal='.' or decimal=','"
            if said := stated(self._settings.decimal, self._table, column.name):
                mark = said
            elif len(proven) == 1 and usual in (None, *proven) and (proven == {","} or not is_uneven):
                [mark] = proven
            elif usual == "." and not proven and not is_uneven:
                mark = "."
                self._warn(f"In {label}, {doubt[0]} was read as {doubt[1]:.15g}. To settle that, {fix}.")
            else:
                meanings = f"{doubt[1]:.15g} or {doubt[2]:.15g}"
                self._warn(f"{label} is text, since {doubt[0]} could be {meanings}. To say which, {fix}.")
                return
        unit = f"regexp_extract(v, $${spellings.CURRENCY}|%$$)"
        [units] = column.aggregate(f"list(DISTINCT {unit}) FILTER (NOT {_IS_MISSING})")
        if len(signs := sorted(filter(None, units))) > 1 or set(units) == {"%", ""}:
            examples = " and ".join(it[0] for sign in sorted(units)[-2:] if (it := column.first(f"{unit} = '{sign}'")))
            self._warn(f"{label} is text, since its units differ: {examples}. Give each its own column.")
            return
        has_fraction = contains(rf"[{mark}]\d|\d[eE]|%|{EXACT}|(?i)inf")
        column.type, column.value = "DOUBLE" if column.first(has_fraction) else "BIGINT", readings[mark]
        if signs == ["%"]:
            self._warn(f"{label} holds percentages as fractions: 15% is 0.15.")
        elif signs:
            self._remarks.notes.append(f"{label} is in {signs[0]}.")

    def _choose_date_order(self, column: Column, proven: set[str]) -> None:
        label, readings = self._label(column), dict(column.readings)
        if (said := stated(self._settings.date_order, self._table, column.name)) in readings:
            readings = {said: readings[said]}
        if "ymd" in readings and len(readings) > 1 and _disagreement(column, readings):
            # Days taken for years scatter them, as 04/03/27 and 15/01/27 would be in 2004 and 2015.
            spans = column.aggregate(*(f"count(DISTINCT year({reading}))" for reading in readings.values()))
            if spans[-1] > spans[0]:
                del readings["ymd"]
        if len(proven) == 1 and proven <= readings.keys():
            readings = {order: readings[order] for order in proven}
        if doubt := _disagreement(column, readings):
            meanings = " or ".join(dict.fromkeys(f"{moment:%Y-%m-%d}" for moment in doubt[1:]))
            fix = " or ".join(f"date_order={order!r}" for order in readings)
            self._warn(f"{label} is text, since {doubt[0]} could be {meanings}. To say which, give SQLAnalysis {fix}.")
            return
        column.type = "TIMESTAMP" if column.first(spellings.HAS_CLOCK) else "DATE"
        column.value = next(iter(readings.values()))
        is_century_open = not stated(self._settings.first_year, self._table, column.name)
        if is_century_open and (short := column.first(spellings.HAS_SHORT_YEAR, column.value)):
            self._warn(
                f"In {label}, {short[0]} was read as {short[1]:%Y-%m-%d}, and all two-digit years as {FIRST_YEAR} to "
                f"{FIRST_YEAR + 99}. To settle that, give SQLAnalysis first_year= and date_order=."
            )

    def _doubts(self, column: Column) -> Iterator[str]:
        label = self._label(column)
        is_lost = _IS_ERROR if column.type == "VARCHAR" else _IS_MISSING
        if lost := column.first(is_lost):
            [count] = column.aggregate(f"count(*) FILTER ({is_lost})")
            more = f" and {count - 1} more" if count > 1 else ""
            yield f"{label} is NULL for {lost[0]}{more}. Sums and means lack those rows."
        is_named_date = column.type in ("BIGINT", "DOUBLE") and _DATE_NAME.search(column.name)
        if is_named_date and not column.first(f"({column.value}) NOT BETWEEN 10000 AND 80000"):
            yield (
                f"{label} seems to hold a spreadsheet's day numbers, such as {(column.first() or [''])[0]}. "
                "Add them to DATE '1899-12-30', or format the column as dates and save it again."
            )
        if column.type == "VARCHAR" and not column.kind and (odd := self._odd_value(column)):
            yield (
                f"{label} is text, because of {odd}. Convert it before you sum or compare it. "
                f"To settle that, correct the file, or give SQLAnalysis text_columns={[label]}."
            )

    def _odd_value(self, column: Column) -> str | None:
        """Return the value that keeps a column of figures from being numbers or dates, unless they are plain codes."""
        figures, digits, lengths = column.aggregate(
            f"avg({_LOOKS_LIKE_FIGURE}::INT) FILTER (NOT {_IS_MISSING})",
            f"bool_and({matches('[0-9]+')})",
            "min(length(v)) != max(length(v))",
        )
        if (figures or 0) < 0.5 or (digits and not lengths):
            return None
        if _has_code_name(column) and not column.first(matches(r"\d+[.,]\d+([eE]\+\d+)?")):
            return None
        readings = [spellings.number("."), spellings.number(","), *self._dates(column).values()]
        counts = column.aggregate(*(f"count({reading}) FILTER (n < 1000)" for reading in readings))
        found = column.misfit(readings[counts.index(max(counts))]) or column.first(contains("[eE+]")) or column.first()
        return found[0] if found else None

    def _warn(self, text: str) -> None:
        self._remarks.warnings.append(text)


def _has_code_name(column: Column) -> bool:
    return bool(_CODE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name)))


def _is_code(column: Column) -> bool:
    """Return whether values that could be read as numbers or dates may well be codes: 1E5, +4930123456 or 1.2.10."""
    if _has_code_name(column):
        return bool(column.misfit(f"nullif({matches('(0|[1-9][0-9]*)([.]0)?')}, false)"))
    if not column.misfit(f"nullif({matches('[+][0-9 ]{8,}')}, false)"):
        return True
    if column.first(matches(r"\d\.\d\.\d\d")) and not column.first(matches(r"\d+\.\d+\.\d{4}")):
        return not column.first(matches(r"(0\d|1[3-9]|[23]\d)\..*"))
    return bool(column.first(matches(r"\d+[eE]\d+"))) and not column.first(contains(r"[.,]\d|\d[eE][-+]"))


def _disagreement(column: Column, readings: dict[str, str]) -> tuple[Any, ...] | None:
    """Return the first value on which the readings differ, and what each makes of it."""
    first, *others = readings.values()
    differs = " OR ".join(f"({first}) != ({other})" for other in others)
    return column.first(differs, first, *others) if others else None
