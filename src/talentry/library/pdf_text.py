"""The text of a PDF."""

import io
from typing import Any

from talentry._support import described, import_extra

MAX_PAGES = 5_000
SCANNED_PAGE = "[This page is an image with no text.]"


def pages_of(data: bytes) -> list[str]:
    """Return each page's text, or SCANNED_PAGE. Raise ValueError if the file is damaged, locked, too long or a scan."""
    pypdf = import_extra("pypdf", "pdf")
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        texts = [_text_of(page) for page in pages] if len(pages) <= MAX_PAGES else None
    except pypdf.errors.FileNotDecryptedError as error:
        raise ValueError("the PDF is encrypted; save it without a password") from error
    except Exception as error:  # pypdf raises errors of many kinds for a damaged file
        raise ValueError(f"the PDF cannot be read ({described(error)})") from error
    if texts is None:
        raise ValueError(f"the PDF has more than {MAX_PAGES:,} pages")
    if all(text.strip() in ("", SCANNED_PAGE) for text in texts):
        raise ValueError("the PDF has no text; a scan needs OCR first")
    return texts


def _text_of(page: Any) -> str:
    text: str = page.extract_text()
    return SCANNED_PAGE if not text.strip() and len(page.images) else text
