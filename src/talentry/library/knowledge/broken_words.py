"""Words that typesetting has broken up."""

import re

_HYPHEN = "[-\u00ad\u2010\u2011]"
_LIGATURE = "[\ufb00-\ufb06]"
_BREAK = re.compile(
    rf" ?{_HYPHEN}[ \t]*\n[\s\d]{{0,20}}"  # at the end of a line, or of a page with its number
    rf"|{_HYPHEN} ?|[\u200b\u200c\u2060]"
    rf"|(?<={_LIGATURE}) | (?={_LIGATURE} )"  # a PDF often has spaces around a ligature
)
_BROKEN_WORD = re.compile(rf"(?<![^\W\d_])[^\W\d_]++(?:(?:{_BREAK.pattern})[^\W\d_]++)+")
_LIGATURES = str.maketrans(dict(zip("ﬀﬁﬂﬃﬄﬅﬆ", ("ff", "fi", "fl", "ffi", "ffl", "st", "st"), strict=True)))
_MAX_PARTS = 8


def rejoined(text: str) -> str:
    """Return the words that the text's broken words may be, to be indexed beside the text.

    Nothing tells "reim-bursed" from "self-employed", so the text keeps its hyphens, and both readings are found.
    """
    return " ".join(
        "".join(parts[start:end])
        for parts in map(_BREAK.split, _BROKEN_WORD.findall(text))
        for start in range(len(parts) - 1)
        for end in range(start + 2, min(start + _MAX_PARTS, len(parts)) + 1)
    )


def without_ligatures(text: str) -> str:
    return text if text.isascii() else text.translate(_LIGATURES)
