"""Lossless decoding of files to text, and handling of line endings."""

import codecs
import re
from dataclasses import dataclass
from typing import Self

from talentry.errors import ToolError

LINE_END = re.compile(r"\r?\n")

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}
_SAMPLE_CHARS = 4096


@dataclass(frozen=True)
class DecodedText:
    content: str = ""
    encoding: str = "utf-8"
    bom: bytes = b""

    @classmethod
    def of(cls, data: bytes, name: str) -> Self:
        bom = next(bom for bom in _BOMS if data.startswith(bom))
        try:
            text = cls(data[len(bom) :].decode(_BOMS[bom]), _BOMS[bom], bom)
        except UnicodeDecodeError:
            text = cls(data.decode("latin-1"), "latin-1")  # it maps every byte, so none is lost
        if "\0" in text.content[:_SAMPLE_CHARS]:
            raise ToolError(f"{name} is a binary file of {len(data):,} bytes.")
        return text

    def encoded(self, content: str) -> bytes:
        try:
            return self.bom + content.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(f"The file is in {self.encoding}, which has no {content[error.start]!a}.") from None


def with_line_ends_of(model: str, text: str) -> str:
    """Convert `text` to the line ending that is most common in `model`."""
    if "\n" not in model:
        return LINE_END.sub("\r", text) if "\r" in model else text
    return LINE_END.sub("\r\n" if 2 * model.count("\r\n") > model.count("\n") else "\n", text)


def lines_of(content: str) -> list[str]:
    """Split text into lines as editors and grep do. Unlike in `splitlines`, a form feed does not end a line."""
    lines = content.replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]
