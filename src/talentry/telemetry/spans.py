"""The observer that reports each turn, model call and tool call as a span, filled in from the events."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from talentry.enforcement.builtin_tools import Question
from talentry.enforcement.checks import UNKNOWN_TOOL
from talentry.providers.model_override import NamedModel
from talentry.session.observers import Activity
from talentry.session.run_state import Waiting
from talentry.session.state import Session
from talentry.telemetry import conventions as names
from talentry.telemetry.content import SpanContent
from talentry.telemetry.conventions import Attributes
from talentry.telemetry.meters import Meters
from talentry.trace import events as ev

_SPAN_EVENTS: dict[type[ev.Event], str] = {
    ev.CallRefused: names.REFUSED,
    ev.RuleShadowed: names.SHADOWED,
    ev.ApprovalRequested: names.ASKED,
    ev.CallDecided: names.DECIDED,
    ev.CallInterrupted: names.INTERRUPTED,
}
_NAMED_BY = {"turn": names.AGENT, "model": names.REQUEST_MODEL, "tool": names.TOOL}

_enclosing: ContextVar[SpanContent | None] = ContextVar("talentry_content", default=None)


@dataclass(slots=True)
class _OpenSpan:
    """A span that has not been ended yet, with what still has to go on it."""

    kind: str
    span: Span
    events: list[ev.Event] = field(default_factory=list)
    """The events from which its content is taken."""
    span_events: list[tuple[int, ev.Event]] = field(default_factory=list)
    ended: int = 0


class Spans:
    def __init__(self, session: Session, tracer: Tracer, meters: Meters, content: bool) -> None:
        self._session, self._tracer, self._meters = session, tracer, meters
        self._content = SpanContent(session, _enclosing.get()) if content else None
        self._latest: dict[tuple[str, str], _OpenSpan] = {}
        """The latest spans, by kind and by the id of the run or the call."""
        self._since_reply: defaultdict[str, list[ev.Event]] = defaultdict(list)
        """For each run, the events since its model's last reply."""
        self._early_events: list[tuple[int, ev.Event]] = []
        """Span events that wait for a span: decisions are recorded before the turn that acts on them begins."""
        self._finished: list[_OpenSpan] = []

    def on_event(self, event: ev.Event) -> None:
        turn = self._latest.get(("turn", event.run_id))
        if type(event) in _SPAN_EVENTS:
            (turn.span_events if turn else self._early_events).append((time.time_ns(), event))
        if isinstance(event, ev.CallRefused):
            labels = {name: value for name, value in _event_attributes(event).items() if name != names.CALL_ID}
            self._meters.refusals.add(1, {names.AGENT: self._agent(event.run_id), **labels})
        elif isinstance(event, ev.TalentsChecked) and turn:
            turn.span.set_attribute(names.AWAKE, [talent.name for talent in event.talents if talent.active])
        if self._content:
            self._collect_content(event, turn)

    @contextlib.contextmanager
    def around(self, activity: Activity) -> Iterator[None]:
        if activity.kind == "model" and not isinstance(activity.subject[0], NamedModel):  # a plain function
            yield
            return
        attributes, began = self._start_attributes(activity), time.perf_counter()
        span = self._tracer.start_span(
            f"{attributes[names.OPERATION]} {attributes[_NAMED_BY[activity.kind]]}",
            kind=SpanKind.CLIENT if activity.kind == "model" else SpanKind.INTERNAL,
            attributes=attributes,
        )
        open_span = self._open(activity, span)
        with trace.use_span(span):
            token = _enclosing.set(self._content)
            yield
            _enclosing.reset(token)
            open_span.ended, outcome = time.time_ns(), self._outcome(activity)
            self._meters.measure(activity, time.perf_counter() - began, attributes | outcome)
        span.set_attributes(outcome)
        if names.ERROR_TYPE in outcome:
            span.set_status(StatusCode.ERROR)
        if self._content and span.is_recording():
            self._finished.append(open_span)  # a later call may show that one of its values is sensitive
        else:
            _end(open_span, None)

    def close(self) -> None:
        while self._finished:
            _end(self._finished.pop(), self._content)

    def _open(self, activity: Activity, span: Span) -> _OpenSpan:
        open_span = _OpenSpan(activity.kind, span)
        if activity.kind == "tool":
            open_span.events.append(activity.subject)
        elif activity.kind == "turn":
            open_span.events.append(self._session.runs[activity.run_id].started)
            open_span.span_events, self._early_events = self._early_events, []
            if self._content:
                self._content.note_sensitive_talents(activity.subject)
        key = activity.subject.call_id if activity.kind == "tool" else activity.run_id
        self._latest[activity.kind, key] = open_span
        return open_span

    def _collect_content(self, event: ev.Event, turn: _OpenSpan | None) -> None:
        self._since_reply[event.run_id].append(event)
        if isinstance(event, ev.ModelReplied):
            exchanged = self._since_reply.pop(event.run_id)
            if chat := self._latest.pop(("model", event.run_id), None):
                chat.events = exchanged
        elif isinstance(event, ev.CallFinished) and (tool := self._latest.pop(("tool", event.call_id), None)):
            tool.events.append(event)
        elif isinstance(event, ev.RunEnded) and turn:
            turn.events.append(event)

    def _start_attributes(self, activity: Activity) -> Attributes:
        attributes = {
            names.OPERATION: names.OPERATIONS[activity.kind],
            names.AGENT: self._agent(activity.run_id),
            names.RUN_ID: activity.run_id,
            names.CONVERSATION: self._session.name,
        }
        if activity.kind == "model":
            model, request = activity.subject
            attributes |= names.of_request(model.spec, request.options)
        elif activity.kind == "tool":
            call: ev.CallStarted = activity.subject
            attributes |= {names.TOOL: call.tool, names.CALL_ID: call.call_id, names.TOOL_TYPE: "function"}
            attributes |= {names.TALENT: call.talent} if call.talent else {}
        return attributes

    def _outcome(self, activity: Activity) -> Attributes:
        outcome = names.of_reply(activity.reply) if activity.reply else {}
        if activity.kind == "turn":
            outcome[names.STATUS] = self._session.runs[activity.run_id].status
        if activity.error and not isinstance(activity.error, Waiting | Question):
            outcome[names.ERROR_TYPE] = type(activity.error).__name__
        elif outcome.get(names.STATUS) == "stopped":
            outcome[names.ERROR_TYPE] = "stopped"
        return outcome

    def _agent(self, run_id: str) -> str:
        return self._session.runs[run_id].started.agent


def _end(open_span: _OpenSpan, content: SpanContent | None) -> None:
    for at, event in open_span.span_events:
        reason = content.reason_of(event) if content else {}
        open_span.span.add_event(_SPAN_EVENTS[type(event)], _event_attributes(event) | reason, at)
    if content:
        open_span.span.set_attributes(content.of_span(open_span.kind, open_span.events))
    open_span.span.end(open_span.ended)


def _event_attributes(event: ev.Event) -> Attributes:
    fields = {names.TOOL: "tool", names.CALL_ID: "call_id", names.RULE: "rule", names.VERDICT: "verdict"}
    attributes = {name: value for name, source in fields.items() if (value := getattr(event, source, None))}
    if attributes.get(names.RULE) in (UNKNOWN_TOOL, ev.CANCELLED):
        attributes.pop(names.TOOL, None)  # it may be any text that a model wrote
    return attributes
