"""Lists and counts what rules in log-only or shadow mode would have refused, from stored runs."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from talentry.enforcement.stored_runs import by_session, rows_of
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.stores import Store
from talentry.trace import events as ev

EventView = Callable[[ev.Event], ev.Event | None]
"""Gives an event as its reader may see it."""
Label = tuple[str, str | None, str | None]
"""What is counted, with a rule or None for any, and a tool or None for answers."""


@dataclass(frozen=True, slots=True)
class Objection:
    """One rule would have refused a call or an answer, or had a call wait for approval."""

    time: float
    run: str
    """The top-level run, also where `agent` was nested in it."""
    session: str
    seq: int
    """The number of its RuleShadowed event in the session."""
    agent: str
    call: str | None
    tool: str | None
    """It is None for an answer, and so is `call`."""
    arguments: dict[str, Any] = field(repr=False)
    rule: str
    reason: str = field(repr=False)

    @property
    def position(self) -> tuple[float, int, str]:
        """Its place among all objections, by time."""
        return self.time, self.seq, self.run


class RuleCount(NamedTuple):
    rule: str
    tool: str | None
    refused: int
    """How many calls of the tool, or with no tool how many answers, the rule has objected to."""
    seen: int
    """How many there have been."""


@dataclass(frozen=True)
class WouldRefuse:
    objections: list[Objection]
    """Oldest first. A call has one for each rule that objected."""
    rules: list[RuleCount]
    """The highest count first."""
    calls: int
    refused_calls: int
    answers: int
    refused_answers: int

    def counts_as_json(self) -> dict[str, Any]:
        totals = {name: getattr(self, name) for name in ("calls", "refused_calls", "answers", "refused_answers")}
        return {**totals, "rules": [count._asdict() for count in self.rules]}


class ObjectionCollector:
    """Gathers the objections of runs. `rule` leaves out the other rules' objections, and `since` all that is older."""

    def __init__(self, rule: str | None = None, since: datetime | None = None) -> None:
        self._rule, self._since = rule, since.timestamp() if since else float("-inf")
        self.objections: list[Objection] = []
        self.counts = Counter[Label]()
        """Those of separate runs add up."""

    def add(self, session: Session, run: RunState, view: EventView) -> None:
        """Add a top-level run, and the runs inside it."""
        seen: dict[str, str | None] = {inner.id: None for inner in run.tree() if self._has_answered(inner)}
        sources: dict[str, ev.Event] = {}
        shadowed: dict[tuple[str, str, str], ev.RuleShadowed] = {}
        for event in run.events:
            if isinstance(event, ev.ModelReplied | ev.CallInserted | ev.CallStarted):
                calls = _calls_in(event)
                sources |= dict.fromkeys(calls, event)
                seen |= {call_id: tool for call_id, (tool, _) in calls.items() if event.time >= self._since}
            elif isinstance(event, ev.RuleShadowed) and event.time >= self._since:
                subject = event.call_id or event.run_id
                seen[subject] = event.tool if event.call_id else None
                if self._rule in (None, event.rule):
                    # A call is checked again each time that it goes on, as after its tool has paused.
                    shadowed.setdefault((subject, event.rule, event.reason), event)
        self.counts.update(("seen", None, tool) for tool in seen.values())
        objected = {(subject, by) for subject, rule, _ in shadowed for by in (rule, None)}
        self.counts.update(("objected", rule, seen[subject]) for subject, rule in objected)
        for (subject, rule, _), event in shadowed.items():
            shown, source = view(event), sources.get(subject)
            assert isinstance(shown, ev.RuleShadowed)
            _, arguments = _calls_in(source and view(source)).get(subject, ("", {}))
            agent, tool = session.runs[event.run_id].started.agent, seen[subject]
            self.objections.append(
                Objection(
                    event.time, run.id, session.name, event.seq, agent, event.call_id, tool, deepcopy(arguments),
                    rule, shown.reason,
                )
            )  # fmt: skip

    def result(self) -> WouldRefuse:
        seen = Counter({tool: count for (kind, _, tool), count in self.counts.items() if kind == "seen"})
        objected = [(rule, tool, count) for (kind, rule, tool), count in self.counts.items() if kind == "objected"]
        refused = Counter({tool: count for rule, tool, count in objected if rule == self._rule})
        shown = [row for row in objected if self._rule in (None, row[0])]
        by_rule = [RuleCount(rule, tool, count, seen[tool]) for rule, tool, count in shown if rule is not None]
        return WouldRefuse(
            sorted(self.objections, key=lambda objection: objection.position),
            sorted(by_rule, key=lambda count: (-count.refused, count.rule, count.tool or "")),
            seen.total() - seen[None],
            refused.total() - refused[None],
            seen[None],
            refused[None],
        )

    def _has_answered(self, run: RunState) -> bool:
        return run.has_answered and run.events[-1].time >= self._since


async def read_objections(
    store: Store, name: str, session: str | None, rule: str | None, since: datetime | None
) -> WouldRefuse:
    """Read all the runs of the Enforcer of this name, one session at a time, with sensitive values masked."""
    from talentry.trace.masking import Masker  # its patterns are slow to compile

    collector = ObjectionCollector(rule, since)
    for session_name, run_ids in by_session(await rows_of(store, name, session=session)).items():
        loaded = Session(session_name, await store.load(session_name))
        masker = Masker(loaded.events)
        for run in filter(None, map(loaded.runs.get, run_ids)):
            collector.add(loaded, run, masker.mask)
    return collector.result()


def _calls_in(event: ev.Event | None) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return the tool and the arguments of each call that the event makes or starts, by the call's id."""
    if isinstance(event, ev.CallInserted | ev.CallStarted):
        return {event.call_id: (event.tool, event.arguments)}
    return {call.id: (call.name, call.arguments) for call in event.calls} if isinstance(event, ev.ModelReplied) else {}
