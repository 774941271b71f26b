"""Holds a streamed reply back until each of its sentences has passed the rules on speech."""

import re
from collections.abc import Callable

_SENTENCE_END = re.compile(r"[.!?][\"')*]{0,3}\s|[\n\u3002\uff01\uff1f]")
_LONGEST_END = 4
_LOOK_BACK_CHARS = 500


class SentenceBuffer:
    """Passes a reply's text on once each sentence is whole and allowed. After one that is not, it holds the rest."""

    def __init__(
        self, is_allowed: Callable[[str], bool], show: Callable[[str], None], may_begin_at: Callable[[str], int] = len
    ) -> None:
        """`may_begin_at` tells where a sentence's end may be the beginning of something forbidden, such as "12. "."""
        self._is_allowed, self._show, self._may_begin_at = is_allowed, show, may_begin_at
        self._shown: list[str] = []
        self._held: list[str] = []
        self._last_shown = self._last_held = ""
        self._is_holding = False

    def add(self, piece: str) -> None:
        self._held.append(piece)
        recent = self._last_held + piece
        ends = [] if self._is_holding else list(_SENTENCE_END.finditer(recent))
        rest = recent[ends[-1].end() :] if ends else recent
        self._last_held = rest[-_LONGEST_END:]
        if ends:
            whole = "".join(self._held).removesuffix(rest)
            # A claim may span sentences. Looking back only so far keeps the cost linear.
            if self._is_allowed(self._last_shown + whole):
                safe = whole[: self._may_begin_at(whole)]
                self._held = [whole[len(safe) :], rest]
                self._last_shown = (self._last_shown + safe)[-_LOOK_BACK_CHARS:]
                # What stays open for long, as before a flood of empty lines, would be read again and again.
                self._is_holding = len(whole) - len(safe) > _LOOK_BACK_CHARS
                if safe:
                    self._shown.append(safe)
                    self._show(safe)
            else:
                self._is_holding = True

    def close(self) -> bool:
        """Show the rest if the text is allowed as a whole, and return whether it is."""
        rest = "".join(self._held)
        allowed = self._is_allowed("".join(self._shown) + rest)
        if allowed and rest:
            self._show(rest)
        return allowed
