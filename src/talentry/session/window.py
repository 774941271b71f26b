"""The part of the history that is sent: all of it, until a compaction puts a note in the place of its start."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from talentry._support import estimate_tokens
from talentry.messages import Media, Message, Text, ToolCall, ToolResult
from talentry.trace import events as ev

_TOKENS_FOR_A_MESSAGE = 4
# On the high side of what providers charge.
_TOKENS_FOR_AN_IMAGE = 1_600
_TOKENS_FOR_A_PAGE = 2_000
_BYTES_IN_A_PAGE = 50_000
_AUDIO_BYTES_IN_A_TOKEN = 500
_PDF_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")


class Window:
    def __init__(self, history: list[Message]) -> None:
        self.start = 0
        """The messages before this one are the archive."""
        self.summary = ""
        self.unsummarised: int | None = None
        self.limit: int | None = None
        """How many tokens the provider has shown that it takes at most, by our estimate."""
        self.context_tokens: int | None = None
        """What the model that replied last has said of itself."""
        self._history = history
        self._head: list[Message] = []
        self._head_end = 0
        self._tokens = 0
        self._counted = 0

    @property
    def messages(self) -> tuple[Message, ...]:
        return (*self._head, *self._history[self._head_end :]) if self._head else tuple(self._history)

    @property
    def tokens(self) -> int:
        """An estimate, at the cost of the messages since the last one."""
        if self._counted < len(self._history):
            self._tokens += sum(map(size, self._history[self._counted :]))
            self._counted = len(self._history)
        return self._tokens

    def compact(self, event: ev.HistoryCompacted) -> None:
        history = self._history
        pinned = [message for message in history[: event.start] if message.role == "system"]
        request = [history[event.request]] if event.request < event.start else []
        note = [Message.note(event.note)] if event.start else []
        kept = [_clipped(message, event.max_chars) for message in history[event.start :]]
        self.start, self.summary, self.limit = event.start, event.summary, event.limit or self.limit
        self.unsummarised = event.unsummarised
        self._head, self._head_end = [*pinned, *note, *request, *kept], len(history)
        self._tokens, self._counted = sum(map(size, self._head)), len(history)


def size(message: Message) -> int:
    tokens = _TOKENS_FOR_A_MESSAGE
    for part in message.parts:
        if isinstance(part, ToolResult):
            tokens += estimate_tokens(part.name + part.text) + sum(map(_media_size, part.media))
        elif isinstance(part, ToolCall):
            tokens += estimate_tokens(f"{part.name} {part.arguments}")
        elif isinstance(part, Text | Media):
            tokens += estimate_tokens(part.text) if isinstance(part, Text) else _media_size(part)
    return tokens


def transcript(message: Message) -> str:
    if message.role == "tool":
        return "\n".join(f"{result.name} returned: {result.text}" for result in message.results)
    text = " ".join([message.text, *map(str, message.media)]).strip()
    said = [f"{'note' if message.from_runtime else message.role}: {text}"] if text else []
    return "\n".join([*said, *(f"assistant called {c.name} {ev.as_text(c.arguments)}" for c in message.tool_calls)])


def cut_points(messages: Sequence[Message], after: int) -> list[int]:
    """List where a window may start, latest first: anywhere but between calls and their results."""
    return [at for at in range(len(messages) - 1, after - 1, -1) if messages[at].role != "tool"]


def _media_size(media: Media) -> int:
    data = media.data or b""
    if media.is_text:
        return estimate_tokens(data.decode(errors="replace"))
    if media.kind == "document":
        # A compressed PDF hides its pages.
        return _TOKENS_FOR_A_PAGE * (len(_PDF_PAGE.findall(data)) or len(data) // _BYTES_IN_A_PAGE + 1)
    return len(data) // _AUDIO_BYTES_IN_A_TOKEN if media.kind == "audio" and data else _TOKENS_FOR_AN_IMAGE


def _clipped(message: Message, limit: int | None) -> Message:
    def clip(part: ToolResult, limit: int) -> ToolResult:
        cut = f"{part.text[:limit]}\n[Truncated to fit the context: {limit} of {len(part.text)} characters shown.]"
        return part if len(part.text) <= limit else replace(part, text=cut)

    if limit is None or message.role != "tool":
        return message
    return replace(message, parts=tuple(clip(result, limit) for result in message.results))
