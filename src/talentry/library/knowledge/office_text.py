"""The text of a Word, Excel or PowerPoint file, as Markdown."""

import io
import re
import zipfile
from xml.parsers import expat

from talentry._support import described, import_extra, shortened

FORMATS = {".docx": "docx", ".docm": "docx", ".xlsx": "xlsx", ".xlsm": "xlsx", ".pptx": "pptx", ".pptm": "pptx"}
MAX_TEXT_BYTES = 50 * 2**20
MAX_UNPACKED_BYTES = 300 * 2**20
MAX_COMPRESSION = 100
"""Real documents shrink to a tenth or so. One that has shrunk this much, from over 10 MB, is a zip bomb."""
_CUT_SHORT = "not shown \u2014 document truncated"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_MARKUP = re.compile(r"\\([^\w\s|]|_)|\*+|</?(?:br|sub|sup|u)>")
_IN_PLACE_OF = {"<br>": " ", "<sup>": "^"}
_IMAGE = re.compile(r"!\[[^\[\]\n]*\]\([^()\n]*\)")


def office_text(data: bytes, suffix: str) -> str:
    """Return the text with tracked changes accepted. Raise ValueError, with the cause, if it cannot be read whole."""
    office = import_extra("office_oxide", "office")
    if data.startswith(_COMPOUND_FILE):
        raise ValueError(f"it is encrypted or in the format of Office 2003; save it as {suffix} without a password")
    try:
        text = office.Document.from_bytes(data, FORMATS[suffix]).to_markdown() if _is_within_limits(data) else None
    except Exception as error:  # zipfile, zlib, expat and the library share no base
        raise ValueError(f"it is damaged or no {suffix} file ({shortened(described(error), 200)})") from error
    if text is None or len(text) > MAX_TEXT_BYTES:
        limits = f"{MAX_TEXT_BYTES // 2**20} MB of text, {MAX_UNPACKED_BYTES // 2**20} MB in all"
        raise ValueError(f"it is too large: it unpacks to more than {limits}, or {MAX_COMPRESSION} times its size")
    if _CUT_SHORT in text:
        raise ValueError("it is nested too deeply")
    if not _IMAGE.sub("", text).strip():
        raise ValueError("it has no text; a scan needs OCR first")
    # Emphasis can begin inside a word, which would then not be found.
    return _MARKUP.sub(lambda found: found[1] or _IN_PLACE_OF.get(found[0], ""), text)


def _is_within_limits(data: bytes) -> bool:
    """Check the sizes, then raise if a part is damaged: the library would return the text up to there, and no error."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        xml_bytes = sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels")))
        allowed = min(MAX_TEXT_BYTES, max(10 * 2**20, MAX_COMPRESSION * len(data)))
        if xml_bytes > allowed or sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            return False
        for part in parts:
            with archive.open(part) as content:
                if part.filename.startswith(("word/", "xl/", "ppt/")) and part.filename.endswith(".xml"):
                    expat.ParserCreate().Parse(content.read(part.file_size), True)
                while content.read(2**20):  # a part that is longer than it says fails its checksum
                    pass
    return True
