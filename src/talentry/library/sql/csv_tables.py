"""Loads a CSV file as a DuckDB table. An ambiguous column stays text, and gets a warning."""

import glob
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from talentry._support import shortened

# Types come from every row, no row is skipped, an apostrophe quotes nothing, and dates other than ISO's stay text.
_OPTIONS = (
    "header = true, comment = '', quote = '\"', sample_size = -1, dateformat = '%Y-%m-%d', timestampformat = 'iso'"
)
_NO_ROW = re.compile(r'(?i)"?sep=."?\s*|[\s,;]*')
_NOT_BLANK = "concat(*COLUMNS(*)) != ''"
_FIGURES = r"[^\pL\pN]*\pN[^\pL]*"
_TOTAL = r"(?i)\s*(grand |sub-?)?totals?:?\s*"
_SEPARATOR = r"[,;\t]\S"
_UNNAMED = re.compile(r"column\d+")


def load_csv(db: duckdb.DuckDBPyConnection, table: str, file: Path) -> list[str]:
    """Load the file, and return warnings for the model. Raise ValueError unless it is one header over its rows."""
    with tempfile.TemporaryDirectory(prefix="talentry-") as folder:
        _copy_rows(file, copy := Path(folder, file.name))
        return _load(db, table, copy)


def _load(db: duckdb.DuckDBPyConnection, table: str, file: Path) -> list[str]:
    source, given = f"$file, skip = 0, {_OPTIONS}", {"file": glob.escape(str(file))}
    try:
        [(separator, sniffed)] = db.execute(f"SELECT Delimiter, Columns FROM sniff_csv({source})", given).fetchall()
        # DuckDB would take the sex F and the country NO for false.
        types = ["VARCHAR" if column["type"] == "BOOLEAN" else column["type"] for column in sniffed]
        rows = f"FROM read_csv({source}, types = $types) WHERE {_NOT_BLANK}"
        db.execute(f"CREATE TABLE {table} AS {rows}", {**given, "types": types})
    except duckdb.InvalidInputException as error:
        raise ValueError(f"It needs a header, UTF-8 and paired quotes. {error}") from error
    _tidy(db, table)
    columns = _columns(db, table)
    if sum(bool(_UNNAMED.fullmatch(name)) for name in columns) >= max(2, len(columns) / 2):
        raise ValueError("Its first line names few of the columns. Take out any title above the header.")
    if len(columns) == 1 and _is_unsplit(db, table, *columns):
        raise ValueError("Its lines differ in their number of columns. Look for a title, a note or a stray line.")
    return list(_warnings(db, table, columns, separator))


def _copy_rows(file: Path, copy: Path) -> None:
    """Copy the file with uniform line ends, and without blank lines or Excel's `sep=;`, which DuckDB rejects."""
    with (
        file.open(encoding="utf-8-sig", errors="surrogateescape") as lines,
        copy.open("w", encoding="utf-8", errors="surrogateescape") as rows,
    ):
        is_quoted = False
        for line in itertools.dropwhile(_NO_ROW.fullmatch, lines):
            if is_quoted or not line.isspace():
                rows.write(line)
            is_quoted ^= line.count('"') % 2 == 1
    if not copy.stat().st_size:
        raise ValueError("It is empty.")


def _columns(db: duckdb.DuckDBPyConnection, table: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()}


def _tidy(db: duckdb.DuckDBPyConnection, table: str) -> None:
    """Drop the empty columns that a spreadsheet leaves, and make truth values of the words true and false."""
    for name, kind in _columns(db, table).items():
        if kind == "VARCHAR":
            column = '"{}"'.format(name.replace('"', '""'))
            [(is_truth,)] = db.execute(f"SELECT bool_and(lower({column}) IN ('true', 'false')) FROM {table}").fetchall()
            if is_truth:
                db.execute(f"ALTER TABLE {table} ALTER {column} TYPE BOOLEAN")
            elif is_truth is None and _UNNAMED.fullmatch(name):
                db.execute(f"ALTER TABLE {table} DROP {column}")


def _is_unsplit(db: duckdb.DuckDBPyConnection, table: str, header: str) -> bool:
    """Return whether DuckDB fell back on a single column because no separator fits every line."""
    [(share,)] = db.execute(f"SELECT avg(regexp_matches(#1::TEXT, ?)::INT) FROM {table}", [_SEPARATOR]).fetchall()
    return bool(re.search(_SEPARATOR, header)) or (share or 0) > 0.5


def _warnings(db: duckdb.DuckDBPyConnection, table: str, columns: dict[str, str], separator: str) -> Iterator[str]:
    if all(name[0].isdigit() for name in columns):
        yield f"The first line of {table} was taken for its header. If it is a row, the results lack it."
    for place, (name, kind) in enumerate(columns.items(), 1):
        if kind == "DOUBLE" and separator == ";":
            yield f"In {table}.{name}, a point was read as the decimal point. Check that it does not mark thousands."
        if kind != "VARCHAR":
            continue
        values = f"SELECT #{place} AS value, regexp_full_match(#{place}, ?) AS is_figure FROM {table}"
        summary = "avg(is_figure::INT), any_value(value), any_value(value) FILTER (NOT is_figure)"
        [(share, first, odd)] = db.execute(f"SELECT {summary} FROM ({values})", [_FIGURES]).fetchall()
        if db.execute(f"FROM ({values}) WHERE regexp_full_match(value, ?) LIMIT 1", [_FIGURES, _TOTAL]).fetchall():
            yield f"{table} seems to have a row of totals; see {name}. Leave it out of sums and counts."
        if share and share > 0.5:
            example = shortened(odd or first, 40)
            yield f"{table}.{name} is text, such as {example!r}. Convert it before you sum or compare it."
