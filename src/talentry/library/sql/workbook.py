"""The sheets of an Excel workbook, as rows of text."""

import contextlib
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from talentry._support import import_extra
from talentry.library.sql.layout import EXACT, NOT_CALCULATED, Row, plain
from talentry.library.sql.settings import Remarks

MAX_UNPACKED_BYTES = 500 * 10**6
_MAX_ROWS = 2**20  # Excel's own limit
_RECALCULATE = "Recalculate the workbook in a spreadsheet program, and save it."


@contextlib.contextmanager
def open_sheets(file: Path) -> Iterator[list["Sheet"]]:
    """Yield the sheets that hold anything."""
    openpyxl = import_extra("openpyxl", "sql")
    warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it could not save again
    if not zipfile.is_zipfile(file):
        raise ValueError("It is not an .xlsx workbook, or it has a password. Save it as .xlsx, without one.")
    with file.open("rb") as data:
        with _reporting_damage(), zipfile.ZipFile(data) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise ValueError(f"It unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB. Save its sheets as CSV.")
        with _reporting_damage():
            book = openpyxl.load_workbook(data, read_only=True, data_only=True, keep_links=False)
            sheets = [Sheet(sheet) for sheet in book.worksheets]
        yield [sheet for sheet in sheets if not sheet.is_empty]


class Sheet:
    def __init__(self, sheet: Any) -> None:
        self.name: str = sheet.title
        self.is_hidden: bool = sheet.sheet_state != "visible"
        self.is_empty = True
        self._sheet = sheet
        self._uncalculated: set[str] = set()
        self._formula_results: set[bool] = set()  # whether each is 0
        self._merged: dict[tuple[int, int], int] = {}  # the last row, by the first row and column
        self._scan()

    def _scan(self) -> None:
        """Find the formulas and the merged cells, which openpyxl does not report when it streams values."""
        boundaries = import_extra("openpyxl.utils", "sql").range_boundaries
        with self._sheet._get_source() as xml:
            for _, element in ElementTree.iterparse(xml):
                tag = element.tag.rpartition("}")[2]
                if tag in ("v", "is", "f"):
                    self.is_empty = False
                elif tag == "c" and len(element) and element[0].tag.endswith("}f"):
                    if result := element.findtext("{*}v"):
                        self._formula_results.add(result == "0")
                    elif element.get("t") != "str":
                        self._uncalculated.add(element.get("r", ""))
                elif tag == "mergeCell":
                    column, row, _, last_row = boundaries(element.get("ref"))
                    self._merged[row, column] = last_row
                elif tag == "row":
                    element.clear()

    def rows(self, table: str, remarks: Remarks) -> Iterator[Row]:
        """Yield the rows. A text or date in cells that are merged downwards counts for each of their rows."""
        if self._uncalculated:
            where = f"such as in {min(self._uncalculated)}"
            remarks.warnings.append(f"{table} has formulas that were saved with no result, {where}. {_RECALCULATE}")
        elif self._formula_results == {True}:
            remarks.warnings.append(f"Every formula in {table} gives 0, as if never calculated. {_RECALCULATE}")
        self._sheet.reset_dimensions()  # some programs state too small a size
        repeated: dict[int, tuple[str, int]] = {}
        merged_number = ""
        with _reporting_damage():
            for number, cells in enumerate(self._sheet.iter_rows(), 1):
                if number > _MAX_ROWS:
                    raise ValueError(f"more than {_MAX_ROWS} rows")
                texts = [self._text(cell) for cell in cells]
                repeated = {at: (text, last) for at, (text, last) in repeated.items() if last >= number}
                for at, (text, _) in repeated.items():
                    texts += [""] * (at + 1 - len(texts))
                    texts[at] = text
                for at, cell in enumerate(cells if self._merged else ()):
                    if (last := self._merged.get((number, at + 1), 0)) > number and cell.value is not None:
                        if cell.data_type == "n":  # repeating an amount would multiply it
                            merged_number = merged_number or cell.coordinate
                        else:
                            repeated[at] = (texts[at], last)
                yield Row(number, texts)
        if merged_number:
            remarks.warnings.append(
                f"In {table}, a number in merged cells, such as {merged_number}, counts for their first row only. "
                "If it belongs to each row, unmerge the cells and fill them."
            )

    def _text(self, cell: Any) -> str:
        match value := cell.value:
            case None:
                return NOT_CALCULATED if getattr(cell, "coordinate", None) in self._uncalculated else ""
            case bool():
                return str(value).upper()
            case int() | float() if abs(value) < 1e15 and value == int(value):
                is_padded = re.fullmatch("00+", cell.number_format)  # as postcodes are
                return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
            case float():
                return f"{value}{EXACT}"
            case datetime.datetime():
                return str(value).removesuffix(" 00:00:00")
            case datetime.timedelta():
                minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
                return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
            case _:
                return plain(str(value).replace("_x000D_", "")).strip()


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl lets through whatever a damaged part causes
        raise ValueError(f"The workbook is damaged ({error}). Open it and save it again.") from error
