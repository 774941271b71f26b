"""The text of a PDF."""

import io

from talentry._support import described, import_extra

MAX_PAGES = 5_000


def pages_of(data: bytes) -> list[str]:
    """Return each page's text. Raise ValueError if the file is damaged, locked, too long, or only scanned images."""
    pypdf = import_extra("pypdf", "pdf")
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        texts = [page.extract_text() for page in pages] if len(pages) <= MAX_PAGES else None
    except Exception as error:  # pypdf raises errors of many kinds for a damaged file
        raise ValueError(f"the PDF cannot be read ({described(error)})") from error
    if texts is None:
        raise ValueError(f"the PDF has more than {MAX_PAGES:,} pages")
    if not any(text.strip() for text in texts):
        raise ValueError("the PDF has no text; a scan needs OCR first")
    return texts
