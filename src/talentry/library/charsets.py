"""Charset names as mail and web pages use them."""

import codecs

_SUPERSETS = {
    "cp1252": "us-ascii ascii iso-8859-1 iso8859-1 latin1",
    "cp1254": "iso-8859-9",
    "cp874": "windows-874 tis-620 iso-8859-11",
    "cp932": "shift_jis shift-jis sjis x-sjis windows-31j",
    "cp949": "euc-kr ks_c_5601-1987",
    "cp950": "big5",
    "gb18030": "gb2312 gbk x-gbk",
    "iso2022_jp_ext": "iso-2022-jp",
    "iso8859-8": "iso-8859-8-i",
    "utf-7": "unicode-1-1-utf-7",
}
"""Programs label text with the name of a standard, and then use the characters that Windows has added to it."""
_CODECS = {label: codec for codec, labels in _SUPERSETS.items() for label in labels.split()}


def decode(data: bytes, label: str, errors: str = "strict") -> str:
    """Decode by the byte order mark, or else by the label. Raise ValueError or LookupError if that fails."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        label = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        label = "utf-16"
    elif data.startswith(codecs.BOM_UTF8):
        label = "utf-8-sig"
    return data.decode(_CODECS.get(label.lower(), label), errors)
