"""CSV, Excel and Parquet files as tables. They are copied into DuckDB, which is queried without file access."""

import contextlib
import functools
import glob
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from talentry._support import shortened
from talentry.errors import DefinitionError, ToolError
from talentry.library.sql.csv_rows import CsvFile
from talentry.library.sql.database import Database, Rows, refusal
from talentry.library.sql.settings import Remarks, Settings, stated
from talentry.library.sql.tables import identifier, load_table
from talentry.library.sql.workbook import open_sheets

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_WORKBOOKS = (".xlsx", ".xlsm", *OTHER_WORKBOOKS)
_WARNINGS = 20
_OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false", "memory_limit": "2GB"}
_RESTRICTED = {"enable_external_access": "false", "max_temp_directory_size": "10GB", "lock_configuration": "true"}


@dataclass
class _LoadedFile:
    version: tuple[int, int]
    tables: dict[str, Remarks] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # by the table that could not be made
    hidden_sheets: list[str] = field(default_factory=list)


class DataFiles(Database):
    dialect = "DuckDB"

    def __init__(self, paths: Sequence[Path], timeout: float, settings: Settings) -> None:
        super().__init__(timeout)
        self._paths = paths
        self._settings = settings
        self._loaded: dict[Path, _LoadedFile] = {}
        self._lock = threading.Lock()
        self._copy = Path(tempfile.mkdtemp(prefix="talentry-")) / "files.duckdb"
        weakref.finalize(self, shutil.rmtree, self._copy.parent, ignore_errors=True)
        if not self._sources():
            raise DefinitionError(f"There is no CSV, Excel or Parquet file in {', '.join(map(str, paths))}.")

    def tables(self) -> list[str]:
        with self._connected():
            return [_quoted(table) for table in sorted(self._remarks())]

    def omissions(self) -> list[str]:
        with self._connected():
            hidden = [(path, sheet) for path, file in self._loaded.items() for sheet in file.hidden_sheets]
            unread = [
                f"The sheet {sheet!r} of {path.name} is hidden. To query it, unhide it." for path, sheet in hidden
            ]
            return [*self._problems().values(), *unread]

    def describe(self, table: str) -> list[str]:
        with self._connected() as db:
            if problem := self._problems().get(name := table.strip('"')):
                raise ToolError(problem)
            columns = [f"{_quoted(name)} {kind}" for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()]
            return columns + [f"-- {note}" for note in self._remarks()[name].notes]

    def query(self, sql: str, limit: int) -> Rows:
        with self._connected(sql) as db:
            statements = db.extract_statements(sql)
            if len(statements) != 1:
                raise ToolError("Write one SELECT at a time.")
            (timer := threading.Timer(self.timeout, db.interrupt)).start()
            try:
                rows = db.execute(statements[0]).fetchmany(limit)
            finally:
                timer.cancel()
                timer.join()
            return Rows([column[0] for column in db.description], rows, self._warnings(sql))

    @contextlib.contextmanager
    def _connected(self, sql: str = "") -> Iterator[duckdb.DuckDBPyConnection]:
        """Connect, one caller at a time: a query uses all cores, and a file can be open in only one mode."""
        with self._lock:
            try:
                self._load_changes()
                with duckdb.connect(self._copy, read_only=True, config={**_OFFLINE, **_RESTRICTED}) as db:
                    yield db
            except duckdb.InterruptException:
                raise self.timed_out() from None
            except duckdb.Error as error:
                unread = [problem for table, problem in self._problems().items() if table in _words(sql)]
                if unread and isinstance(error, duckdb.CatalogException):
                    raise ToolError("\n".join(unread)) from None
                raise ToolError("\n".join([*self._warnings(sql), str(refusal(error))])) from None

    def _remarks(self) -> dict[str, Remarks]:
        return {table: remarks for file in self._loaded.values() for table, remarks in file.tables.items()}

    def _problems(self) -> dict[str, str]:
        return {table: problem for file in self._loaded.values() for table, problem in file.problems.items()}

    def _warnings(self, sql: str) -> list[str]:
        """Return the warnings of the tables that the query names, those about the columns that it names first."""
        words = _words(sql)
        warnings = [text for table, remarks in self._remarks().items() if table in words for text in remarks.warnings]
        if len(warnings) <= _WARNINGS:
            return warnings
        warnings.sort(key=lambda text: not words.issuperset(re.findall(r"\w\.(\w+)", text.lower())[:1]))
        return [*warnings[:_WARNINGS], f"There are {len(warnings) - _WARNINGS} more warnings, of other columns."]

    def _sources(self) -> dict[str, Path]:
        """Return the files by their tables' names. A workbook gives way to its export: sales_xlsx and sales."""
        sources: dict[str, Path] = {}
        for file in sorted((file for path in self._paths for file in _files_in(path)), key=_is_workbook):
            name = _name(file.name if _is_workbook(file) and _name(file.stem) in sources else file.stem)
            if (taken := sources.setdefault(name, file)) != file:
                raise DefinitionError(f"{taken} and {file} would both be the table {name}. Rename one.")
        return sources

    def _load_changes(self) -> None:
        sources = self._sources()
        now = {file: (file.stat().st_ctime_ns, file.stat().st_size) for file in sources.values()}
        if now == {path: file.version for path, file in self._loaded.items()}:
            return
        with duckdb.connect(self._copy, config={**_OFFLINE}) as db:
            for path, file in list(self._loaded.items()):
                if now.get(path) != file.version or any(sources.get(table, path) != path for table in file.tables):
                    for table in self._loaded.pop(path).tables:
                        db.execute(f"DROP TABLE IF EXISTS {identifier(table)}")
            for name, path in sources.items():
                if path not in self._loaded:
                    file = _LoadedFile(now[path])
                    with _reporting(file, name, path.name):
                        self._load(db, name, path, file, taken={*sources, *self._remarks()})
                    self._loaded[path] = file

    def _load(self, db: duckdb.DuckDBPyConnection, name: str, path: Path, file: _LoadedFile, taken: set[str]) -> None:
        if path.suffix.lower() in OTHER_WORKBOOKS:
            raise ValueError("Save it as .xlsx or CSV.")
        if _is_workbook(path):
            self._load_sheets(db, name, path, file, taken)
            return
        remarks = file.tables[name] = Remarks()
        if path.suffix.lower() == ".parquet":
            db.execute(f"CREATE TABLE {identifier(name)} AS FROM read_parquet(?)", [glob.escape(str(path))])
        else:
            text = CsvFile(path, stated(self._settings.encoding, name), remarks)
            load_table(db, name, text.rows(), text.separator, self._settings, remarks)

    def _load_sheets(
        self, db: duckdb.DuckDBPyConnection, name: str, path: Path, file: _LoadedFile, taken: set[str]
    ) -> None:
        with open_sheets(path) as sheets:
            file.hidden_sheets = [sheet.name for sheet in sheets if sheet.is_hidden]
            if not (visible := [sheet for sheet in sheets if not sheet.is_hidden]):
                raise ValueError("It is empty.")
            for sheet in visible:
                table = name if len(visible) == 1 else f"{name}_{_name(sheet.name)}"
                while table != name and (table in taken or table in file.tables):
                    table += "_"
                remarks = file.tables[table] = Remarks()
                with _reporting(file, table, f"The sheet {sheet.name!r} of {path.name}"):
                    load_table(db, table, sheet.rows(table, remarks), "", self._settings, remarks)


@contextlib.contextmanager
def _reporting(file: _LoadedFile, table: str, source: str) -> Iterator[None]:
    """Keep a failure as the table's problem, so that the other tables still load."""
    try:
        yield
    except (duckdb.Error, OSError, ValueError) as error:
        file.tables[table] = Remarks()
        file.problems[table] = f"{source} cannot be read. {shortened(str(error), 1_000)}"


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.exists() else []
    own = (file for file in path.iterdir() if file.is_file() and file.resolve().is_relative_to(path))
    shown = (file for file in own if not file.name.startswith((".", "~$")))  # Excel locks an open file with ~$
    return sorted(file for file in shown if file.suffix.lower() in SUFFIXES + OTHER_WORKBOOKS)


def _is_workbook(file: Path) -> bool:
    return file.suffix.lower() in _WORKBOOKS


def _words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def _name(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower())


def _quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _keywords()
    return name if is_plain else identifier(name)


@functools.cache
def _keywords() -> frozenset[str]:
    with duckdb.connect() as db:
        found = db.execute("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'")
        return frozenset(word for (word,) in found.fetchall())
