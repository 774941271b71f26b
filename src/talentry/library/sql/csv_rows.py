"""The rows of a CSV file, in whichever encoding and with whichever separator it was saved."""

import contextlib
import csv
import itertools
import re
import statistics
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from talentry._support import import_extra, shortened
from talentry.library.sql.layout import MAX_ROW_CHARS, TOP_ROWS, Row, plain
from talentry.library.sql.settings import Remarks

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = [*(f"cp{number}" for number in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5"]
_NO_SEPARATOR = "\x1e"
_SEPARATOR_LINE = re.compile(r'(?i)"?sep=(.)"?[,;\s]*')
_DIGITS_AND_COMMAS = re.compile(r"[^\w,]*\d[\d. ]*(,\d+)+(\.\d+)?[^\w,]*")


class CsvFile:
    def __init__(self, file: Path, encoding: str | None, remarks: Remarks) -> None:
        self._file = file
        self._encoding = _encoding(file, encoding, remarks)
        with contextlib.closing(self._lines()) as lines:
            top = list(itertools.islice((line for line in lines if line.strip()), TOP_ROWS))
        declared = _SEPARATOR_LINE.fullmatch(top[0]) if top else None
        self.separator = declared[1] if declared else _separator(top)
        # Some databases write \" where the standard has "".
        is_escaped = any(re.search(r'\\"[^"\n,;\t|]', line) for line in top)
        self._escape = "\\" if is_escaped else None

    def rows(self) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
        reader = csv.reader(
            self._lines(), delimiter=self.separator, escapechar=self._escape, skipinitialspace=True, strict=True
        )
        line = 1
        try:
            for cells in reader:
                if line > 1 or not _SEPARATOR_LINE.fullmatch(self.separator.join(cells)):
                    yield Row(line, [cell.strip() for cell in cells])
                line = reader.line_num + 1
        except csv.Error as error:
            fix = 'Close each quoted value just before its separator, and write "" for a quote in it.'
            raise ValueError(f"Row {line} has a stray quote or too long a value ({error}). {fix}") from None

    def _lines(self) -> Generator[str]:
        try:
            with self._file.open(encoding=self._encoding) as lines:
                yield from map(plain, lines)
        except UnicodeError as error:
            raise ValueError(f"It is not text in {self._encoding} ({error}). Save it as UTF-8.") from None


def _encoding(file: Path, stated: str | None, remarks: Remarks) -> str:
    with file.open("rb") as lines:
        sample = b"".join(itertools.islice((line for line in lines if not line.isascii() or b"\0" in line), 1_000))
    guesses = import_extra("chardet", "sql").detect_all(
        sample, ignore_threshold=True, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False
    )
    scores: dict[str, float] = {guess["encoding"]: guess["confidence"] for guess in guesses}
    if (best := next(iter(scores)) or "utf-8") in _UNICODE:
        return best
    if stated:
        return stated
    # A few accents or a £ fit many code pages about as well, and the Western one is by far the most common.
    chosen = "cp1252" if "cp1252" in scores and scores[best] < max(0.03, 1.5 * scores["cp1252"]) else best
    text = sample.decode(chosen, "replace")
    is_sure = sample.decode(best, "replace") == sample.decode("cp1252", "replace") and not re.search("Ã|Â|â€", text)
    (remarks.notes if is_sure else remarks.warnings).append(
        f"{file.name} does not state its encoding, and was read as {chosen}: {shortened(text.splitlines()[0], 80)!r}. "
        "If letters are wrong, save it as UTF-8, or give SQLAnalysis its encoding=."
    )
    return chosen


def _separator(lines: list[str]) -> str:
    """Return the separator of the table in these lines. Commas also occur in titles, texts and numbers."""
    commas = _widths(lines, ",")
    split = [width for width in commas if width > 1]
    others = {separator: _widths(lines, separator) for separator in "\t;|"}
    separator = max(others, key=lambda it: sum(width > 1 for width in others[it]))
    if found := [at for at, width in enumerate(others[separator]) if width > 1]:
        around = commas[max(found[0] - 1, 0) : found[0] + 1]
        is_in_values = found[0] > 0 and bool(split) and set(around) == {statistics.mode(split)}
        if 2 * len(found) >= len(split) and not is_in_values and not _is_one_column(others[separator]):
            return separator
    is_numbers = (
        bool(split)
        and commas[0] == 1
        and all("," not in line or _DIGITS_AND_COMMAS.fullmatch(line.strip()) for line in lines)
    )
    return _NO_SEPARATOR if is_numbers or _is_one_column(commas) else ","


def _widths(lines: Iterable[str], separator: str) -> list[int]:
    widths: list[int] = []
    with contextlib.suppress(csv.Error):  # reading the file reports it
        widths.extend(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return widths


def _is_one_column(widths: list[int]) -> bool:
    """Return whether the separator is missing from the first line, and from most that follow its first use."""
    rest = list(itertools.dropwhile(lambda width: width < 2, widths))
    return 0 < len(rest) < len(widths) and 2 * sum(width > 1 for width in rest) <= len(rest)
