"""Conversion of a conversation's steps into the events that a run would have recorded."""

from collections.abc import Iterable

from talentry import messages
from talentry.procedures.log_formats.results import REFUSED, is_of_output_tool, status_of
from talentry.procedures.log_formats.steps import Call, Reply, Said, Step
from talentry.providers.arguments import read_call
from talentry.trace import events as ev


def events_of(steps: Iterable[Step], name: str) -> list[ev.Event]:
    """Convert steps whose calls hold their results, starting a run at each message of the user."""
    writer = _EventWriter(name)
    for step in steps:
        if isinstance(step, Said):
            writer.end_run()
            writer.start_run(step.text, step.time)
        elif isinstance(step, Reply):
            writer.reply(step)
    writer.end_run()
    return writer.events


class _EventWriter:
    def __init__(self, name: str) -> None:
        self.events: list[ev.Event] = []
        self._name = name
        self._run_id = ""
        self._time = 0.0
        self._last_text = ""

    def start_run(self, text: str, time: float) -> None:
        self._run_id, self._last_text, self._time = f"{self._name}#{len(self.events)}", "", time
        self._add(ev.RunStarted("", (messages.Message.user(text),), {}))

    def end_run(self) -> None:
        if self._run_id:
            # A log does not say whether its last words are an answer or a question; the question mark has to.
            answered = self._last_text and not self._last_text.rstrip().endswith(("?", "\uff1f"))
            self._add(ev.RunEnded("done" if answered else "waiting"))

    def reply(self, reply: Reply) -> None:
        if not self._run_id:
            if not reply.calls:
                return  # a greeting
            self.start_run("", reply.time)
        self._time = reply.time
        calls, texts = [], [reply.text]
        for call in reply.calls:
            read = read_call(*((call.result and call.result.executed) or (call.name, call.arguments)))
            if call.is_answer or is_of_output_tool(call.result):
                texts.append(ev.as_text(call.arguments if read.problem else read.arguments))
            else:
                calls.append((call, read))
        if calls:
            self._last_text = ""
            self._add(ev.ModelReplied(messages.Reply.of(texts.pop(0), *(read for _, read in calls))))
        for call, read in calls:
            self._run(call, read)
        if texts:
            self._last_text = "\n".join(filter(None, texts))
            self._add(ev.ModelReplied(messages.Reply.of(self._last_text)))

    def _run(self, logged: Call, call: messages.ToolCall) -> None:
        result = logged.result
        status, text = (status_of(result), ev.as_text(result.value)) if result else ("unknown", "")
        if status == "not_run" or (call.problem and status != "ok"):
            # Only what a rule has refused counts towards `max_refusals`.
            rule = refusal[1] if (refusal := REFUSED.match(text)) else ev.CANCELLED
            self._add(ev.CallRefused(call.id, call.name, rule, text))
            return
        self._add(ev.CallStarted(call.id, call.name, call.arguments, {}, call.id, False, False, hearsay=logged.hearsay))
        if result is None or status == "unknown":
            self._add(ev.CallInterrupted(call.id, call.name, "The log has no result."))
        else:
            value = result.value if status == "ok" else text
            self._add(ev.CallFinished(call.id, call.name, status, value, 1, time=result.time))

    def _add(self, event: ev.Event) -> None:
        event.seq, event.run_id, event.time = len(self.events), self._run_id, event.time or self._time
        self.events.append(event)
