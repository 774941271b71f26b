"""gpt-oss's Harmony format: a reply is a row of messages, each on a channel."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from talentry.providers.text.literals import Unreadable

_OPENING = re.compile(r"\s*+(?:<\|start\|>assistant|(?:assistant)? ?(?:to=[^\s<]{1,200}+ ?)?<\|channel\|>)")
_ENDING = re.compile(r"<\|(end|call|return)\|>|(?=<\|start\|>|<\|channel\|>)|\Z")
_RECIPIENT = re.compile(r"to=([^\s<]+)")
_ANOTHER_ROLE = re.compile(r"<\|start\|>(?!assistant)")
# What is left when a server strips the special tokens and parses nothing.
_TO = r" to=functions\.[\w.-]{1,200}?(?=commentary|analysis|(?:json|code)?[\s{])"
_STRIPPED_HEADER = re.compile(
    rf"(?:assistant|\A)(?:(?:analysis|commentary)?(?P<to>{_TO})(?:commentary|analysis)?(?: ?(?:json|code))?"
    r"|(?P<plain>analysis|commentary|final))|(?P<result>functions\.[\w.-]{1,200}+ to=assistant)"
)
_IS_STRIPPED = re.compile(rf"(?s:analysis.*?)?assistant(?:final|(?:analysis|commentary)?{_TO})|commentary{_TO}")


@dataclass(frozen=True, slots=True)
class Segment:
    body: str
    recipient: str | None = None
    is_reasoning: bool = False
    is_invented: bool = False


def segments(text: str) -> Iterator[Segment] | None:
    """Split `text` into Harmony messages. Return None if it is not in this format."""
    if _OPENING.match(text):
        return _segments(text.rstrip())
    if _IS_STRIPPED.match(text):
        return _segments(_STRIPPED_HEADER.sub(_restored, text))
    return None


def _restored(header: re.Match[str]) -> str:
    if header["result"]:
        return "<|start|>functions<|message|>"
    return f"<|channel|>{header['plain'] or 'commentary' + header['to']}<|message|>"


def _segments(text: str) -> Iterator[Segment]:
    at = 0
    while at < len(text):
        start = text.find("<|message|>", at)
        if start < 0 and text[at:].strip() in ("<|start|>assistant", "<|start|>"):
            return
        if start < 0 or not (ending := _ENDING.search(text, start + 11)):
            raise Unreadable("it ends too early")
        header, body, at = text[at:start], text[start + 11 : ending.start()], ending.end()
        on_analysis = "<|channel|>analysis" in header
        recipient = _RECIPIENT.search(header)
        if _ANOTHER_ROLE.search(header):
            yield Segment(body, is_invented=True)
        elif recipient and not (on_analysis and ending[1] == "end"):
            yield Segment(body, recipient[1])
        else:
            yield Segment(body, is_reasoning=on_analysis)
