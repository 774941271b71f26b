"""The text of a received message, whose charsets may be missing or wrong."""

import contextlib
import re
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser

from talentry._support import encodable
from talentry.library.charsets import decode
from talentry.library.html_text import declared_charset, from_html

_WORD = r"=\?[^?\s]+\?[bBqQ]\?[ ->@-~]*\?="
_ENCODED_WORDS = re.compile(rf"{_WORD}(?:\s*{_WORD})*")
_DOUBLE_BYTE = re.compile(r"gb|big5|euc|jis|ks_c|93[26]|949|950", re.IGNORECASE)
_BAD_PARAMETER = (TypeError, ValueError)
"""What the email package raises for a header with a malformed RFC 2231 parameter."""
_GUESSED = "[The charset is missing or wrong, so letters may be too.]"


def parsed(data: bytes) -> Message:
    # With the parser's own policy: the newer one raises on malformed headers, and one would fail a whole list.
    try:
        return BytesParser().parsebytes(data)
    except _BAD_PARAMETER:
        return BytesParser().parsebytes(data, headersonly=True)


def headers_of(message: Message, *names: str) -> dict[str, str]:
    decoded = {name: _with_words_decoded(_header(message, name)) for name in names}
    return {name: value for name, value in decoded.items() if value}


def text_of(message: Message) -> str:
    """Return the headers, the names of the attachments, and the body."""
    headers = headers_of(message, "From", "Reply-To", "To", "Cc", "Date", "Subject", "Message-ID")
    lines = [f"{name}: {value}" for name, value in headers.items()]
    lines += [f"Attachment: {name}" for name in map(_filename, message.walk()) if name]
    return "\n".join([*lines, "", _body(message)])


def _body(part: Message) -> str:
    kind, inner = part.get_content_type(), part.get_payload() if part.is_multipart() else []
    parts = [each for each in inner if isinstance(each, Message)]
    if kind == "message/rfc822" and parts:
        return f"[An enclosed message]\n{text_of(parts[0])}"
    if kind == "multipart/alternative":
        plain_first = sorted(parts, key=lambda each: each.get_content_type() != "text/plain")
        return next(filter(None, map(_body, plain_first)), "")
    if parts:  # Apple Mail splits the text around each picture
        return "\n\n".join(filter(None, map(_body, parts)))
    data = part.get_payload(decode=True)
    is_text = kind in ("text/plain", "text/html") or kind.startswith("multipart/")  # one whose boundary is wrong
    if not (is_text and isinstance(data, bytes)) or part.get_content_disposition() == "attachment":
        return ""
    if kind == "text/html":
        return from_html(_decoded(data, _charset(part) or declared_charset(data)))
    return _decoded(data, _charset(part)).replace("\r\n", "\n").strip()


def _filename(part: Message) -> str:
    readable = Message()
    for header in ("Content-Disposition", "Content-Type"):
        readable[header] = _header(part, header)
    try:
        name = readable.get_param("filename", header="Content-Disposition") or readable.get_param("name") or ""
    except _BAD_PARAMETER:
        return "[Its name cannot be read.]"
    if isinstance(name, tuple):  # RFC 2231: a charset, a language, and the bytes as Latin-1
        name = _decoded(name[2].encode("raw-unicode-escape"), name[0])
    return _with_words_decoded(name)


def _charset(part: Message) -> str | None:
    """Return the declared charset. Mail programs write us-ascii where they do not know."""
    with contextlib.suppress(*_BAD_PARAMETER):
        if (label := part.get_content_charset()) != "us-ascii":
            return label
    return None


def _header(message: Message, name: str) -> str:
    """Return a header on one line. Bytes outside ASCII may be in the charset of the body."""
    raw = ", ".join(value for key, value in message.raw_items() if key.lower() == name.lower())
    label = None if raw.isascii() else next(filter(None, map(_charset, message.walk())), None)
    return " ".join(_decoded(raw.encode("ascii", "surrogateescape"), label).split())


def _with_words_decoded(header: str) -> str:
    def decoded(words: re.Match[str]) -> str:
        try:
            return "".join(_decoded(data, (label or "").partition("*")[0]) for data, label in decode_header(words[0]))
        except HeaderParseError:
            return words[0]

    return " ".join(_ENCODED_WORDS.sub(decoded, header).split())


def _decoded(data: bytes, label: str | None) -> str:
    """Decode as UTF-8 where the bytes are that, whatever the label, or else by the label. A guess is marked."""
    labels = ["iso-2022-jp" if b"\x1b$B" in data else label or "utf-8", "utf-8"]
    # Other text is hardly ever valid UTF-8, but for a few double-byte characters, which then look like accents.
    if not data.isascii() and not (
        _DOUBLE_BYTE.search(labels[0]) and max(data.decode(errors="ignore") + " ") < "\u0800"
    ):
        labels.reverse()
    for each in labels:
        with contextlib.suppress(ValueError, LookupError):
            return encodable(decode(data, each))
    # One bad byte should not garble the others.
    guess = "utf-8" if not data.decode(errors="ignore").isascii() else "cp1252"
    if label and not label.lower().startswith("utf"):
        with contextlib.suppress(ValueError, LookupError):
            return f"{encodable(decode(data, label, 'replace'))} {_GUESSED}"
    return f"{data.decode(guess, 'replace')} {_GUESSED}"
