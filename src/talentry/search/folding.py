"""Unicode normalization, so that text that looks the same compares equal."""

import unicodedata

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2012\u2013\u2212", "-")  # hyphens, the en dash and the minus sign
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", "")  # these are invisible
)


def plain(text: str) -> str:
    """Normalize to NFKC with ASCII hyphens and quotes and no invisible characters, keeping the letter case."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_PLAIN)


def folded(text: str) -> str:
    return plain(text).casefold()
