"""Reasoning signatures. Claude signs its reasoning with all that came before, and rejects it if that has changed."""

import zlib
from collections.abc import Callable

from talentry.messages import Message, Reasoning

GEMINI_UNSIGNED = "skip_thought_signature_validator"
"""Google's placeholder signature for a call that Gemini did not make. Gemini 3 rejects an unsigned call."""

Writer = Callable[[Message], bytes]


class Prefix:
    """A running checksum of a request. A reply's reasoning stores the checksum of the request that it answered."""

    def __init__(self, system: str, tools: bytes, signed: Writer, unsigned: Writer) -> None:
        self.checksum = zlib.crc32(tools, zlib.crc32(system.encode(errors="replace")))
        self._signed = signed
        self._unsigned = unsigned

    def write(self, message: Message) -> bytes:
        """Encode the next message. Its reasoning is included only if all that precedes it is unchanged."""
        is_valid = message.role == "assistant" and message.once(_stored_checksum) == self.checksum
        encoded = message.once(self._signed if is_valid else self._unsigned)
        self.checksum = zlib.crc32(encoded, self.checksum)
        return encoded


def _stored_checksum(message: Message) -> int | None:
    signed = (part.provider_data for part in message.parts if isinstance(part, Reasoning) and part.provider_data)
    return next(signed, {}).get("prefix")
