"""Replays recorded conversations through the rules. No tool runs, and no model is asked."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from talentry.agents.agent import Agent
from talentry.enforcement import answers as speech
from talentry.enforcement import checks as admission
from talentry.enforcement.activation import Share
from talentry.enforcement.builtin_tools import OPEN_TALENT
from talentry.enforcement.checks import Clearance, Refusal
from talentry.enforcement.tool_search import inner_call
from talentry.engine import planning
from talentry.messages import ToolCall
from talentry.procedures.logs import Log, LogError
from talentry.procedures.recorded import RecordedActivation, RecordedContext, UnknownAttrs
from talentry.session.closing import close_call
from talentry.session.journal import Journal, system_clock
from talentry.session.state import RunState, Session
from talentry.stores import MemoryStore, Reservation
from talentry.talents.prompt import Prompt
from talentry.tools.evidence import NotRecorded
from talentry.tools.tool import Tool
from talentry.trace import events as ev
from talentry.trace.masking import MASK, Masker

_OWN_TOOLS = (OPEN_TALENT, ev.RECALL_TOOL, *planning.TOOL_NAMES)
"""The runtime offers them as needed, and they have no rules."""


class Refused(NamedTuple):
    run: str
    call: int
    """Its position among the calls of the conversation, or of the run in a Talentry trace, from 0."""
    tool: str
    rule: str
    reason: str


@dataclass
class Audit:
    refused: list[Refused] = field(default_factory=list)
    unmet_duties: list[tuple[str, str]] = field(default_factory=list)
    """Each answer that would have been sent back, as (run, rule)."""
    not_checked: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often a rule or gate needed something that was not recorded, by (which, what it needed)."""
    conversations: int = 0
    calls: int = 0
    approvals: int = 0
    """How many calls would have waited for a person. They are not refusals."""


async def audit(agent: Agent, logs: Iterable[Log], attrs: Mapping[str, Any] | None = None) -> Audit:
    """Each call is judged on the log before it, in which every earlier call happened as recorded.

    Rules in shadow mode are checked like the others. Store-wide limits count across all the logs.
    """
    report, store = Audit(), MemoryStore(max_sessions=1)
    for log in logs:
        report.conversations += 1
        name = str(report.conversations)
        async with store.hold(name):
            await _Replay(agent, log, attrs, report, store, name).go()
    return report


class _Replay:
    def __init__(
        self, agent: Agent, log: Log, attrs: Mapping[str, Any] | None, report: Audit, store: MemoryStore, session: str
    ) -> None:
        self._agent, self._log, self._report, self._store = agent, log, report, store
        self._journal = Journal(store, Session(session), "", system_clock, None)
        self._activations: dict[str, RecordedActivation] = {}
        self._attrs: dict[str, Mapping[str, Any]] = {}
        self._given_attrs = attrs
        self._positions: dict[str, int] = {}
        self._counts: Counter[str] = Counter()
        self._judged: set[str] = set()
        self._asked: set[str] = set()
        self._unmet: set[tuple[str, str]] = set()
        self._masker = Masker()
        self._strangers: set[str] = set()
        self._blind_spot: str | None = None

    async def go(self) -> None:
        for expected_seq, event in enumerate(self._log.events):
            if event.seq != expected_seq:
                self._blind_spot = "the session's other runs"
            self._set_clock(event)
            try:
                await self._replay(replace(event))
            except KeyError as error:
                raise LogError(
                    f"{self._log.name}: event {event.seq} refers to {error}, which the trace lacks."
                ) from None

    def _set_clock(self, event: ev.Event) -> None:
        recorded = datetime.fromtimestamp(event.time, UTC)
        use_own = not event.time and self._agent.clock is not system_clock
        self._journal.run_id, self._journal.clock = event.run_id, self._agent.clock if use_own else lambda: recorded

    async def _replay(self, event: ev.Event) -> None:
        if not self._log.is_trace:
            self._unwrap(event)
        match event:
            case ev.RunStarted() | ev.RunResumed():
                await self._journal.record(event)
                await self._activate(event.attrs if self._log.is_trace else self._log.attrs)
            case ev.ModelReplied():
                for call in event.calls:
                    self._positions[call.id] = self._counts[self._name]
                    self._counts[self._name] += 1
                    self._report.calls += 1
                self._check_speech(event.reply.text)
                await self._record(event)
            case ev.CallInserted():
                self._positions[event.call_id] = self._positions[event.before]
                await self._record(event)
            case ev.CallStarted() | ev.ApprovalRequested():
                await self._admit(event)
            case ev.CallRefused():
                slot = self._journal.run.open[event.call_id]
                if not slot.decided:
                    await self._judge(slot.call)
                await close_call(self._journal, event)
            case ev.CallFinished():
                event.result = event.result if self._log.is_trace else self._parsed(event)
                if MASK in event.text:
                    self._blind_spot = "values that the export has masked"
                await close_call(self._journal, event)
                self._masker.learn(event)
            case ev.RunEnded():
                owed = self._journal.session.duties.owed_by(event.run_id) if event.status == "done" else ()
                unmet = dict.fromkeys((self._name, duty.rule) for duty in owed)
                self._report.unmet_duties += [duty for duty in unmet if duty not in self._unmet]
                self._unmet.update(unmet)
                await self._record(event)
            case ev.CallEvent():
                await self._record(event)

    def _unwrap(self, event: ev.Event) -> None:
        """A chat log holds `call_tool` as the model wrote it, where a trace holds the inner call."""
        if isinstance(event, ev.ModelReplied) and self._activation.shelves.active:
            event.forwarded = tuple(filter(None, map(inner_call, event.reply.tool_calls)))
        elif isinstance(event, ev.CallEvent):
            call = self._journal.run.open[event.call_id].call
            event.tool = call.name
            if isinstance(event, ev.CallStarted):
                event.arguments = call.arguments

    @property
    def _name(self) -> str:
        return self._journal.run_id if self._log.is_trace else self._log.name

    async def _record(self, event: ev.Event, reservation: Reservation | None = None) -> None:
        await self._journal.record(event, reservation=reservation)
        self._masker.learn(event)

    async def _activate(self, recorded: Mapping[str, Any] | None) -> None:
        session = self._journal.session
        run, prompt = self._journal.run, Prompt(self._journal.run.history.as_of(self._journal.run_id))
        known = recorded is not None or self._given_attrs
        prompt.attrs = {**(recorded or {}), **(self._given_attrs or {})} if known else UnknownAttrs()
        agent = self._agent_of(run)
        if agent is None:
            self._strangers.add(run.id)
            self._report.not_checked[f"the calls of {run.started.agent}", "an agent that is made at run time"] += 1
        setup = (agent or self._agent).setup()
        activation = RecordedActivation(setup.talents, setup.tools, prompt, self._report.not_checked)
        if run.parent:
            activation.nest_in(self._activations[run.parent.id], Share() if run.started.shares_talents else None)
        self._activations[run.id], self._attrs[run.id] = activation, prompt.attrs
        await activation.start(opened=[talent.name for talent in setup.talents], asks=True)
        session.ledger.find_tools_through(activation, run.id)
        checked = self._activation.event()
        await self._record(replace(checked, duties=tuple(replace(duty, shadow=False) for duty in checked.duties)))

    @property
    def _activation(self) -> RecordedActivation:
        return self._activations[self._journal.run_id]

    def _agent_of(self, run: RunState) -> Agent | None:
        if run.parent is None:
            return self._agent
        call = run.parent.open[run.started.parent_call or ""].call
        tool = self._activations[run.parent.id].find_tool(call.name)
        return tool.agent if tool and isinstance(tool.agent, Agent) else None

    async def _admit(self, event: ev.CallStarted | ev.ApprovalRequested) -> None:
        """The call goes on record as it happened, with the values and the owner that today's tool gives it."""
        call = replace(self._journal.run.open[event.call_id].call, arguments=event.arguments)
        tool, clearance = self._activation.find_tool(call.name), await self._judge(call)
        event.values, event.talent = clearance.values, tool.talent.name if tool and tool.talent else None
        if isinstance(event, ev.CallStarted):
            event.duties = tuple(clearance.duties)
            event.read_only, event.repeatable = (tool.read_only, tool.repeatable) if tool else (False, True)
            event.hearsay |= bool(tool and (tool.hearsay or tool.delegates))
        await self._record(event, Reservation(call.id, tuple(claim.unlimited() for claim in clearance.claims)))

    async def _judge(self, call: ToolCall) -> Clearance:
        if MASK in ev.as_text(call.arguments):
            self._blind_spot = "values that the export has masked"
        clearance = Clearance(call.arguments, call.arguments)
        try:
            tool = self._visible(call)
            if tool is not None:
                clearance = admission.validated(tool, call)
                await self._apply_rules(tool, call, clearance)
        except Refusal as refusal:
            self._refuse(call, refusal)
        return clearance

    def _visible(self, call: ToolCall) -> Tool | None:
        run = self._journal.run
        given = (*_OWN_TOOLS, *(run.started.request_tools if run.parent else ()))
        if run.id in self._strangers or (call.name in given and call.name not in self._activation.offers):
            return None
        return admission.visible(call.name, self._activation).tool

    async def _apply_rules(self, tool: Tool, call: ToolCall, clearance: Clearance) -> None:
        journal, ledger, ctx = self._journal, self._journal.session.ledger, self._context(call.id)
        proposal = admission.propose(tool, call, clearance, journal.run.open[call.id].asked_at, ctx, ledger)
        for rule in admission.in_order(tool.rules):
            try:
                await admission.apply_rule(rule, proposal, clearance, shadowed=False)
            except NotRecorded as missing:
                self._report.not_checked[f"{rule.name} on {tool.name}", str(missing)] += 1
            except Refusal as refusal:
                if refusal.look_up:  # the runtime would have made it, and its result is not known
                    self._report.not_checked[f"{rule.name} on {tool.name}", f"a call of {refusal.look_up.tool}"] += 1
                else:
                    self._refuse(call, refusal)
        if full := self._store.without_room(Reservation(call.id, tuple(clearance.claims))):
            self._refuse(call, Refusal(clearance.claims[full].name, full.reason))
        if clearance.asks and call.id not in self._judged | self._asked:
            self._asked.add(call.id)
            self._report.approvals += 1

    def _check_speech(self, text: str) -> None:
        rules = [*self._activation.speech_rules(shadowed=False), *self._activation.speech_rules(shadowed=True)]
        for rule in rules if text else ():
            try:
                if MASK in text:
                    raise NotRecorded("values that the export has masked")
                if speech.objection([rule], [text], self._context("")):
                    if self._blind_spot:
                        raise NotRecorded(self._blind_spot)
                    self._report.unmet_duties.append((self._name, rule.name))
            except NotRecorded as missing:
                self._report.not_checked[rule.name, str(missing)] += 1

    def _context(self, call_id: str) -> RecordedContext:
        journal = self._journal
        attrs, ledger = self._attrs[journal.run_id], journal.session.ledger
        return RecordedContext(attrs, None, call_id, call_id, journal.run_id, self._name, journal.clock(), ledger)

    def _refuse(self, call: ToolCall, refusal: Refusal) -> None:
        """As at run time, a call is refused once, by the first rule that objects."""
        if call.id in self._judged:
            return
        self._judged.add(call.id)
        if self._blind_spot and refusal.rule != "unknown tool":
            self._report.not_checked[f"{refusal.rule} on {call.name}", self._blind_spot] += 1
            return
        refused = ev.CallRefused(call.id, call.name, refusal.rule, str(refusal), seq=len(self._journal.session.events))
        reason = getattr(self._masker.mask(refused), "reason", MASK)
        self._report.refused.append(Refused(self._name, self._positions[call.id], call.name, refusal.rule, reason))

    def _parsed(self, event: ev.CallFinished) -> Any:
        """A chat log holds each result as text, which is JSON unless the tool returns a string."""
        tool = self._activation.find_tool(event.tool)
        try:
            return event.result if tool and tool.signature.returns_text else json.loads(event.result)
        except (ValueError, RecursionError):
            return event.result
