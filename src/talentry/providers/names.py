"""Names that every provider accepts. Each depends on its original alone, so history never has to be rewritten."""

import functools
import hashlib
import re

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@functools.lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    if _LEGAL_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")
    readable = readable if readable[:1].isalpha() else f"tool_{readable}"
    return f"{readable[:55].rstrip('_')}_{digest(name)[:8]}"


def wire_key(key: str) -> str:
    """Return a legal name for a parameter, for providers that restrict those too."""
    return key if _LEGAL_KEY.fullmatch(key) else wire_name(key)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
