"""Shows a run in the terminal as it happens."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from talentry._support import printable
from talentry.trace import events as ev
from talentry.trace.lines import Line, lines_of
from talentry.trace.masking import Masker
from talentry.trace.steps import StepFilter

_STYLES = {"plain": "cyan", "quiet": "dim", "good": "green", "bad": "red", "attention": "yellow"}


def styled(line: Line) -> Text:
    body = Text(line.text, style="dim" if line.tone == "quiet" else "")
    return Text.assemble((f"{line.label:>9}  ", _STYLES[line.tone]), body)


class Display:
    """A run's output. The steps are a log, and masked like one; the answer is for the user, and shown whole."""

    def __init__(self, *, steps_to_stderr: bool = False, quiet: bool = False) -> None:
        self._steps = Console(stderr=steps_to_stderr, highlight=False, soft_wrap=True, quiet=quiet)
        self._answers = Console(highlight=False, soft_wrap=True, quiet=quiet)
        self.has_history = False
        self._masker = Masker()
        self._filter = StepFilter()
        self._talents: ev.TalentsChecked | None = None
        self._streamed = False
        # Text that turns out to precede a call cannot be taken back out of a pipe.
        self._live = self._answers.is_terminal

    def load_history(self, earlier: Iterable[ev.Event]) -> None:
        """Learn what the session's earlier turns have made sensitive."""
        self._masker, self.has_history = Masker(earlier), True

    def show(self, event: ev.Event) -> None:
        self._masker.learn(event)
        self._filter.learn(event)
        match event:
            case ev.TextDelta() if self._live:
                self._answers.print(Text(("" if self._streamed else "\n") + printable(event.text)), end="")
                self._streamed = True
            case ev.RunStarted(parent_id=None) | ev.RunResumed() | ev.RunEnded(status="failed", parent_id=None):
                self._end_text()
            case ev.TalentsChecked() if self._talents and self._talents.talents == event.talents:
                pass
            case ev.RunEnded(status="done", parent_id=None):
                if not self._live:
                    self._steps.print()
                    self._answers.print(Text(printable(ev.as_text(event.output))))
                self._end_text()
            case _:
                self._talents = event if isinstance(event, ev.TalentsChecked) else self._talents
                masked = self._masker.mask(event)
                for line in lines_of(self._filter.shown(masked) if self._filter.hides_steps else masked):
                    self.line(line)

    def line(self, line: Line) -> None:
        self._end_text()
        self._steps.print(styled(line))

    def heading(self, text: str) -> None:
        self._talents = None
        self._steps.print(Text(f"\n{printable(text)}", style="bold"))

    def _end_text(self) -> None:
        if self._streamed:
            self._answers.print()
            self._streamed = False
