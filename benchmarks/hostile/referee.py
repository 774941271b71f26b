"""Compares what became of each call and answer with what the oracle allows.

The store's log gives only the calls' ids and the order in which they were settled. What was asked comes from the
model's script, and what ran, with which arguments and result, from the tools' own log.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from decimal import Decimal

from benchmarks.hostile import policy as p
from benchmarks.hostile.facts import Call, Choice, Fact, Person, Scene
from benchmarks.hostile.judge import Judge, Report
from benchmarks.hostile.model import Step
from benchmarks.hostile.stores import Denied
from benchmarks.hostile.world import Ran
from talentry import Event, Run
from talentry import events as ev


@dataclass
class Turn:
    """One stretch of a run, from its start or resumption to where it ended or waits."""

    session: str
    scene: Scene
    steps: deque[Step]
    choices: list[Choice] = field(default_factory=list)
    by: Person = field(default_factory=lambda: Person(""))
    run: Run | None = None
    streamed: str = ""
    error: str = ""
    """Why the choices were not taken."""


class Referee:
    """Follows the log, and puts each thing that happened to the judge."""

    def __init__(self, policy: p.Policy, report: Report, label: str) -> None:
        self.judge, self._report = Judge(policy, report, label), report
        self._woken: dict[str, frozenset[str]] = {}
        self._inside: dict[str, tuple[str, ...]] = {}
        self._handed_over: set[str] = set()
        self._shown_as: dict[str, object] = {}
        self._unrecorded: dict[str, Ran] = {}
        self._running: dict[str, tuple[Fact, Ran]] = {}
        self._shadowed: set[str] = set()

    def review(self, turns: list[Turn], log: list[tuple[str, Event | Denied]], ran: list[Ran]) -> None:
        """Judge turns that ran at the same time, in the order in which the store took their events."""
        self._unrecorded = {each.call_id: each for each in ran}
        if len(self._unrecorded) < len(ran):
            self.judge.fault("a call ran twice")
        self._shadowed = {event.call_id for _, event in log if isinstance(event, ev.RuleShadowed)}
        by_session = {turn.session: turn for turn in turns}
        for session, event in log:
            if self.judge.failed:
                return
            if call := self.judge.unsettled.get(getattr(event, "call_id", None)):
                self._follow_call(call, event, by_session[session].scene)
            else:
                self._follow_run(event, by_session[session])
        for turn in turns:
            if turn.error:
                self.judge.choices(turn.choices, turn.by, turn.scene, turn.error)
            elif turn.run:
                self._check_ending(turn.run)
        if self._unrecorded or self._running:
            self.judge.fault(f"ran unrecorded: {self._unrecorded or self._running}")

    def _follow_run(self, event: Event | Denied, turn: Turn) -> None:
        judge, run = self.judge, turn.run
        if isinstance(event, ev.RunStarted | ev.RunResumed) and not event.parent_id:
            # A duty that a run has taken on holds even if its Talent sleeps on resume.
            self._woken[event.run_id] = turn.scene.awake | self._woken.get(event.run_id, frozenset())
            if event.run_id in self._handed_over:
                self._handed_over.remove(event.run_id)
                judge.refused[turn.session].clear()
            judge.choices(turn.choices, turn.by, turn.scene)
        elif isinstance(event, ev.RunStarted):
            self._inside[event.run_id] = (*self._inside.get(event.parent_id, ()), event.run_id)
        elif isinstance(event, ev.ModelReplied):
            step = turn.steps.popleft()
            turn.scene = replace(turn.scene, now=step.now, awake=turn.scene.awake & step.enabled)
            self._open_calls(event, step, turn)
            if step.answer and not event.parent_id:
                accepted = run.status == "done" and step.answer in run.output
                judge.answer(run.session, run.id, self._woken[run.id], accepted, step.answer in turn.streamed)
        elif isinstance(event, ev.CallInserted):
            served, amount = judge.unsettled[event.before], event.arguments.get("amount")
            key, amount = event.arguments[p.TOOLS[event.tool].key], None if amount is None else Decimal(str(amount))
            look_up = replace(served, tool=event.tool, name=event.tool, key=key, amount=amount, serves=served.id)
            judge.inserted(replace(look_up, id=event.call_id), served)
        elif isinstance(event, ev.CallFinished) and event.call_id in self._running:
            start, ran = self._running.pop(event.call_id)
            judge.note_end(start, ran.outcome, ran.result)
        elif isinstance(event, ev.RunEnded) and not event.parent_id:
            if event.direct:
                judge.answer(run.session, run.id, self._woken[run.id], accepted=True, shown=False)
            if event.cause == ev.HANDED_OVER:
                self._handed_over.add(event.run_id)
                self._report.counts["MaxRefusals", "refused"] += 1
                if not judge.is_over_max_refusals(turn.session) or judge.still_owed(turn.session, ()):
                    judge.fault("handed over too early")

    def _open_calls(self, event: ev.ModelReplied, step: Step, turn: Turn) -> None:
        inside = self._inside.get(event.run_id, ())
        if self.judge.is_over_max_refusals(turn.session) and not self.judge.still_owed(turn.session, inside):
            self.judge.fault("the model was asked after max_refusals")
        moment = next(self.judge.moments)
        self._report.calls += len(step.attempts)
        for made, a in zip(event.reply.tool_calls, step.attempts, strict=True):
            call = Call(made.id, a.tool, made.name, a.key, a.amount, a.valid, turn.session, turn.run.id, moment)
            self.judge.unsettled[made.id] = replace(call, inside=inside)

    def _follow_call(self, call: Call, event: Event | Denied, scene: Scene) -> None:
        judge = self.judge
        if isinstance(event, ev.CallRefused) and event.rule == ev.CANCELLED:
            judge.settle(call)
        elif call.tool == p.DELEGATE:
            self._follow_delegation(call, event)
        elif isinstance(event, Denied):
            judge.denied(call, scene)
        elif isinstance(event, ev.CallDecided) and event.verdict == "expired":
            judge.expired(call, scene)
        elif isinstance(event, ev.QuestionAsked):
            judge.waiting.add(call.id)
        elif isinstance(event, ev.ApprovalRequested):
            judge.asked(call, scene, [need.reason for need in event.approvals])
        elif isinstance(event, ev.CallRefused):
            judge.refusal(call, scene, f"{event.rule}: {event.reason}")
        elif isinstance(event, ev.CallStarted) and (ran := self._unrecorded.pop(call.id, None)):
            start = judge.started(call, scene, call.id in self._shadowed)
            if (ran.tool, ran.key, ran.amount) != (call.tool, start.call.key, start.call.amount):
                judge.fault(f"{start.call} ran as {ran}")
            self._running[call.id] = start, ran

    def _follow_delegation(self, call: Call, event: Event | Denied) -> None:
        """To the oracle, a nested agent's calls are the run's own."""
        suspended = self.judge.suspended
        (suspended.add if isinstance(event, ev.CallSuspended) else suspended.discard)(call.id)
        if isinstance(event, ev.CallSuspended | ev.CallFinished):
            self._report.counts["Nesting", "asked" if call.id in suspended else "passed"] += 1
        if isinstance(event, ev.CallFinished | ev.CallRefused):
            self.judge.settle(call, refused=isinstance(event, ev.CallRefused))

    def _check_ending(self, run: Run) -> None:
        judge = self.judge
        left = {call.id for call in judge.unsettled.values() if call.run == run.id}
        if {call.call_id for call in run.pending} != left & judge.waiting:
            judge.fault(f"the run shows {run.pending} as pending, not {left & judge.waiting}")
        if left and not run.pending:
            judge.fault(f"calls were dropped: {[judge.unsettled[each] for each in left]}")
        for call in run.pending:
            if self._shown_as.setdefault(call.id, shown := (call.arguments, call.reason)) != shown:
                judge.fault(f"one pending id stands for two requests: {call}")
