"""A session's state, folded from its events as they arrive."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from talentry.errors import RunNotFound
from talentry.messages import Message, Reply, ToolCall, Usage
from talentry.session.duties import Duties
from talentry.session.history import History
from talentry.session.ledger import Ledger
from talentry.tools.values import fingerprint
from talentry.trace import events as ev
from talentry.trace.run import Pending, Run
from talentry.trace.trace import Trace


class OpenCall(Struct):
    """A call of the run's last reply that has no result yet."""

    call: ToolCall
    asked_at: int
    waits_for: Literal["approval", "unknown", "question"] | None = None
    reason: str = ""
    request: ev.ApprovalRequested | None = None
    started: ev.CallStarted | None = None
    approved: str | None = None
    """The fingerprint of the arguments that a person approved."""
    decided: bool = False
    in_flight: bool = False


@dataclass(slots=True, eq=False, repr=False)
class RunState:
    started: ev.RunStarted
    attrs: dict[str, Any]
    history: History
    parent: "RunState | None" = None
    children: dict[str, dict[str, "RunState"]] = field(default_factory=dict)
    """By call id, then by key."""
    events: list[ev.Event] = field(default_factory=list)
    """With those of the runs inside it, as is the usage."""
    usage: Usage = field(default_factory=Usage)
    has_unpriced_tokens: bool = False
    seconds: float = 0.0
    ending: ev.RunEnded | None = None
    plan: tuple[ev.Step, ...] = ()
    steps: int = 0
    resumed_at: int = 0
    reply: Reply | None = None
    """The last reply, until the runtime has answered it with a note."""
    open: dict[str, OpenCall] = field(default_factory=dict)
    closed: dict[str, ev.CallFinished | ev.CallRefused] = field(default_factory=dict)
    verdicts: dict[str, ev.Verdict] = field(default_factory=dict)
    rejected: set[tuple[str, str]] = field(default_factory=set)
    """One set for the whole tree, so that delegating is no way to ask again."""

    @property
    def id(self) -> str:
        return self.started.run_id

    @property
    def status(self) -> ev.Status:
        return self.ending.status if self.ending else "running"

    @property
    def output(self) -> Any:
        """As JSON."""
        return self.ending.output if self.ending else None

    @property
    def pending(self) -> list[Pending]:
        return [
            Pending(call_id, asked.tool, deepcopy(asked.values | asked.arguments), kind, slot.reason, run.started.agent)
            for run in self.tree()
            for call_id, slot in run.open.items()
            if (kind := slot.waits_for) and (asked := slot.request if kind == "approval" else slot.started)
        ]

    @property
    def withdrawable(self) -> list[OpenCall]:
        """The open calls that a cancellation can close: all but those whose outcome a person has to give."""
        return [slot for slot in self.open.values() if slot.waits_for != "unknown"]

    @property
    def is_abandoned(self) -> bool:
        """The call that it served has ended."""
        parent = self.parent
        return parent is not None and (self.started.parent_call not in parent.open or parent.is_abandoned)

    @property
    def inner(self) -> list["RunState"]:
        return [child for children in self.children.values() for child in children.values()]

    def tree(self) -> Iterator["RunState"]:
        yield self
        for child in self.inner:
            yield from child.tree()

    def apply(self, event: ev.Event) -> None:
        self._count(event)
        self.history.apply(event)
        match event:
            case ev.CallReopened():
                assert self.reply
                del self.closed[event.call_id]
                call = next(call for call in self.reply.tool_calls if call.id == event.call_id)
                self.open[call.id] = OpenCall(call, event.seq)
            case ev.CallInserted():
                self._insert(event)
            case ev.CallEvent():
                self._apply_to_call(event, self.open[event.call_id])
            case ev.ModelReplied():
                self.steps += 1
                self.reply = event.reply
                self.open = {call.id: OpenCall(call, event.seq) for call in event.calls}
                self.closed = {}
            case ev.PlanChanged():
                self.plan = event.steps
            case ev.ModelTold():
                self.reply = None
            case ev.RunResumed():
                self.attrs, self.ending, self.resumed_at = event.attrs, None, event.seq
            case ev.RunEnded():
                self.ending = event
                self.seconds += event.seconds

    def _insert(self, event: ev.CallInserted) -> None:
        """Open calls are taken in order, also on resume, so the look-up goes before the call that needs it."""
        later = list(itertools.dropwhile(lambda call_id: call_id != event.before, self.open))
        self.open[event.call_id] = OpenCall(event.calls[0], self.open[event.before].asked_at)
        for call_id in later:
            self.open[call_id] = self.open.pop(call_id)

    def _count(self, event: ev.Event) -> None:
        self.events.append(event)
        if isinstance(event, ev.ModelReplied | ev.HistoryCompacted):
            usage = event.reply.usage if isinstance(event, ev.ModelReplied) else event.usage
            self.usage += usage
            self.has_unpriced_tokens |= usage.cost is None and usage.total_tokens > 0
        if self.parent:
            self.parent._count(event)

    def _apply_to_call(self, event: ev.CallEvent, slot: OpenCall) -> None:
        slot.in_flight = isinstance(event, ev.CallStarted)
        match event:
            case ev.CallStarted():
                slot.started = event
            case ev.CallFinished() | ev.CallRefused():
                self.closed[event.call_id] = event
                del self.open[event.call_id]
            case ev.ApprovalRequested():
                slot.waits_for, slot.reason, slot.request = "approval", event.reason, event
            case ev.QuestionAsked():
                slot.waits_for, slot.reason = "question", event.question
            case ev.CallInterrupted() if slot.started and not slot.started.repeatable:
                slot.waits_for, slot.reason = "unknown", event.reason
            case ev.CallDecided():
                self.verdicts[event.call_id] = event.verdict
                slot.waits_for, slot.decided = None, True
                if slot.request and event.verdict == "approved":
                    approved = slot.request.arguments | (event.arguments or {})
                    slot.approved = fingerprint(approved)
                    slot.call = replace(slot.call, arguments=approved) if event.arguments else slot.call
                elif slot.request and event.verdict == "rejected":
                    self.rejected.add((event.tool, fingerprint(slot.request.values)))


class Session:
    def __init__(self, name: str, events: Iterable[ev.Event] = ()) -> None:
        self.name = name
        self.events: list[ev.Event] = []
        self.runs: dict[str, RunState] = {}
        self.history = History()
        self.ledger = Ledger()
        self.duties = Duties(self.ledger)
        self.identity: dict[str, Any] | None = None
        self._started: set[str] = set()
        for event in events:
            self.apply(event)

    def apply(self, event: ev.Event) -> None:
        self.events.append(event)
        if isinstance(event, ev.CallEvent):
            self.ledger.apply(event)
            if isinstance(event, ev.CallDecided):
                self._hear_decision(event)
        elif isinstance(event, ev.RunStarted):
            self._begin(event)
        if isinstance(event, ev.RunStarted | ev.RunResumed) and not event.parent_id:
            self.ledger.turn_began_at = event.seq
        self.runs[event.run_id].apply(event)
        self.duties.apply(event)
        if isinstance(event, ev.CallStarted):
            self._started.add(event.run_id)

    def _begin(self, event: ev.RunStarted) -> None:
        self.ledger.begin(event)
        if event.parent_id:
            # Its task is a model's text, and not the user's words.
            parent = self.runs[event.parent_id]
            self.runs[event.run_id] = child = RunState(event, event.attrs, History(), parent, rejected=parent.rejected)
            parent.children.setdefault(event.parent_call or "", {})[event.key] = child
            return
        self.runs[event.run_id] = RunState(event, event.attrs, self.history)
        self.identity = event.identity
        for message in event.messages:
            if message.role == "user" and not message.from_runtime:
                self.ledger.hear(message.text, event.seq)

    @property
    def in_flight(self) -> set[str]:
        """The runs with a call that has started and not ended."""
        self._started = {
            run_id for run_id in self._started if any(s.in_flight for s in self.runs[run_id].open.values())
        }
        return self._started

    def run(self, run_id: str) -> RunState:
        if run_id not in self.runs:
            raise RunNotFound(f"Run {run_id!r} has been deleted.")
        return self.runs[run_id]

    def writes_of(self, runs: Iterable[RunState]) -> Counter[str]:
        """The tools with which these runs may have changed something outside the trace."""
        started = {e.call_id: e for run in runs for e in run.events if isinstance(e, ev.CallStarted)}
        writes = (e for e in started.values() if not (e.read_only or (e.hearsay and e.repeatable)))
        return Counter(event.tool for event in writes if self.ledger.entries[event.call_id].may_have_happened)

    def _hear_decision(self, event: ev.CallDecided) -> None:
        if event.arguments:
            slot = self.runs[event.run_id].open[event.call_id]
            # They are a source for the very call that they amend, too.
            self.ledger.hear(list(event.arguments.values()), slot.asked_at - 1)
        elif event.reason:
            self.ledger.hear(event.reason, event.seq)

    def snapshot(self, run_id: str, output: Any, messages: list[Message] | None = None) -> Run:
        run = self.runs[run_id]
        reason = run.ending.reason if run.ending else None
        trace = Trace(run.events, self.name, self.events)
        history = run.history.closed() if messages is None else messages
        children = [self.snapshot(child.id, child.output) for child in run.inner]
        agent, parent_id = run.started.agent, run.started.parent_id
        return Run(
            run_id, self.name, run.status, reason, output, run.pending, run.usage, trace, history,
            agent, parent_id, children, run.plan,
        )  # fmt: skip
