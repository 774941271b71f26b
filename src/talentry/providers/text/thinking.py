"""The tags round a model's reasoning, and a splitter for a leading block, however the stream is cut."""

THINK_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<scratch_pad>": "</scratch_pad>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",
}


class ThinkSplitter:
    def __init__(self) -> None:
        self._answering = False
        self._closer: str | None = None
        self._held = ""

    def feed(self, piece: str) -> tuple[str, str]:
        """Add a piece, and return the new reasoning and answer text that are certain by now."""
        if self._answering:
            return "", piece
        text, self._held, thought = self._held + piece, "", ""
        if self._closer is None:
            text = text.lstrip()
            opener = next((tag for tag in THINK_TAGS if text.startswith(tag)), None)
            if opener is None and any(tag.startswith(text) for tag in THINK_TAGS):
                self._held = text
                return "", ""
            self._closer, text = (THINK_TAGS[opener], text[len(opener) :]) if opener else ("", text)
        if closer := self._closer:
            thought, closed, text = text.partition(closer)
            if not closed:
                begun = next((size for size in range(len(closer), 0, -1) if thought.endswith(closer[:size])), 0)
                self._held = closer[:begun]
                return thought[: len(thought) - begun], ""
            self._closer = ""
        text = text.lstrip()
        self._answering = bool(text)
        return thought, text
