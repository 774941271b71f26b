"""Media on the wire, and what stands in for media that a model cannot take."""

import base64
import re
from collections.abc import Sequence

from msgspec.structs import replace

from talentry.errors import BadRequestError
from talentry.messages import Media, Message, Part, Text, ToolResult

_COMPLAINT = re.compile(
    r"(?i)\b(image|audio|pdf|vision|multi.?modal)|input_(image|audio|file)|unknown variant .file|should be .input text"
)


class UnsupportedMedia(BadRequestError):
    """The format has no way to send this."""

    media: Media


def unsupported(media: Media, api: str, takes: str) -> UnsupportedMedia:
    error = UnsupportedMedia(f"{api} cannot take {media.media_type}{' by URL' if media.url else ''}. It takes {takes}.")
    error.media = media
    return error


def is_blamed(error: BadRequestError) -> bool:
    return bool(_COMPLAINT.search(str(error)))


def left_out(messages: list[Message], like: Media | None = None) -> list[Message] | None:
    """With a note in the place of media, or of one type of it. None if that changes nothing.

    Otherwise one file would fail every later request of its session. What the user has just sent is
    never left out: an answer that ignores it is worse than an error.
    """

    def goes(media: Media) -> bool:
        return not media.is_text and (not like or (media.media_type, not media.url) == (like.media_type, not like.url))

    def without(part: Part) -> Part:
        if isinstance(part, ToolResult):
            text = "\n".join([part.text, *map(_note, filter(goes, part.media))])
            return replace(part, text=text, media=tuple(media for media in part.media if not goes(media)))
        return Text(f"\n{_note(part)}\n") if isinstance(part, Media) and goes(part) else part

    last = messages[-1] if messages else None
    lighter = [
        replace(message, parts=tuple(map(without, message.parts)))
        if any(map(goes, message.media)) and not (message is last and last.role == "user" and not last.from_runtime)
        else message
        for message in messages
    ]
    return None if lighter == messages else lighter


def media_apart(messages: Sequence[Message]) -> list[Message]:
    """For formats whose results are text only: a result's media follows it in a user message."""
    apart = []
    for message in messages:
        apart.append(message)
        if message.role == "tool" and (attached := message.once(_attachments)):
            apart.append(attached)
    return apart


def content(parts: Sequence[Part]) -> list[str | Media]:
    """Text and media in order. A text document becomes text, which every model reads."""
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
