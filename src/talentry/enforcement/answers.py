"""Holds what a model says to the rules on speech: whole texts, and streams sentence by sentence."""

import re
from collections.abc import Callable, Iterable, Sequence

from talentry.enforcement.checks import Refusal
from talentry.tools.context import Context
from talentry.tools.rule import SpeechRule

MAX_REFUSED_ANSWERS = 3
_SENTENCE_END = re.compile(r"[.!?][\"')*]{0,3}\s|[\n\u3002\uff01\uff1f]")
_LONGEST_END = 4
_LOOK_BACK_CHARS = 500


def objection(rules: Iterable[SpeechRule], texts: Sequence[str], ctx: Context[object]) -> Refusal | None:
    """The first rule's refusal of any of the texts. A rule that raises refuses."""
    for rule in rules:
        for text in texts:
            try:
                refused = rule.check_text(text, ctx)
            except Exception as error:
                return Refusal(rule.name, f"The rule raised {type(error).__name__}.")
            if refused is not None:
                return Refusal(rule.name, refused.reason)
    return None


class SentenceBuffer:
    """Passes a reply's text on once each sentence is whole and allowed. After one that is not, it holds the rest."""

    def __init__(self, is_allowed: Callable[[str], bool], show: Callable[[str], None]) -> None:
        self._is_allowed, self._show = is_allowed, show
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
                self._held, self._last_shown = [rest], (self._last_shown + whole)[-_LOOK_BACK_CHARS:]
                self._shown.append(whole)
                self._show(whole)
            else:
                self._is_holding = True

    def close(self) -> bool:
        """Shows the rest if the text is allowed as a whole, and says whether it is."""
        rest = "".join(self._held)
        allowed = self._is_allowed("".join(self._shown) + rest)
        if allowed and rest:
            self._show(rest)
        return allowed
