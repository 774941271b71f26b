"""Decodes a server's JSON with U+FFFD for half of a character, since the SDK drops a whole message for one."""

import codecs
import contextlib
import re
from collections.abc import AsyncGenerator

import httpx2

ENCODING = "talentry_mcp_json"
"""UTF-8 with these repairs. The name of a codec is the only way into the SDK's reader of a process."""

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_BEGUN = rb"\\(?:u[0-9a-fA-F]{0,3})?"
_ESCAPES = re.compile(
    rb"\\\\|%b%b|(?P<unfinished>(?:%b(?:%b)?|%b)\Z)|(?P<half>%b|%b)" % (_HIGH, _LOW, _HIGH, _BEGUN, _BEGUN, _HIGH, _LOW)
)


class Decoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "replace") -> None:
        super().__init__(errors)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = b""

    def decode(self, input: bytes, final: bool = False) -> str:  # type: ignore[override]
        data, self._unfinished = self._unfinished + input, b""

        def repaired(found: re.Match[bytes]) -> bytes:
            if found["unfinished"] and not final:
                self._unfinished = found[0]
                return b""
            return rb"\ufffd" if found["half"] else found[0]

        return self._utf8.decode(_ESCAPES.sub(repaired, data), final)


def decoded(data: bytes) -> str:
    return Decoder().decode(data, final=True)


async def decode_response(response: httpx2.Response) -> None:
    """An event hook that has a response's body repaired as it is read."""
    read = response.aiter_bytes

    async def repaired(chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        decoder = Decoder()
        async with contextlib.aclosing(read(chunk_size)) as chunks:
            async for chunk in chunks:
                yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()

    response.aiter_bytes = repaired  # type: ignore[method-assign]


_UTF8 = codecs.lookup("utf-8")
codecs.register({ENCODING: codecs.CodecInfo(_UTF8.encode, _UTF8.decode, incrementaldecoder=Decoder, name=ENCODING)}.get)
