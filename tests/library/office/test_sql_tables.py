"""CSV files and workbooks as people save them."""

import csv
import datetime
import io
import json
import random
import zipfile

import openpyxl
import pytest

from talentry import DefinitionError, ToolError
from talentry.library.sql import SQLAnalysis, workbook


def result(talent, sql="FROM t"):
    """Return the header with the rows, and the messages."""
    try:
        lines = talent.execute_sql(sql).splitlines()
    except ToolError as error:
        return [], str(error)
    return [json.loads(it) for it in lines if it[0] == "["], "\n".join(it for it in lines if it[0] != "[")


@pytest.fixture
def read(tmp_path):
    def read(text, sql="FROM t", **settings):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return result(SQLAnalysis(tmp_path, **settings), sql)

    return read


@pytest.fixture
def column(read):
    def column(values, separator="\t", name="v", **settings):
        lines = [f"k{separator}{name}", *(f'x{separator}"{value}"' for value in values.split("|"))]
        rows, told = read("\n".join(lines), **settings)
        return [value for _, value in rows[1:]], told

    return column


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        ("1.200,5|950|-,5", [1200.5, 950, -0.5]),
        ("1,200|1,234,567|12,34,567", [1200, 1234567, 1234567]),
        ("1 200|1\u202f200|1'200|1\u2019200.50", [1200, 1200, 1200, 1200.5]),
        ("0.125|1.200", [0.125, 1.2]),
        ("$1,200.50|($5.00)|-$3|$-2|$ (1)|7", [1200.5, -5, -3, -2, -1, 7]),
        ("Fr. 5.50|Fr. 6", [5.5, 6]),
        ("5,50 €|3,10- €|(2,00) €", [5.5, -3.1, -2]),
        ("(35)|35-|\u221235|+35", [-35, -35, -35, 35]),
        ("1.5E3|1e-05|2E3", [1500, 0.00001, 2000]),
        ("9007199254740993|1", [9007199254740993, 1]),
        ("31/01/2027|1/2/2027", ["2027-01-31", "2027-02-01"]),
        ("1/31/2027 1:05 PM|2/1/2027 12:00 AM", ["2027-01-31 13:05:00", "2027-02-01 00:00:00"]),
        ("4 Mar 2027|March 5th, 2027|2027/03/06|07.03.2027|31.03.2027", [f"2027-03-{n:02}" for n in (4, 5, 6, 7, 31)]),
        ("2027-03-04T10:00|2027-03-04 10:00:00.5", ["2027-03-04 10:00:00", "2027-03-04 10:00:00.500000"]),
        ("9:30|10:15:20 pm", ["09:30:00", "22:15:20"]),
        ("TRUE|false", [True, False]),
        *((codes, codes.split("|")) for codes in ("01234|98765", "F|NO|NA", "A-1|B-22", "1" * 25)),
    ],
)
def test_values_with_one_reading(column, values, meant):
    assert column(values) == (meant, "")


@pytest.mark.parametrize(
    ("values", "told", "settings", "meant"),
    [
        ("1.200|950", "'1.200' in row 2 could be 1.2 or 1200", {"decimal": ","}, [1200, 950]),
        ("1,200|950", "'1,200' in row 2 could be 1200 or 1.2", {"decimal": {"t.V": ","}}, [1.2, 950]),
        ("01/02/2027", "could be 2027-02-01 or 2027-01-02", {"date_order": {"t": "mdy"}}, ["2027-01-02"]),
        ("27-03-14|27-01-15", "2027-03-14", {"date_order": "ymd", "first_year": 2000}, ["2027-03-14", "2027-01-15"]),
        ("1E5|2E3", "because of '1E5' in row 2", {"text_columns": ["t.v"]}, ["1E5", "2E3"]),
    ],
)
def test_values_with_two_readings_stay_text_until_settled(column, values, told, settings, meant):
    kept, message = column(values)
    assert kept == values.split("|")
    assert "t.v is text" in message and told in message and f"{next(iter(settings))}=" in message
    assert column(values, **settings) == (meant, "")


@pytest.mark.parametrize(
    ("values", "meant", "told"),
    [
        ("04/03/27|15/01/27", ["2027-03-04", "2027-01-15"], "'04/03/27' in row 2 was read as 2027-03-04"),
        ("4-Mar-65", ["1965-03-04"], "first_year="),
        ("7%|12,5 %", [0.07, 0.125], "as fractions"),
        ("5|n/a|#DIV/0!", [5, None, None], "NULL for 'n/a' in row 3 and 1 more"),
        ("$5|€6", None, "units differ"),
        ("5%|6", None, "units differ"),
        ("5|about 6|7", None, "'about 6' in row 3"),
        ("5 kg|12 kg", None, "'5 kg' in row 2"),
        ("1.5|2,5", None, "'2,5' in row 3"),
        ("13/01/2027|01/13/2027", None, "'01/13/2027' in row 3"),
        ("2027-02-28|2027-02-30", None, "'2027-02-30' in row 3"),
        ("4. März 2027", None, "'4. März 2027' in row 2"),
        ("Mar-27|Apr-27", None, "'Mar-27' in row 2"),
        ("2027-03-04T10:00:00+02:00|2027-03-04 10:00:00", None, "in row 2"),
        ("+4930123456|+441234567890", None, "'+4930123456' in row 2"),
        ("1.2.10|1.2.11", None, "'1.2.10' in row 2"),
    ],
)
def test_doubtful_values_are_named(column, values, meant, told):
    got, message = column(values)
    assert got == (meant or values.split("|")) and "t.v" in message and told in message


def test_the_rest_of_the_file_and_a_name_settle_a_column(read, column):
    assert read("a;b\n1.200;2,5\n") == ([["a", "b"], [1200, 2.5]], "")
    assert read("a,b\n01/02/2027,01/31/2027\n") == ([["a", "b"], ["2027-01-02", "2027-01-31"]], "")
    assert "could be" in read("a;b\n1.200;2.5\n")[1]
    assert column("1.200|950", ",")[0] == ["1.200", "950"]
    values, told = column("1,200|950", ",")
    assert values == [1200, 950] and "was read as 1200" in told
    assert column("1.10|1.1", name="appVersion")[0] == ["1.10", "1.1"]
    assert "'1.23457E+15' in row 2" in column("1.23457E+15", name="id")[1]
    assert column("1.5", name="Sales per SKU") == ([1.5], "")
    assert "day numbers" in column("46450", name="Due date")[1]
    assert read("a\tb\nx\t1.200\n", "SELECT sum(b) FROM t")[1].startswith("t.b is text")


CLEAN = [["name", "sum"], ["a", 2], ["b", 3]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsep=;\r\nname;sum\r\na;2\r\nb;3",
        "\n,\n\nname,sum\ra,2\n  \r\n,\nb,3\n",
        ",name,,sum,,\n,a,,2,,\n,b,,3,,\n",
        'name , sum\n "a", 2\nb\xa0,3\0\n',
        "name|sum\na|2\nname|sum\nb|3\n",
        "Sales, March\nMade by Ann, 2027\nname;sum\na;2\nb;3\n",
        "Sales,\n,\nname,sum\na,2\nb,3\n",
        "Account:,12345\nFrom:,2027-01-01\nname,sum\na,2\nb,3\n",
        ",Sales\n,\nname,sum\na,2\nb,3\n",
    ],
)
def test_layouts_give_the_clean_table(read, text):
    assert read(text) == (CLEAN, "")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b\n't Hof,1\nJones',2\n", [["a", "b"], ["'t Hof", 1], ["Jones'", 2]]),
        ('a,b\n"say ""x""\n \ny",1\na 5" nail,2\n', [["a", "b"], ['say "x"\n \ny', 1], ['a 5" nail', 2]]),
        ('a,b\n"say \\"x\\" twice",1\n', [["a", "b"], ['say "x" twice', 1]]),
        ("a,b\nx,p;q\ny,r;s;t\n", [["a", "b"], ["x", "p;q"], ["y", "r;s;t"]]),
        ("a\n1,5\n2\n3,25\n", [["a"], [1.5], [2], [3.25]]),
        (",a,A,a_1\n0,1,2,3\n", [["column0", "a", "A_2", "a_1"], [0, 1, 2, 3]]),
        (",a\nx,1\n", [["column0", "a"], ["x", 1]]),
        ("Sales\nland,2026,2027\nx,1,2\n", [["land", "2026", "2027"], ["x", 1, 2]]),
        ("a,b\nx,\ny z,\n", [["a", "b"], ["x", None], ["y z", None]]),
    ],
)
def test_other_layouts(read, text, rows):
    assert read(text) == (rows, "")


@pytest.mark.parametrize(
    ("end", "told"),
    [
        ("Total,5\n", "leaves out its rows of totals (1), such as row 4, 'Total, 5'"),
        (",5\n", "rows of totals"),
        ("\nAll figures are rounded.\nSource: us\n", "2 of the last rows as footnotes"),
    ],
)
def test_totals_and_footnotes_are_left_out(read, end, told):
    rows, message = read("name,sum\na,2\nb,3\n" + end)
    assert rows == CLEAN and told in message


def test_only_a_row_that_adds_up_is_a_total(read):
    groups = "id,sum\n1,2\n2,3\nNorth Total,5\n3,4\nSouth Total,4\nGrand Total,9\n"
    assert read(groups)[0] == [["id", "sum"], [1, 2], [2, 3], [3, 4]]
    rows, told = read("id,firm,sum\n1,Shell,2\n2,BP,4\n3,Total,7\n")
    assert rows[-1] == [3, "Total", 7] and "may be a row of totals" in told


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("a,b\n1,2\n3,4,5\n", "3 values in row 3"),
        ("a,b\nx,1,5\ny,2,5\n", "3 values in row 2"),
        ("a,b,c\n1,2,3\n4,5\n", "fewer values than columns, such as row 3"),
        ('a,b\n"x,1\ny,2\n', "Row 2 has a stray quote"),
        ("a,b\n,EUR\nx,1\ny,2\n", "'EUR' in row 2"),
        ("a,b\nx,1\ny,2\nz,4\nAll,7\n", "t.b is the sum of the others"),
        ("a,b\nTotal,5\nx,2\ny,3\n", "may be a row of totals"),
        ("By,Ann\na,b\nx,2\ny,3\n", "header_row="),
        ("x,2\ny,4\n", "header_row={'t': N}"),
        ("\n", "It is empty"),
        ("," * 3000 + "a\n", "more than 2000 columns"),
    ],
)
def test_a_doubtful_layout_is_named(read, text, told):
    assert told in read(text)[1]


def test_repeated_names_take_their_group(read):
    rows, told = read("land,In,,Out,\n,a,b,a,b\nx,1,2,3,4\n")
    assert rows == [["land", "In a", "In b", "Out a", "Out b"], ["x", 1, 2, 3, 4]] and "taken from row 2" in told


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("Report,Staff,\nBy,Ann,\n,,\na,b,c\nx,y,z\n", ["a", "b", "c"]),
        ("Account,12345\na,b\n2027-01-01,5\n2027-01-02,6\n", ["a", "b"]),
        ("Names\n\na\nx\ny\n", ["a"]),
        (",a,b\nx,2020,2021\ny,2022,2023\n", ["column0", "a", "b"]),
    ],
)
def test_headers_with_little_to_tell_them_by(read, text, header):
    assert read(text)[0][0] == header


def test_a_stated_header_row(read):
    assert read("x,2\n", header_row=0) == ([["column0", "column1"], ["x", 2]], "")
    assert read("by,Ann\nname,sum\na,2\nb,3\n", header_row={"t": 2}) == (CLEAN, "")


@pytest.mark.parametrize(
    ("encoding", "value"),
    [
        *((name, "Zoë 山") for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        *(("cp1252", value) for value in ("José", "Müller €", "pay £", "Søren Århus", "João", "Hélène à Besançon")),
        ("cp1250", "Łukasz Paweł Łódź"),
        ("cp1251", "Ольга Иванова"),
        ("cp932", "東京の山田さん"),
    ],
)
def test_encodings(read, encoding, value):
    rows, told = read(f"name,sum\r\n{value},5\r\n".encode(encoding))
    assert rows == [["name", "sum"], [value, 5]]
    assert "encoding=" in told or encoding.startswith(("utf", "cp1252"))


def test_a_stated_encoding_and_a_late_accent(read):
    assert read("a,b\nJosé,1\n".encode("mac_roman"), encoding="mac_roman") == ([["a", "b"], ["José", 1]], "")
    assert read("a,b\nJosé,1\n", encoding="cp1250")[0][1] == ["José", 1]
    late = ("a,b\n" + f"{'x' * 300},1\n" * 1000 + "José,2\n").encode("cp1252")
    assert read(late, "SELECT a FROM t WHERE b = 2")[0][1] == ["José"]


@pytest.mark.parametrize(
    "settings", [{"decimal": ";"}, {"date_order": {"t": "uk"}}, {"encoding": "x"}, {"text_columns": "a"}]
)
def test_bad_settings(read, settings):
    with pytest.raises(DefinitionError, match=next(iter(settings))):
        read("a\n1\n", **settings)


@pytest.mark.parametrize("seed", range(12))
def test_any_spelling_gives_the_clean_values_or_the_text_and_a_message(read, seed):
    chance = random.Random(seed)
    decimal, group = chance.choice([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\xa0")])
    negative, places = chance.choice(["-{}", "({})", "{}-"]), chance.choice([0, 2, 3])
    dates = chance.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d", "%d-%b-%y", "%B %d, %Y"])
    clean, written = [], []
    for _ in range(chance.randint(1, 4)):
        name = "x" + "".join(chance.choices('ab,;\t"\né ', k=4)) + "x"
        amount = round(chance.uniform(-1, 1) * 10 ** chance.randint(1, 7), places)
        day = datetime.date(2020, 1, 1) + datetime.timedelta(chance.randrange(3000))
        digits = f"{abs(amount):,.{places}f}".translate(str.maketrans({",": group, ".": decimal}))
        clean.append([name, amount, str(day)])
        written.append([name, negative.format(digits) if amount < 0 else digits, day.strftime(dates)])
    titles = chance.choice([[], [["Report"], []], [["Account:", "7", ""]]])
    csv.writer(out := io.StringIO(), delimiter=chance.choice(",;\t")).writerows([*titles, ["a", "b", "c"], *written])
    (header, *rows), told = read(out.getvalue().encode(chance.choice(["utf-8", "utf-16"])))
    assert header == ["a", "b", "c"]
    for at, name in enumerate(header):
        got, meant, text = ([row[at] for row in table] for table in (rows, clean, written))
        is_kept = got == [str(it).replace("\xa0", " ") for it in text] and f"t.{name} is text" in told
        assert got == meant or is_kept or f"In t.{name}, " in told


def save(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_keeps_its_types(tmp_path):
    rows = [
        ["Sales"],
        [],
        [None, "day", "at", "rate", "zip", "paid", "part"],
        [None, datetime.date(2027, 3, 4), datetime.time(9, 30), 1.234, 1234, True, "1E5x"],
        [None, datetime.date(2027, 1, 2), datetime.time(10), 950, 98765, False, 2.5],
    ]
    book = save(tmp_path / "t.xlsx", Sales=rows)
    book["Sales"]["E4"].number_format = "00000"
    book["Sales"].merge_cells("A1:G1")
    book.save(tmp_path / "t.xlsx")
    talent = SQLAnalysis(tmp_path / "t.xlsx", decimal=",", text_columns=["part"])
    meant = [
        ["2027-03-04", "09:30:00", 1.234, "01234", True, "1E5x"],
        ["2027-01-02", "10:00:00", 950, "98765", False, "2.5"],
    ]
    assert result(talent) == ([rows[2][1:], *meant], "")
    assert "Above the header: row 1, 'Sales'" in talent.get_table_schema("t")


def test_sheets_and_unread_files_are_listed(tmp_path):
    book = save(tmp_path / "t.xlsx", Q1=CLEAN, Q2=CLEAN, Pay=CLEAN)
    book["Pay"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    for name in ("~$t.xlsx", "old.xls", "locked.xlsx"):
        (tmp_path / name).write_text("x")
    listed = (talent := SQLAnalysis(tmp_path)).list_tables()
    assert listed.startswith("locked\nold\nt_q1\nt_q2\n[")
    assert all(it in listed for it in ("'Pay' of t.xlsx is hidden", "old.xls cannot be read", "has a password"))
    assert result(talent, "FROM t_q2") == (CLEAN, "")
    assert "t_q1: name VARCHAR" in result(talent, "FROM t_pay")[1]
    (tmp_path / "t_q1.csv").write_text("a\n1\n")
    assert result(talent, "FROM t_q1")[0] == [["a"], [1]] and result(talent, "FROM t_q1_")[0] == CLEAN


def test_a_workbook_beside_its_export(tmp_path, read):
    save(tmp_path / "t.xlsx", Q1=CLEAN)
    assert read("a\n1\n")[0] == [["a"], [1]] and read("a\n1\n", "FROM t_xlsx")[0] == CLEAN


def test_formulas_errors_and_merged_cells(tmp_path):
    rows = [["land", "fee", "sum"], ["N", 5, "=1+1"], [None, None, "#REF!"], ["S", 6, "=2+2"]]
    book = save(path := tmp_path / "t.xlsx", Q1=rows)
    book["Q1"].merge_cells("A2:A3")
    book["Q1"].merge_cells("B2:B3")
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(b"<v />", b"<v></v>").replace(b"1+1</f><v>", b"1+1</f><v>2"))
    got, told = result(SQLAnalysis(path))
    assert got[1:] == [["N", 5, 2], ["N", None, None], ["S", 6, None]]
    assert all(it in told for it in ("no result, such as in C4", "'#REF!' in row 3", "merged cells, such as B2"))


def test_a_workbook_past_the_limit_or_damaged(tmp_path, monkeypatch):
    zipfile.ZipFile(tmp_path / "t.xlsx", "w").close()
    assert "is damaged" in result(SQLAnalysis(tmp_path))[1]
    save(tmp_path / "t.xlsx", Q1=CLEAN)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    assert "unpacks to more than" in result(SQLAnalysis(tmp_path))[1]
