"""What every kind of database offers the Talent."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy

from talentry._support import shortened
from talentry.errors import ToolError


@dataclass(frozen=True)
class Rows:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    warnings: Sequence[str] = ()


class Database(ABC):
    """A read-only database. The database itself refuses writes and other files: no query's text is inspected."""

    dialect: str

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    @abstractmethod
    def tables(self) -> list[str]:
        """Return the tables' names, each as it is written in a query."""

    def omissions(self) -> list[str]:
        """Return a sentence for each part of the source that cannot be queried."""
        return []

    @abstractmethod
    def describe(self, table: str) -> list[str]:
        """Return a line for each column and key of one of `tables()`."""

    @abstractmethod
    def query(self, sql: str, limit: int) -> Rows: ...

    def timed_out(self) -> ToolError:
        return ToolError(f"The query was stopped after {self.timeout:g} s. Narrow it down.")


class EngineDatabase(Database):
    """A SQLAlchemy database. Each use has a new connection, so that no query leaves state behind for the next."""

    engine: sqlalchemy.Engine

    @abstractmethod
    def _confine(self, db: Any) -> None:
        """Restrict the driver's new connection to reading."""

    @abstractmethod
    def _cursor(self, db: Any) -> Any:
        """Return the driver's cursor for one query from a model."""

    @abstractmethod
    def _is_timeout(self, error: BaseException) -> bool: ...

    def tables(self) -> list[str]:
        with self._connected() as connection:
            return list(self._catalog(sqlalchemy.inspect(connection)))

    def describe(self, table: str) -> list[str]:
        with self._connected() as connection:
            schema, name = self._catalog(inspector := sqlalchemy.inspect(connection))[table]
            lines = [self._column(column) for column in inspector.get_columns(name, schema)]
            if key := inspector.get_pk_constraint(name, schema)["constrained_columns"]:
                lines.append(f"PRIMARY KEY ({self._names(key)})")
            for link in inspector.get_foreign_keys(name, schema):
                target = self._qualified(link["referred_schema"], link["referred_table"])
                ours, theirs = self._names(link["constrained_columns"]), self._names(link["referred_columns"])
                lines.append(f"FOREIGN KEY ({ours}) REFERENCES {target} ({theirs})")
            return lines

    def query(self, sql: str, limit: int) -> Rows:
        with self._connected() as connection:
            db = connection.connection.driver_connection
            with contextlib.closing(self._cursor(db)) as cursor:
                if cursor.execute(sql).description is None:
                    raise ToolError("That is not a query. Write one SELECT.")
                return Rows([column[0] for column in cursor.description], cursor.fetchmany(limit))

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlalchemy.Connection]:
        try:
            with self.engine.connect() as connection:
                self._confine(connection.connection.driver_connection)
                yield connection
        except (sqlalchemy.exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", None) or error
            raise (self.timed_out() if self._is_timeout(cause) else refusal(cause)) from None

    def _catalog(self, inspector: sqlalchemy.Inspector) -> dict[str, tuple[str | None, str]]:
        others = sorted(set(inspector.get_schema_names()) - {inspector.default_schema_name, "information_schema"})
        listings = [inspector.get_table_names, inspector.get_view_names]
        listings += [inspector.get_materialized_view_names] if self.dialect == "PostgreSQL" else []
        return {
            self._qualified(schema, name): (schema, name)
            for schema in (None, *others)
            for name in sorted(name for listing in listings for name in listing(schema))
        }

    def _column(self, column: Any) -> str:
        kind = column["type"]
        parts = [
            self._names([column["name"]]),
            "" if isinstance(kind, sqlalchemy.types.NullType) else kind.compile(self.engine.dialect),
            "" if column["nullable"] else "NOT NULL",
            f"-- {column['comment']}" if column.get("comment") else "",
        ]
        return " ".join(filter(None, parts))

    def _qualified(self, schema: str | None, name: str) -> str:
        return self._names([schema, name] if schema else [name], ".")

    def _names(self, names: Sequence[str], separator: str = ", ") -> str:
        # SQLAlchemy doubles each % for a driver that would otherwise take it for a parameter.
        return separator.join(map(self.engine.dialect.identifier_preparer.quote, names)).replace("%%", "%")


def refusal(error: BaseException) -> ToolError:
    return ToolError(f"The database says: {shortened(str(error).strip(), 1_000)}")
