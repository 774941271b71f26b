import contextlib
import sqlite3
from xml.etree import ElementTree

import duckdb
import psycopg
import pytest

from talentry import DefinitionError
from talentry.library.sql import SQLAnalysis
from tests.library.office.support import observed
from tests.support import call

SHOP = """
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers (id), total INTEGER);
    INSERT INTO customers VALUES (1, 'Ann'), (2, '<b>50% & co');
    INSERT INTO orders VALUES (1, 1, 30), (2, 1, 10), (3, 2, -20), (4, 2, NULL);
"""
TOTALS = (
    "SELECT name, sum(total) AS total FROM orders JOIN customers c ON c.id = customer GROUP BY name ORDER BY 2 DESC"
)
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def sql(text):
    return call("execute_sql", sql=text)


def schema(table):
    return call("get_table_schema", tableName=table)


@pytest.fixture
def sqlite(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "my shop#1.db")) as db:
        db.executescript(SHOP)
    return path


@pytest.fixture
def postgresql(postgres):
    """An account that may write, so that only the transaction stands in the way."""
    url = postgres.new_database()
    role = f"owner_of_{url.rpartition('/')[2]}"
    with psycopg.connect(url) as db:
        db.execute(f"CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}; SET ROLE {role}; {SHOP}")
        db.execute("CREATE SEQUENCE tickets")
    return url.replace("talentry@", f"{role}@")


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "data [1]").mkdir()
    with duckdb.connect() as db:
        db.execute(f"{SHOP} COPY customers TO '{folder}/Customers.CSV'; COPY orders TO '{folder}/orders.parquet'")
    return folder


@pytest.fixture(params=["sqlite", "postgresql", "files"])
def source(request):
    return request.getfixturevalue(request.param)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


async def test_schema_and_queries(source):
    tables, orders, typo, totals, like, wrong = await observed(
        SQLAnalysis(source),
        call("list_tables"),
        schema("ORDERS"),
        schema("order"),
        sql(f"{TOTALS};"),
        sql("SELECT id, NULL AS \"no :name\" FROM customers WHERE name LIKE '%50%' -- why?"),
        sql("SELECT missing FROM orders"),
    )
    assert tables == "customers\norders"
    assert "total INTEGER" in orders and "[1, 1, 30]" in orders and "Did you mean orders" in typo
    assert ("FOREIGN KEY (customer) REFERENCES customers (id)" in orders) != ("data" in str(source))
    assert totals == '["name", "total"]\n["Ann", 40]\n["<b>50% & co", -20]'
    assert like == '["id", "no :name"]\n[2, null]'
    assert wrong.startswith("Error") and "missing" in wrong


async def test_the_database_refuses_writes(source, tmp_path):
    before = snapshot(tmp_path)
    writes = [
        "DELETE FROM orders",
        "/* SELECT */ DROP TABLE orders",
        "SELECT 1; COMMIT; DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "WITH one AS (SELECT 1) UPDATE orders SET total = 0 RETURNING id",
        "SELECT * INTO copied FROM orders",
        "SELECT nextval('tickets')",
        "PRAGMA query_only = OFF",
        "SET enable_external_access = true",
    ]
    *refused, _, totals = await observed(
        SQLAnalysis(source), *map(sql, writes), sql("CREATE TEMP TABLE orders (id INTEGER)"), sql(TOTALS)
    )
    assert [text for text in refused if not text.startswith("Error")] == []
    assert '["Ann", 40]' in totals
    assert snapshot(tmp_path) == before


async def test_other_files_are_out_of_reach(source, tmp_path):
    (tmp_path / "other.csv").write_text("word\nconfidential\n")
    sqlite3.connect(tmp_path / "other.db").close()
    before = snapshot(tmp_path)
    attempts = [
        f"SELECT * FROM '{tmp_path}/other.csv'",
        f"SELECT * FROM read_text('{tmp_path}/other.csv')",
        f"SELECT * FROM glob('{tmp_path}/*')",
        "SELECT pg_read_file('PG_VERSION')",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        f"COPY orders TO '{tmp_path}/copy.csv'",
    ]
    seen = await observed(SQLAnalysis(source), *map(sql, attempts))
    assert [text for text in seen if not text.startswith("Error") or "confidential" in text] == []
    assert snapshot(tmp_path) == before


async def test_an_account_that_could_reach_files_is_refused(postgres, postgresql):
    role, _, rest = postgresql.removeprefix("postgresql://").partition("@")
    with psycopg.connect(superuser := f"postgresql://talentry@{rest}") as db:
        db.execute(f"ALTER ROLE {role} NOINHERIT; GRANT pg_read_server_files TO {role}")
    for url in (superuser, postgresql):
        seen = await observed(SQLAnalysis(url), call("list_tables"), sql("SELECT pg_read_file('PG_VERSION')"))
        assert all("CREATE ROLE analyst" in text for text in seen)


async def test_row_and_time_limits(source):
    [rows] = await observed(SQLAnalysis(source, max_rows=3), sql("SELECT id FROM orders ORDER BY id"))
    assert rows.startswith('["id"]\n[1]\n[2]\n[3]\nOnly the first 3 rows')
    assert "Only" not in (await observed(SQLAnalysis(source, max_rows=4), sql("SELECT id FROM orders")))[0]
    [stopped] = await observed(SQLAnalysis(source, timeout=0.3), sql(f"{ENDLESS} SELECT count(*) FROM n"))
    assert "stopped after 0.3 s" in stopped


async def test_a_query_cannot_lift_the_time_limit(postgresql):
    lifting = "SELECT set_config('statement_timeout', '0', false), pg_sleep(i) FROM (VALUES (0), (5)) AS pauses (i)"
    assert "stopped after" in (await observed(SQLAnalysis(postgresql, timeout=0.3), sql(lifting)))[0]


async def test_a_chart_shows_rows_that_were_looked_at(sqlite, tmp_path):
    talent = SQLAnalysis(f"sqlite:///{sqlite}", charts=(charts := tmp_path / "charts"))
    draw = call("draw_chart", sql=TOTALS, title="../<Totals>")
    assert "execute_sql" in (await observed(talent, draw))[0] and not charts.exists()
    await observed(talent, sql(TOTALS), draw)
    [file] = charts.iterdir()
    svg = ElementTree.parse(file)
    assert {"../<Totals>", "<b>50% & co"} <= {text.text for text in svg.iterfind("{*}text")}
    up, down = ({name: float(value) for name, value in bar.items()} for bar in svg.iterfind("{*}g/{*}rect"))
    assert up["height"] == pytest.approx(2 * down["height"], abs=0.2)
    assert up["y"] + up["height"] == pytest.approx(down["y"])


async def test_a_line_spaces_dates_and_breaks_at_null(sqlite, tmp_path):
    days = "VALUES ('2027-01-01', 0), ('2027-01-02', 0), ('2027-01-03', NULL), ('2027-01-11', 0)"
    words, many = "SELECT id, name FROM customers", f"{ENDLESS} SELECT i, i FROM n"
    calls = [it for q in (days, words, many) for it in (sql(q), call("draw_chart", sql=q, title="T", kind="line"))]
    seen = await observed(SQLAnalysis(sqlite, charts=tmp_path / "charts"), *calls)
    [svg] = map(ElementTree.parse, (tmp_path / "charts").iterdir())
    first, second, last = (float(dot.get("cx")) for dot in svg.iterfind("{*}g/{*}circle"))
    assert last - first == pytest.approx(10 * (second - first), abs=1)
    assert svg.find("{*}g/{*}path").get("d").count("M") == 2
    assert "has to hold numbers" in seen[3] and "1 to 1000 rows" in seen[5]


async def test_files_as_people_save_them(tmp_path):
    (file := tmp_path / "2027 order.csv").write_bytes("\ufeffzip;day;Née\r\n01234;01/02/2027;é\r\n\r\n;;\r\n".encode())
    (tmp_path / "broken.parquet").write_text("no")
    talent = SQLAnalysis(tmp_path)
    rows, broken = await observed(talent, sql('FROM "2027_order"'), sql("FROM broken"))
    assert rows.startswith('["zip", "day", "Née"]\n["01234", "01/02/2027", "é"]\n2027')
    assert "day is text, since '01/02/2027' in row 2 could be 2027-02-01 or 2027-01-02" in rows
    assert "broken.parquet cannot be read" in broken
    file.write_text("at\n2027-02-01 10:00:00\n")
    assert '"at" TIMESTAMP' in (await observed(talent, schema("2027_order")))[0]


@pytest.mark.parametrize("source", ["sqlite:///missing.db", "missing.csv", "mysql://a:secret@db.test/x", "x:secret://"])
def test_a_source_that_cannot_work(source):
    with pytest.raises(DefinitionError) as caught:
        SQLAnalysis(source)
    assert "secret" not in str(caught.value)
