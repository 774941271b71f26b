"""The SQLAnalysis Talent."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import sqlalchemy
from pydantic import Field

from talentry._support import shortened
from talentry.errors import DefinitionError, ToolError
from talentry.library.sql.chart import MAX_POINTS, ChartKind, svg_chart
from talentry.library.sql.database import Database, Rows
from talentry.library.sql.files import OTHER_WORKBOOKS, SUFFIXES, DataFiles
from talentry.library.sql.postgres import Postgres
from talentry.library.sql.settings import DateOrder, DecimalMark, Setting, Settings
from talentry.library.sql.sqlite import SQLite
from talentry.rules import after
from talentry.talents.talent import Talent
from talentry.tools.names import suggestion
from talentry.tools.tool import tool

Source: TypeAlias = str | os.PathLike[str]
SqlText: TypeAlias = Annotated[str, Field(max_length=100_000, pattern=r"\S")]

_VALUE_CHARS = 1_000
_RESULT_CHARS = 16_000
_LISTED = 300
_DESCRIBED = 10
_UNKNOWN_NAME = re.compile(r"no such (?:table|column)|does not (?:exist|have a column)|not found", re.IGNORECASE)


class SQLAnalysis(Talent):
    """Answer questions about data with SQL, and draw charts."""

    def __init__(
        self,
        source: Source,
        *more_files: Source,
        max_rows: int = 50,
        timeout: float = 30,
        charts: Source = "charts",
        decimal: Setting[DecimalMark] = None,
        date_order: Setting[DateOrder] = None,
        first_year: Setting[int] = None,
        encoding: Setting[str] = None,
        header_row: Setting[int] = None,
        text_columns: Sequence[str] = (),
    ) -> None:
        """Open a SQLite or PostgreSQL URL, a SQLite file, or CSV, Excel and Parquet files or their folder.

        The settings from `decimal` to `header_row` take one value, or a dict by table. The keys of the first three may
        also name a column, as `"orders.total"` does.

        Args:
            decimal: The decimal mark, where `1.200` or `1,200` could be read with either.
            date_order: The order of day, month and year, where `01/02/2027` could be read in more than one.
            first_year: The first of the hundred years that a two-digit year can mean.
            encoding: The encoding of CSV files that are not Unicode.
            header_row: The number of the row that names the columns, or 0 if none does.
            text_columns: The columns to keep as text, such as `["orders.part"]`.
        """
        if max_rows < 1 or not timeout > 0:
            raise DefinitionError("max_rows and timeout have to be above 0.")
        settings = Settings(decimal, date_order, first_year, encoding, header_row, text_columns)
        self._database = _open([os.fspath(each) for each in (source, *more_files)], timeout, settings)
        self._max_rows = max_rows
        self._charts = Path(charts).expanduser().resolve()
        self.instruction = (
            f"Write {self._database.dialect} SQL. The data is read-only. Start with list_tables, and read the "
            "schema of each table before you query it. Draw a chart only if the user asks for one. "
            f"A query shows at most {max_rows} rows, so count and sum in SQL. Take every figure from a result."
        )

    @tool(read_only=True)
    def list_tables(self, containing: str = "") -> str:
        """List the tables and views, or those with this in their name."""
        every = self._database.tables()
        tables = [table for table in every if containing.lower() in table.lower()]
        if every and not tables:
            return f"There is no such table. The tables are:\n{self.list_tables()}"
        more = [f"[and {len(tables) - _LISTED} more]"] if len(tables) > _LISTED else []
        omitted = [f"[{text}]" for text in self._database.omissions()[:_LISTED]]
        return "\n".join(tables[:_LISTED] + more + omitted) or "There is no such table."

    @tool(read_only=True)
    def get_table_schema(self, tableName: str) -> str:
        """Show a table's columns, keys and first rows."""
        tables = self._database.tables()
        by_spelling = {_bare(table): table for table in tables}
        if not (table := tableName if tableName in tables else by_spelling.get(_bare(tableName))):
            hint = suggestion(_bare(tableName), by_spelling) or " Try list_tables."
            raise ToolError(f"There is no table {tableName}.{hint}")
        columns = self._database.describe(table)
        try:
            sample = _shown(self._database.query(f"SELECT * FROM {table} LIMIT 3", 3), 3)
        except ToolError as error:  # as where only some columns are granted
            sample = str(error)
        return "\n".join([f"{table}:", *columns, "", "First rows:", sample])

    @tool(read_only=True)
    def execute_sql(self, sql: SqlText) -> str:
        """Run one SELECT."""
        try:
            return _shown(self._database.query(sql, self._max_rows + 1), self._max_rows)
        except ToolError as error:
            if not _UNKNOWN_NAME.search(str(error)):
                raise
            # A small model guesses names instead of looking, and the database's own hint may be sqlite_master.
            raise ToolError(f"{error}\n{self._overview()}") from None

    def _overview(self) -> str:
        tables = self._database.tables()
        if len(tables) > _DESCRIBED:
            return "Find the names with list_tables and get_table_schema."
        lines = ["These are all the tables and their columns:"]
        for table in tables:
            with contextlib.suppress(ToolError):  # one unreadable file must not hide the error or the other tables
                lines.append(shortened(f"{table}: {', '.join(self._database.describe(table))}", _VALUE_CHARS))
        return "\n".join(lines + self._database.omissions()[:_DESCRIBED])

    @tool(idempotent=True, rules=[after("execute_sql", same="sql", why="Look at the rows before you chart them.")])
    def draw_chart(self, sql: SqlText, title: Annotated[str, Field(max_length=70)], kind: ChartKind = "bar") -> str:
        """Save a chart of a query as an SVG file.

        Args:
            sql: Its first column is the horizontal axis, and each other column a series of numbers.
        """
        data = self._database.query(sql, MAX_POINTS + 1)
        svg = svg_chart(data, kind, title).encode()
        # Named by its content, a chart replaces no other file.
        words = re.findall(r"[a-z0-9]+", title.lower())
        file = self._charts / f"{'-'.join([*words, hashlib.sha256(svg).hexdigest()[:10]])}.svg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(svg)
        return f"The chart of {len(data.rows)} rows is in {file}"


def _open(sources: list[str], timeout: float, settings: Settings) -> Database:
    if "://" in sources[0]:
        try:
            url = sqlalchemy.make_url(sources[0])
        except (sqlalchemy.exc.ArgumentError, ValueError):
            raise DefinitionError("The database URL is malformed.") from None  # it may hold a password
        if len(sources) > 1 or url.get_backend_name() not in ("postgresql", "postgres", "sqlite"):
            raise DefinitionError(
                "SQLAnalysis takes one sqlite:// or postgresql:// URL, or CSV, Excel and Parquet files."
            )
        if url.get_backend_name() != "sqlite":
            return Postgres(url, timeout)
        return SQLite(_database_file(url.database or ":memory:"), timeout)
    paths = [Path(source).expanduser().resolve() for source in sources]
    if missing := [str(path) for path in paths if not path.exists()]:
        raise DefinitionError(f"There is no file {', '.join(missing)}.")
    # Excel saves Unicode text as .txt, but in a folder such a file is seldom a table.
    if all(path.is_dir() or path.suffix.lower() in (*SUFFIXES, *OTHER_WORKBOOKS, ".txt") for path in paths):
        return DataFiles(paths, timeout, settings)
    if len(paths) > 1:
        raise DefinitionError(f"Several files have to end in {', '.join(SUFFIXES)}.")
    return SQLite(_database_file(sources[0]), timeout)


def _database_file(name: str) -> Path:
    if not (path := Path(name).expanduser().resolve()).is_file():
        raise DefinitionError(f"There is no file {name}.")
    return path


def _bare(table: str) -> str:
    return table.replace('"', "").lower()


def _shown(data: Rows, limit: int) -> str:
    """Format the header and each row as a JSON array, so that NULL, 7 and "7" stay distinct."""
    lines, size = [json.dumps(data.columns, ensure_ascii=False)], 0
    for row in data.rows[:limit]:
        line = f"[{', '.join(map(_value, row))}]"
        if (size := size + len(line)) > _RESULT_CHARS and len(lines) > 1:
            break
        lines.append(line)
    if (count := len(lines) - 1) < len(data.rows):
        lines.append(f"Only the first {count} rows are shown, and there are more. Aggregate, filter or use OFFSET.")
    return "\n".join([*lines, *([] if data.rows else ["No rows."]), *data.warnings])


def _value(value: Any) -> str:
    if isinstance(value, bytes | memoryview):
        value = f"<{len(value)} bytes>"
    return shortened(json.dumps(value, ensure_ascii=False, default=str), _VALUE_CHARS)
