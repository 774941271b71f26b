"""IMAP folder names, which travel in modified UTF-7 (RFC 3501, section 5.1.3)."""

import base64
import re
from collections.abc import Iterable

_LISTED = re.compile(rb'\([^)]*\) +(?:"\\?."|NIL) +(?:"(.*)"|(.*))', re.IGNORECASE)


def encoded(name: str) -> bytes:
    def shifted(run: re.Match[str]) -> str:
        return f"&{base64.b64encode(run[0].encode('utf-16-be'), b'+,').decode().rstrip('=')}-"

    return re.sub(r"[^ -~]+", shifted, name.replace("&", "&-")).encode()


def decoded(name: bytes) -> str:
    def unshifted(run: re.Match[str]) -> str:
        return base64.b64decode(f"{run[1]}==", b"+,").decode("utf-16-be") if run[1] else "&"

    text = name.decode(errors="replace")
    try:
        return re.sub(r"&([A-Za-z0-9+,]*)-", unshifted, text)
    except ValueError:  # some servers do not encode names
        return text


def listed(lines: Iterable[bytes | tuple[bytes, bytes] | None]) -> list[bytes]:
    """Return the names in a reply to LIST, as the server spells them."""
    names = []
    for line in lines:
        if isinstance(line, tuple):
            names.append(line[1])
        elif found := _LISTED.fullmatch(line or b""):
            names.append(found[2] or re.sub(rb"\\(.)", rb"\1", found[1] or b""))
    return names
