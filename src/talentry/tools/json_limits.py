"""Limits on JSON from outside, checked before it is parsed: each tiny value takes fifty times its size in memory."""

import itertools

MAX_NESTING = 64
MAX_VALUES = 250_000
MAX_DIGITS = 100

_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_CHANGE)
_ALL_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def excess_in(text: bytes) -> str | None:
    """Say which limit the JSON text is over, if any. It takes a few passes in C, whatever the text holds."""
    too_many = f"has more than {MAX_VALUES:,} values"
    if b"\0" in text:  # as in UTF-16, which some parsers take, and whose strings could not be told here
        return "is not JSON in UTF-8"
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if text.count(b'"') > 4 * MAX_VALUES:  # two for a value, and two for its key
        return too_many
    structure = b"".join(text.split(b'"')[::2])
    brackets = structure.translate(None, _NOT_BRACKETS)
    if structure.count(b",") + len(brackets) // 2 > MAX_VALUES:
        return too_many
    if max(itertools.accumulate(map(_DEPTH_CHANGE.__getitem__, brackets)), default=0) > MAX_NESTING:
        return f"is nested more than {MAX_NESTING} levels deep"
    if b"0" * (MAX_DIGITS + 1) in structure.translate(_ALL_ZEROS):
        return f"has a number of more than {MAX_DIGITS} digits"
    return None
