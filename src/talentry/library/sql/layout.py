"""Finds the table in a file's rows: its header below any titles, and its data above any footnotes."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from talentry._support import shortened
from talentry.library.sql.settings import Remarks

MAX_COLUMNS = 2_000
MAX_ROW_CHARS = 2_000_000
TOP_ROWS = 200
# This noncharacter follows a workbook's own fractions, whose point is certain to be the decimal mark.
EXACT = "\ufdd0"
NOT_CALCULATED = "#NO_RESULT!"
ERROR = r"#(n/a|nv|name\?|(div/0|value|ref|num|null|spill|calc|error|wert|bezug|zahl|valeur|no_result)!)|#{3,}"
MISSING = "[-\u2013\u2014?.]|" + rf"--|n/?a|n\.a\.|nan|null|none|\\n|{ERROR}"

_MAX_FOOTNOTES = 20
_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\u2009": " ", "\0": None, "\ufeff": None, EXACT: None})
_FIGURE = re.compile(r"\W*\d([\W\d]|[eET]\W?\d)*Z?|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}")
_YEAR = re.compile(r"(19|20)\d\d")
_FOOTNOTE = re.compile(r"(?i)[*#`©]|(source|notes?)\s*:|(generated|exported|printed) |\(\d+ rows?\b")


class Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def __str__(self) -> str:
        return f"row {self.number}, {shortened(', '.join(self.filled).replace(EXACT, ''), 60)!r}"


def plain(text: str) -> str:
    """Return the text with ordinary spaces and composed accents, as a query would spell it."""
    return text if text.isascii() and "\0" not in text else unicodedata.normalize("NFC", text.translate(_INVISIBLE))


class Layout:
    def __init__(self, table: str, rows: Iterable[Row], header_row: int | None, remarks: Remarks) -> None:
        self._table, self._remarks = table, remarks
        rest = (row for row in rows if any(row.cells))
        above = []
        top = list(itertools.islice(rest, TOP_ROWS + (header_row or 0)))
        if not top:
            raise ValueError("It is empty.")
        if header_row == 0:
            self.header = Row(0, [""] * max(len(row.cells) for row in top))
        elif header_row is None:
            at = self._find_header(top)
            above, self.header, top = top[:at], top[at], top[at + 1 :]
        else:
            if not (top := [row for row in top if row.number >= header_row]) or top[0].number != header_row:
                raise ValueError(f"Row {header_row}, its header_row, is empty.")
            self.header = top.pop(0)
        self.names = _names(self.header, above[-1] if above else None)
        self._first_column = next((at for at, cell in enumerate(self.header.cells) if cell), 0)
        self._rows = itertools.chain(top, rest)

    def rows(self) -> Iterator[Row]:
        """Yield the data, without repeats of the header or footnotes."""
        held: list[Row] = []
        previous, header = self.header.number, self.header.cells
        may_be_footnote = self._may_be_footnote if len(self.header.filled) > 1 else None
        for row in self._rows:
            if may_be_footnote and may_be_footnote(row, bool(held) or row.number > previous + 1):
                held.append(row)
                if len(held) > _MAX_FOOTNOTES:
                    yield held.pop(0)
            elif row.cells != header or not may_be_footnote or _is_figure(header[-1]):
                yield from held
                held.clear()
                yield row
            previous = row.number
        if held:
            self._remarks.warnings.append(
                f"{self._table} leaves out {len(held)} of the last rows as footnotes, from {held[0]}."
            )

    def _may_be_footnote(self, row: Row, is_apart: bool) -> bool:
        if len(row.cells) - row.cells.count("") > 1 or not any(row.cells[: self._first_column + 1]):
            return False
        [text] = row.filled
        return bool(_FOOTNOTE.match(text)) or (is_apart and " " in text and not _is_figure(text))

    def _find_header(self, top: list[Row]) -> int:
        width = max(len(row.filled) for row in top)
        numeric = _numeric_columns(top[len(top) // 2 :])
        headers = [
            at
            for at, row in enumerate(top[:-1])
            if len(row.filled) > width / 2 and _could_be_header(row, top[-1], numeric)
        ]
        at = 0
        while at + 1 < len(top):
            # Without numbers, any row could be the header, so the first of the fullest has the best claim.
            later = [each for each in headers if each > at and (numeric or len(top[each].filled) == width)]
            if not _is_title(top, at, width) and not (later and _is_preamble(top[at : later[0] + 1], numeric)):
                break
            at += 1
        if _is_doubtful(top, at, numeric) or (numeric and at + 1 in headers):
            self._remarks.warnings.append(
                f"The header of {self._table} was taken from {top[at]}. If it is not, give SQLAnalysis "
                f"header_row={{{self._table!r}: N}}, with 0 for no header."
            )
        if at:
            self._remarks.notes.append(f"Above the header: {'; '.join(map(str, top[: min(at, 10)]))}.")
        return at


def _is_figure(cell: str) -> bool:
    return len(cell) < 50 and bool(_FIGURE.fullmatch(cell))


def _numeric_columns(rows: Sequence[Row]) -> set[int]:
    """Return the columns that hold mostly numbers or dates."""
    columns = enumerate(itertools.zip_longest(*(row.cells for row in rows), fillvalue=""))
    return {at for at, cells in columns if 2 * sum(map(_is_figure, cells)) >= max(sum(map(bool, cells)), 1)}


def _could_be_header(row: Row, data: Row, numeric: set[int]) -> bool:
    """Return whether the row has names only, and for most of the numeric columns. A year names a column of others."""
    for cell, below in itertools.zip_longest(row.cells, data.cells, fillvalue=""):
        is_year_name = _YEAR.fullmatch(cell) and not _YEAR.fullmatch(below)
        if (_is_figure(cell) and not is_year_name) or re.fullmatch(MISSING, cell.lower()):
            return False
    return not numeric or 2 * sum(bool(cell) for at, cell in enumerate(row.cells) if at in numeric) > len(numeric)


def _is_title(top: list[Row], at: int, width: int) -> bool:
    """Return whether the row is one text above the table. A header may lack the first of two names, though."""
    row = top[at]
    if width == 1:
        return at == 0 and len(top) > 2 and row.number + 1 < top[1].number == top[2].number - 1
    if len(row.filled) > 1 or all(len(below.filled) == 1 for below in top[at:]):
        return False
    return width > 2 or not any(any(below.cells[: row.cells.index(row.filled[0])]) for below in top[at:])


def _is_label(row: Row) -> bool:
    first, *others = row.filled
    return first.endswith(":") and not any(cell.endswith(":") for cell in others)


def _is_preamble(rows: list[Row], numeric: set[int]) -> bool:
    """Return whether these rows are details of the export or names of groups, above the last, which is the header."""
    *above, header = rows
    size, is_apart = len(header.filled), header.number > above[-1].number + 1
    if not numeric:
        most = size - 1 if is_apart else size / 2
        return all(_is_label(row) or len(row.filled) <= most for row in above)
    return size > 1 and all(
        _is_label(row)
        or row.filled[0].startswith("# ")
        or len(row.filled) < size
        or len(set(row.filled)) < len(set(header.filled))
        or (size == 2 and len(above) < 10 and (is_apart or any(map(_is_figure, above[0].filled))))
        for row in above
    )


def _is_doubtful(top: list[Row], at: int, numeric: set[int]) -> bool:
    """Return whether the header looks like data or lacks names, or a row above it might be the header instead."""
    header, above, width = top[at], top[:at], max(len(row.filled) for row in top)
    figures = [cell for place, cell in enumerate(header.cells) if place in numeric and _is_figure(cell)]
    return (
        (2 * len(figures) > len(numeric) and not all(map(_YEAR.fullmatch, figures)))
        or len(header.filled) < width - 1
        or any(len(row.filled) > width / 2 and not _is_label(row) for row in above)
        or (not numeric and any(len(row.cells) < width for row in above))
    )


def _names(header: Row, above: Row | None) -> list[str]:
    """Return the header's names. Those that are missing or repeated take their group's name from the row above."""
    names = [" ".join(cell.replace(EXACT, "").split()) for cell in header.cells]
    if above is None or above.number != header.number - 1 or len(above.filled) < 2 or _is_label(above):
        return names
    own = [cell.replace(EXACT, "") for cell in above.cells] + [""] * len(names)
    groups = list(own)
    for at in range(1, len(groups)):
        groups[at] = groups[at] or groups[at - 1]
    return [
        f"{group} {name}".strip() if name and names.count(name) > 1 else name or over
        for name, over, group in zip(names, own, groups, strict=False)
    ]
