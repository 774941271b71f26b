"""CSV and Parquet files as tables. They are copied into a DuckDB database, which is queried without file access."""

import contextlib
import functools
import glob
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from talentry._support import shortened
from talentry.errors import DefinitionError, ToolError
from talentry.library.sql.csv_tables import load_csv
from talentry.library.sql.database import Database, Rows, refusal

SUFFIXES = (".csv", ".tsv", ".parquet")
_OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false", "memory_limit": "2GB"}
_RESTRICTED = {"enable_external_access": "false", "max_temp_directory_size": "10GB", "lock_configuration": "true"}


class DataFiles(Database):
    dialect = "DuckDB"

    def __init__(self, paths: Sequence[Path], timeout: float) -> None:
        super().__init__(timeout)
        self._paths = paths
        self._loaded: dict[str, tuple[Path, int, int]] = {}
        self._problems: dict[str, str] = {}
        self._warnings: dict[str, list[str]] = {}
        self._lock = threading.Lock()
        self._copy = Path(tempfile.mkdtemp(prefix="talentry-")) / "files.duckdb"
        weakref.finalize(self, shutil.rmtree, self._copy.parent, ignore_errors=True)
        if not self._sources():
            raise DefinitionError(f"There is no CSV or Parquet file in {', '.join(map(str, paths))}.")

    def tables(self) -> list[str]:
        return list(self._sources())

    def describe(self, table: str) -> list[str]:
        with self._connected() as db:
            if table in self._problems:
                raise ToolError(self._problems[table])
            return [f"{_quoted(name)} {kind}" for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()]

    def query(self, sql: str, limit: int) -> Rows:
        with self._connected() as db:
            statements = db.extract_statements(sql)
            if len(statements) != 1:
                raise ToolError("Write one SELECT at a time.")
            (timer := threading.Timer(self.timeout, db.interrupt)).start()
            try:
                rows = db.execute(statements[0]).fetchmany(limit)
            finally:
                timer.cancel()
                timer.join()
            named = (table for table in self._warnings if table.strip('"') in sql.lower())
            warnings = [warning for table in named for warning in self._warnings[table]]
            return Rows([column[0] for column in db.description], rows, warnings)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Connect, one caller at a time: a query uses all cores, and a file can be open in only one mode."""
        with self._lock:
            try:
                self._load_changes()
                with duckdb.connect(self._copy, read_only=True, config={**_OFFLINE, **_RESTRICTED}) as db:
                    yield db
            except duckdb.InterruptException:
                raise self.timed_out() from None
            except duckdb.Error as error:
                causes = self._problems.values() if isinstance(error, duckdb.CatalogException) else ()
                raise ToolError("\n".join([str(refusal(error)), *causes])) from None

    def _sources(self) -> dict[str, Path]:
        sources: dict[str, Path] = {}
        for file in (file for path in self._paths for file in _files_in(path)):
            name = re.sub(r"\W+", "_", file.stem.lower())
            if (taken := sources.setdefault(_quoted(name), file)) != file:
                raise DefinitionError(f"{taken} and {file} would both be the table {name}. Rename one.")
        return sources

    def _load_changes(self) -> None:
        now = {table: (file, file.stat().st_ctime_ns, file.stat().st_size) for table, file in self._sources().items()}
        if now == self._loaded:
            return
        with duckdb.connect(self._copy, config={**_OFFLINE}) as db:
            for table in {table for table, _ in now.items() ^ self._loaded.items()}:
                db.execute(f"DROP TABLE IF EXISTS {table}")
                self._problems.pop(table, None)
                self._warnings.pop(table, None)
                if table in now:
                    self._load(db, table, now[table][0])
        self._loaded = now

    def _load(self, db: duckdb.DuckDBPyConnection, table: str, file: Path) -> None:
        try:
            if file.suffix.lower() == ".parquet":
                db.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [glob.escape(str(file))])
            else:
                self._warnings[table] = load_csv(db, table, file)
        except (duckdb.Error, OSError, ValueError) as error:
            db.execute(f"DROP TABLE IF EXISTS {table}")
            self._problems[table] = f"{file.name} cannot be read. {shortened(str(error), 1_000)}"


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.exists() else []
    own = (file for file in path.iterdir() if file.is_file() and file.resolve().is_relative_to(path))
    return sorted(file for file in own if file.suffix.lower() in SUFFIXES and not file.name.startswith("."))


def _quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in _keywords()
    return name if is_plain else '"{}"'.format(name.replace('"', '""'))


@functools.cache
def _keywords() -> frozenset[str]:
    with duckdb.connect() as db:
        found = db.execute("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'")
        return frozenset(word for (word,) in found.fetchall())
