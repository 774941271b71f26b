"""Provider-neutral messages: the words that models, history and the trace share."""

import base64
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct, field

from talentry._support import encodable

T = TypeVar("T")
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
MediaKind: TypeAlias = Literal["image", "document", "audio"]
MediaSource: TypeAlias = bytes | str | os.PathLike[str]

MAX_MEDIA_BYTES = 32 * 2**20
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]",
    "audio/ogg": rb"OggS",
    "audio/flac": rb"fLaC",
}


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


class Memoized(Struct, frozen=True, dict=True, omit_defaults=True):
    """An immutable value that keeps what is derived from it, such as its bytes on the wire."""

    def once(self, derive: Callable[[Self], T]) -> T:
        memo: dict[Any, T] = self.__dict__
        if derive not in memo:
            memo[derive] = derive(self)
        return memo[derive]


class Text(Struct, frozen=True, tag="text", omit_defaults=True):
    text: str
    provider_data: dict[str, Any] | None = None


class Media(Struct, frozen=True, tag="media", omit_defaults=True):
    """An image, a document or audio. A file is read at once; a URL is left for the provider to fetch."""

    media_type: str
    data: bytes | None = None
    url: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | None):
            raise TypeError("Media's data is bytes. For a file or a URL, use Media.image(), document() or audio().")
        if bool(self.data) == bool(self.url):
            raise ValueError("Media needs either data that is not empty, or a URL.")
        if len(self.data or b"") > MAX_MEDIA_BYTES:
            raise ValueError(f"Media may have at most {MAX_MEDIA_BYTES // 2**20} MB.")

    @classmethod
    def image(cls, source: MediaSource, media_type: str | None = None) -> Self:
        return cls._load("image", source, media_type, None)

    @classmethod
    def document(cls, source: MediaSource, media_type: str | None = None, *, name: str | None = None) -> Self:
        return cls._load("document", source, media_type, name)

    @classmethod
    def audio(cls, source: MediaSource, media_type: str | None = None) -> Self:
        return cls._load("audio", source, media_type, None)

    @property
    def kind(self) -> MediaKind:
        family = self.media_type.partition("/")[0]
        return "image" if family == "image" else "audio" if family == "audio" else "document"

    @property
    def is_text(self) -> bool:
        """A document that is sent as text, which every model reads."""
        return self.data is not None and self.media_type.startswith(_TEXT_TYPES)

    def __str__(self) -> str:
        """Return the label that stands for it in text. The checksum tells one screenshot from the next."""
        checksum = zlib.crc32(self.data or str(self.url).encode(errors="replace"))
        return f"[{self.kind} {f'{self.name} ' if self.name else ''}#{checksum:08x}]"

    def __repr__(self) -> str:
        # A URL's query may be a credential.
        return f"<Media {self.media_type}, {f'{len(self.data)} bytes' if self.data else 'by URL'}>"

    @classmethod
    def _load(cls, kind: MediaKind, source: MediaSource, media_type: str | None, name: str | None) -> Self:
        data, url, filename = None, None, ""
        if isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
        elif isinstance(source, str) and (inline := re.match(r"data:([^;,]*)[^,]{0,200};base64,", source[:500])):
            data, media_type = base64.b64decode(source[inline.end() :], validate=True), media_type or inline[1]
        elif isinstance(source, str) and re.match(r"https?://|gs://", source, re.IGNORECASE):
            url, filename = source, urlsplit(source).path.rpartition("/")[2]
        else:
            with Path(source).open("rb") as file:
                data, filename = file.read(MAX_MEDIA_BYTES + 1), Path(source).name
        media_type = media_type or _media_type(data, filename)
        if media_type is None and url:
            media_type = {"image": "image/jpeg", "document": "application/pdf"}.get(kind)
        if media_type is None:
            raise ValueError(f"The type of this {kind} cannot be told. Pass media_type.")
        media = cls(media_type.lower(), data, url, encodable(name or filename) or None)
        if media.kind != kind:
            raise ValueError(f"{media_type} is no {kind}. Use Media.{media.kind}().")
        return media


def _media_type(data: bytes | None, filename: str) -> str | None:
    import mimetypes

    for media_type, signature in _SIGNATURES.items():
        if data and re.match(signature, data, re.DOTALL):
            return media_type
    guessed = "text/markdown" if filename.endswith(".md") else mimetypes.guess_type(filename)[0]
    return guessed and guessed.replace("audio/x-", "audio/")


class Reasoning(Struct, frozen=True, tag="reasoning", omit_defaults=True):
    text: str
    provider_data: dict[str, Any] | None = None


class ToolCall(Struct, frozen=True, tag="call", omit_defaults=True):
    name: str
    arguments: dict[str, Any] = {}
    id: str = field(default_factory=lambda: new_id("call"))
    problem: str | None = None
    """Why the call could not be read. Such a call never runs."""
    confirm: bool = False
    """A person has to approve the call, whatever its rules say."""
    provider_data: dict[str, Any] | None = None


class ToolResult(Struct, frozen=True, tag="result"):
    call_id: str
    name: str
    text: str
    ok: bool = True
    media: tuple[Media, ...] = ()
    cause: str = ""
    """Why the call did not succeed, without the labels and advice that `text` adds for a model."""


Part: TypeAlias = Text | Media | Reasoning | ToolCall | ToolResult


class Message(Memoized, frozen=True):
    role: Role
    parts: tuple[Part, ...]
    from_runtime: bool = False
    """Written by Talentry under the user's role: it is not the user's words."""
    owed: tuple[str, ...] = ()
    """On a note from the runtime: the tools that it demands before an answer."""
    resumes: bool = False
    """On a note from the runtime: an earlier request is taken up again from here."""

    @classmethod
    def system(cls, text: str) -> Self:
        return cls("system", (Text(encodable(text)),))

    @classmethod
    def user(cls, *content: str | Media) -> Self:
        return cls("user", tuple(item if isinstance(item, Media) else Text(encodable(item)) for item in content))

    @classmethod
    def assistant(cls, text: str = "", *calls: ToolCall) -> Self:
        return cls("assistant", (Text(encodable(text)), *calls) if text else calls)

    @classmethod
    def note(cls, text: str, *, owed: tuple[str, ...] = (), resumes: bool = False) -> Self:
        return cls("user", (Text(encodable(text)),), from_runtime=True, owed=owed, resumes=resumes)

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, (Text, ToolResult))])

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def media(self) -> list[Media]:
        """The message's own media, and that of its results."""
        own = [part for part in self.parts if isinstance(part, Media)]
        return own + [media for result in self.results for media in result.media]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


class ToolSpec(Memoized, frozen=True):
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


class Usage(Struct, frozen=True, omit_defaults=True):
    """Input includes the tokens read from and written to a cache, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """In US dollars, where the provider reports it. A sum counts the replies that have one."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            other.cost if self.cost is None else self.cost + (other.cost or 0),
        )


class Reply(Struct, frozen=True, omit_defaults=True):
    """One answer from a model."""

    message: Message
    usage: Usage = Usage()
    finish: Literal["stop", "length", "filtered"] = "stop"
    problem: str | None = None
    """Why the reply is neither an answer nor calls, in words for the model."""
    model: str | None = None
    """The `provider:model` that replied, which may be a fallback."""
    tool_mode: Literal["native", "text", "guided"] = "native"
    """In the other modes, the model got a rewritten request, or none."""
    context_tokens: int | None = None
    """The size of the model's context, where its server tells."""

    @classmethod
    def of(cls, text: str = "", *calls: ToolCall) -> Self:
        return cls(Message.assistant(text, *calls))

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def reasoning(self) -> str:
        return self.message.reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls
