"""Loads a file's rows as a DuckDB table, with a type for each column and without its rows of totals."""

import csv
import glob
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from talentry.library.sql.columns import Column, ColumnTypes
from talentry.library.sql.layout import MAX_COLUMNS, MAX_ROW_CHARS, NOT_CALCULATED, Layout, Row
from talentry.library.sql.settings import Remarks, Settings, stated

_TOTAL_WORDS = "(?:sub-?)?tot(?:als?|aal|ale|alt|aux)|sum|summ?a|(?:gesamt|zwischen)?summe|gesamt|итого|合计|合計|总计"
_TOTAL = re.compile(rf"(?i)\b(?:{_TOTAL_WORDS})\b|^(?:average|mean):?$")
_MAX_TOTALS = 10_000


def load_table(
    db: duckdb.DuckDBPyConnection, table: str, rows: Iterable[Row], separator: str, settings: Settings, remarks: Remarks
) -> None:
    """Create the table. A workbook's rows have no separator. Raise ValueError where they make no table."""
    layout = Layout(table, rows, stated(settings.header_row, table), remarks)
    staged = _StagedRows(db, table, layout, separator, remarks)

    def typed(without: Iterable[int]) -> tuple[list[Column], Remarks]:
        columns, found = staged.columns(without), Remarks()
        ColumnTypes(table, separator, settings, found).assign(columns)
        return columns, found

    # A total's label or sum must not decide a column's type, so totals are put back only if they do not add up.
    columns, found = typed(without=staged.suspects)
    totals = _verified_totals(staged, columns)
    if len(totals) < len(staged.suspects):
        columns, found = typed(without=totals)
    if totals:
        first = staged.suspects[totals[0]]
        remarks.warnings.append(f"{table} leaves out its rows of totals ({len(totals)}), such as {first}.")
    if kept := [staged.suspects[number] for number in sorted(staged.labelled - set(totals))]:
        remarks.warnings.append(
            f"{table} has what may be a row of totals, though it was not found to add up: {kept[0]}. "
            "If it is, leave it out of sums and counts."
        )
    remarks.warnings += found.warnings
    remarks.notes += found.notes
    db.execute(f"CREATE TABLE {identifier(table)} AS {staged.converted(columns, _excluding(totals))}")
    db.execute('DROP TABLE temp."staged rows"')
    if not totals and not kept and (summed := _column_ending_in_its_sum(db, table, columns)):
        remarks.warnings.append(
            f"The last value of {table}.{summed} is the sum of the others. If its row is a total, leave it out of sums."
        )


def identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


class _StagedRows:
    """The rows as text in a temporary table, with those noted that may be totals."""

    def __init__(self, db: duckdb.DuckDBPyConnection, table: str, layout: Layout, separator: str, remarks: Remarks):
        self._db = db
        self._width = len(layout.names)
        self.suspects: dict[int, Row] = {}
        self.labelled: set[int] = set()
        with tempfile.TemporaryDirectory(prefix="talentry-") as folder:
            with (copy := Path(folder, "rows.csv")).open("w", encoding="utf-8", newline="") as out:
                csv.writer(out).writerows(self._checked(table, layout, bool(separator), remarks))
            if self._width > MAX_COLUMNS:
                raise ValueError(f"It has more than {MAX_COLUMNS} columns.")
            types = {"n": "BIGINT"} | {f"c{at}": "VARCHAR" for at in range(self._width)}
            options = (
                "auto_detect = false, header = false, delim = ',', quote = '\"', escape = '\"', new_line = '\\r\\n', "
                f"null_padding = true, parallel = false, max_line_size = {4 * MAX_ROW_CHARS}, columns = {types}"
            )
            query = f'CREATE OR REPLACE TEMP TABLE "staged rows" AS FROM read_csv(?, {options})'
            db.execute(query, [glob.escape(str(copy))])
        [counts] = db.execute('SELECT count(COLUMNS(* EXCLUDE n)) FROM "staged rows"').fetchall()
        names = layout.names + [""] * (self._width - len(layout.names))
        self._names = _unique({at: name for at, name in enumerate(names) if name or counts[at]})

    def _checked(self, table: str, layout: Layout, is_csv: bool, remarks: Remarks) -> Iterator[list[object]]:
        named = max((at + 1 for at, name in enumerate(layout.names) if name), default=0)
        start = next((at for at, name in enumerate(layout.names) if name), 0)
        short = last = None
        for count, row in enumerate(layout.rows()):
            cells = row.cells
            while len(cells) > self._width and not cells[-1]:
                cells.pop()
            if len(cells) > self._width and is_csv:
                raise ValueError(
                    f"It has {len(cells)} values in {row}, but {self._width} columns in its header, {layout.header}. "
                    "Put quotes around any value that holds the separator, or give SQLAnalysis the header_row=."
                )
            self._width = max(self._width, len(cells))
            if is_csv and len(cells) < named:
                short = short or row
            label = next((cell for cell in cells if cell[:1].isalpha()), "")
            if len(label) < 30 and _TOTAL.search(label) and len(self.suspects) < _MAX_TOTALS:
                self.suspects[row.number] = row
                self.labelled.add(row.number)
            last = row if count > 1 else None
            yield [row.number, *cells]
        if last and not any(last.cells[: start + 1]):
            self.suspects[last.number] = last
        if short and short.number not in self.suspects:
            remarks.warnings.append(
                f"{table} has rows with fewer values than columns, such as {short}. Their last columns are NULL. "
                "If other values are the missing ones, add their separators to the file."
            )

    def columns(self, without: Iterable[int]) -> list[Column]:
        rows = f'FROM "staged rows" WHERE {_excluding(without)}'
        return [Column(name, f"SELECT n, c{at} AS v {rows}", self._db) for at, name in self._names.items()]

    def converted(self, columns: list[Column], condition: str) -> str:
        values = [
            f"TRY_CAST({self._value(column, at)} AS {column.type}) AS {identifier(column.name)}"
            for at, column in zip(self._names, columns, strict=True)
        ]
        return f'SELECT {", ".join(values)} FROM "staged rows" WHERE {condition}'

    def _value(self, column: Column, at: int) -> str:
        self._db.execute(f"CREATE OR REPLACE TEMP MACRO read_c{at}(v) AS {column.value}")
        return f"read_c{at}(c{at})"

    def running_sums(self, columns: list[Column]) -> list[tuple[Any, ...]]:
        """For each suspect, return its row's number, then each numeric column's value and sum of the data so far."""
        is_data = _excluding(self.suspects)
        numbers = [
            f"({self._value(column, at)})::DOUBLE"
            for at, column in zip(self._names, columns, strict=True)
            if column.type in ("BIGINT", "DOUBLE")
        ]
        pairs = [f"{number}, sum(if({is_data}, {number}, 0)) OVER (ORDER BY n)" for number in numbers]
        query = f'FROM (SELECT {", ".join(["n", *pairs])} FROM "staged rows") WHERE NOT ({is_data}) ORDER BY n'
        return self._db.execute(query).fetchall()


def _verified_totals(staged: _StagedRows, columns: list[Column]) -> list[int]:
    """Return the suspects whose numbers are sums, of all rows or of those since an earlier total."""
    totals: list[int] = []
    starts: list[list[float]] = []
    for number, *figures in staged.running_sums(columns) if staged.suspects else ():
        values, sums = figures[::2], [each or 0 for each in figures[1::2]]
        given = [at for at, value in enumerate(values) if value is not None]
        needed = len(given) // 2 + 1 if number in staged.labelled else len(given)  # a price may be a mean
        is_sum = any(
            sum(math.isclose(values[at], sums[at] - start[at], rel_tol=1e-4, abs_tol=0.011) for at in given)
            >= max(needed, 1)
            for start in [[0.0] * len(sums), *starts[-100:]]
        )
        if is_sum or (number in staged.labelled and not given and NOT_CALCULATED in staged.suspects[number].cells):
            totals.append(number)
        starts.append(sums)
    return totals


def _column_ending_in_its_sum(db: duckdb.DuckDBPyConnection, table: str, columns: list[Column]) -> str | None:
    """Find a total by its value, whatever its label. Rows that are numbered 1, 2 and 3 do not count."""
    names = [column.name for column in columns if column.type in ("BIGINT", "DOUBLE")]
    checks = [
        f"count(nullif({it}, 0)) > 2 AND sum({it}) NOT IN (0, 6) "
        f'AND abs(sum({it}) / 2 - arg_max({it}, "row number")) < 0.005'
        for it in map(identifier, names)
    ]
    rows = f'SELECT *, row_number() OVER () AS "row number" FROM {identifier(table)}'
    [found] = db.execute(f"SELECT {', '.join(['count(*)', *checks])} FROM ({rows})").fetchall()
    return next((name for name, is_sum in zip(names, found[1:], strict=True) if is_sum), None)


def _excluding(numbers: Iterable[int]) -> str:
    return f"n NOT IN ({', '.join(map(str, [0, *numbers]))})"


def _unique(names: dict[int, str]) -> dict[int, str]:
    """Name the unnamed columns, and number those that repeat a name, as DuckDB does."""
    unique: dict[int, str] = {}
    written, taken = {name.lower() for name in names.values()}, set[str]()
    for at, name in names.items():
        candidate, count = name or f"column{at}", 0
        while candidate.lower() in taken or (candidate != name and candidate.lower() in written):
            candidate = f"{name or f'column{at}'}_{(count := count + 1)}"
        unique[at] = candidate
        taken.add(candidate.lower())
    return unique
