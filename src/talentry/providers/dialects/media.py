"""Encodes media for requests, and replaces media that a model cannot take with a note."""

import base64
import re
from collections.abc import Sequence

from msgspec.structs import replace

from talentry.errors import BadRequestError
from talentry.messages import Media, Message, Part, Text, ToolResult

_MEDIA_ERROR = re.compile(
    r"(?i)\b(image|audio|pdf|vision|multi.?modal)|input_(image|audio|file)|unknown variant .file|should be .input text"
)


class UnsupportedMedia(BadRequestError):
    """The wire format cannot carry this media."""

    media: Media


def unsupported(media: Media, api: str, takes: str) -> UnsupportedMedia:
    error = UnsupportedMedia(f"{api} cannot take {media.media_type}{' by URL' if media.url else ''}. It takes {takes}.")
    error.media = media
    return error


def is_media_error(error: BadRequestError) -> bool:
    return bool(_MEDIA_ERROR.search(str(error)))


def without_media(messages: list[Message], like: Media | None = None) -> list[Message] | None:
    """Return the messages with all media, or that of `like`'s type, replaced by notes. None if nothing changes.

    Otherwise one file would fail every later request of its session. What the user has just sent is
    never left out: an answer that ignores it is worse than an error.
    """

    def omits(media: Media) -> bool:
        return not media.is_text and (not like or (media.media_type, not media.url) == (like.media_type, not like.url))

    def without(part: Part) -> Part:
        if isinstance(part, ToolResult):
            text = "\n".join([part.text, *map(_note, filter(omits, part.media))])
            return replace(part, text=text, media=tuple(media for media in part.media if not omits(media)))
        return Text(f"\n{_note(part)}\n") if isinstance(part, Media) and omits(part) else part

    last = messages[-1] if messages else None
    reduced = [
        replace(message, parts=tuple(map(without, message.parts)))
        if any(map(omits, message.media)) and not (message is last and last.role == "user" and not last.from_runtime)
        else message
        for message in messages
    ]
    return None if reduced == messages else reduced


def split_media(messages: Sequence[Message]) -> list[Message]:
    """Move each result's media into a user message after it, for formats whose results are text only."""
    separated = []
    for message in messages:
        separated.append(message)
        if message.role == "tool" and (attached := message.once(_attachments)):
            separated.append(attached)
    return separated


def content(parts: Sequence[Part]) -> list[str | Media]:
    """Return the text and media of `parts` in order. A text document becomes text, which every model reads."""
    found: list[str | Media] = []
    for part in parts:
        if isinstance(part, Text) and part.text.strip():
            found.append(part.text)
        elif isinstance(part, Media) and part.data and part.is_text:
            found.append(f'<document name="{part.name or ""}">\n{part.data.decode(errors="replace")}\n</document>')
        elif isinstance(part, Media):
            found.append(part)
    return found


def as_base64(media: Media) -> str:
    return base64.b64encode(media.data or b"").decode()


def as_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{as_base64(media)}"


def _note(media: Media) -> str:
    return f"({media} is left out: this model cannot take it.)"


def _attachments(message: Message) -> Message | None:
    parts: list[Part] = []
    for result in message.results:
        if result.media:
            parts += (Text(f"Attached to the result of {result.name}:"), *result.media)
    return Message("user", tuple(parts), from_runtime=True) if parts else None
