"""Takes a caller's call through the engine: one run for each call, with the caller in the model's place."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from talentry.agents.agent import Agent
from talentry.enforcement.activation import Activation
from talentry.engine.loop import Turn
from talentry.engine.setup import Setup
from talentry.errors import RunNotFound
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.callers import MCPCaller
from talentry.messages import Media, Message, Reply, ToolCall, new_id
from talentry.session.journal import Journal, open_journal
from talentry.session.recovery import recover
from talentry.session.state import RunState, Session
from talentry.stores import Store
from talentry.talents.prompt import Prompt
from talentry.tools.values import fingerprint
from talentry.trace import events as ev

_OPERATORS_PART = {"approval": "approve it", "unknown": "say whether it happened", "question": "answer a question"}
_NO_WORDS = Message.note("An MCP client calls a tool.")
"""It stands for the request. Whoever wrote a caller's text, it is not known to be the user."""


@dataclass(frozen=True)
class Outcome:
    state: wire.State
    text: str
    run_id: str | None = None
    data: Any = None
    media: Sequence[Media] = ()
    owed: Sequence[ev.Duty] = ()


class Served:
    def __init__(self, agent: Agent, store: Store, name: str, deps: Any) -> None:
        self.agent = agent
        self._store = store
        self.name = name
        self._deps = deps
        self._uncollected: WeakKeyDictionary[Session, _Uncollected] = WeakKeyDictionary()

    async def activate(self, caller: MCPCaller) -> Activation:
        """What a call would find. Nothing is recorded."""
        setup = self._setup()
        prompt = Prompt(_NO_WORDS, attrs=deepcopy(caller.attrs))
        activation = Activation(setup.talents, setup.tools, prompt, setup.shadow)
        await activation.start(opened=[talent.name for talent in setup.talents])
        _drop_own_tools(activation)
        return activation

    async def call(self, caller: MCPCaller, call: ToolCall) -> Outcome:
        """A call that had to wait for a person is not made anew: repeating it collects its outcome."""
        async with open_journal(self._store, caller.session_at(self.name), new_id("run"), self.agent.clock) as journal:
            await recover(journal)
            if earlier := self._view_of(journal.session).run_of(call):
                return await self._collect(journal.for_run(earlier), caller)
            await journal.record(ev.RunStarted(f"mcp:{self.name}", (_NO_WORDS,), caller.attrs))
            return await self._advance(journal, call)

    async def outcome(self, caller: MCPCaller, run_id: str) -> Outcome:
        """Of a call in any of the caller's conversations. Another's call is like one that was never made."""
        try:
            session = await self._store.session_of(run_id)
        except RunNotFound:
            session = ""
        if session.startswith(caller.sessions_at(self.name)):
            async with open_journal(self._store, session, run_id, self.agent.clock) as journal:
                await recover(journal)
                if journal.run.parent is None:
                    return await self._collect(journal, caller)
        return Outcome("error", "You have made no call with this run_id.")

    async def _collect(self, journal: Journal, caller: MCPCaller) -> Outcome:
        if journal.run.pending or not (journal.run.open or journal.run_id in self._view_of(journal.session)):
            return _outcome_of(journal)
        # With the caller's attrs of today, so that a role that was taken away counts.
        await journal.record(ev.RunResumed(caller.attrs))
        return await self._advance(journal, None)

    async def _advance(self, journal: Journal, call: ToolCall | None) -> Outcome:
        async def lead(journal: Journal) -> Reply | ev.RunEnded:
            return Reply.of("", call) if call and not journal.run.steps else _ending_of(journal.run)

        await _CallersTurn(replace(self._setup(), lead=lead), journal).advance()
        return _outcome_of(journal)

    def _setup(self) -> Setup:
        setup = self.agent.setup(deps=self._deps)
        return replace(setup, instruction="", output=None, compaction=None, planning=False, max_steps=2)

    def _view_of(self, session: Session) -> "_Uncollected":
        view = self._uncollected.setdefault(session, _Uncollected())
        view.catch_up(session)
        return view


class _CallersTurn(Turn):
    def _request(self) -> Sequence[Message]:
        """Gates see what they saw when the tools were listed, however long the conversation is."""
        return [_NO_WORDS]

    def _opened(self) -> set[str]:
        """A client keeps its list of tools, so no Talent is held back to be opened later."""
        return {talent.name for talent in self._setup.talents}

    async def _activate(self) -> None:
        await super()._activate()
        _drop_own_tools(self._activation)


@dataclass
class _Uncollected:
    """A view of a session: the calls that came to wait for a person, and that their caller has not come back for."""

    _seen: int = 0
    _runs: dict[tuple[str, str], str] = field(default_factory=dict)
    _calls: dict[str, tuple[str, str]] = field(default_factory=dict)

    def catch_up(self, session: Session) -> None:
        for event in session.events[self._seen :]:
            if isinstance(event, ev.RunEnded) and event.status == "waiting" and not event.parent_id:
                step = next(e for e in session.runs[event.run_id].events if isinstance(e, ev.ModelReplied))
                self._calls[event.run_id] = key = _key(step.reply.tool_calls[0])
                self._runs[key] = event.run_id
            elif isinstance(event, ev.TalentsChecked) and event.run_id in self._calls:
                # Gates run only for the caller: an operator's decision does not wake them.
                self._runs.pop(self._calls.pop(event.run_id), None)
        self._seen = len(session.events)

    def run_of(self, call: ToolCall) -> str | None:
        return self._runs.get(_key(call))

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._calls


def _drop_own_tools(activation: Activation) -> None:
    """Such as ask_user: they are for a model that has a user."""
    for name in [name for name, offer in activation.offers.items() if offer.owner == "Talentry"]:
        del activation.offers[name]


def _key(call: ToolCall) -> tuple[str, str]:
    return call.name, fingerprint(call.arguments)


def _end_of(run: RunState) -> ev.CallFinished | ev.CallRefused | None:
    """Of the caller's own call, and not of a look-up that was made for it."""
    step = next((event for event in run.events if isinstance(event, ev.ModelReplied)), None)
    return run.closed.get(step.calls[0].id) if step else None


def _ending_of(run: RunState) -> ev.RunEnded:
    end = _end_of(run)
    assert end
    if isinstance(end, ev.CallRefused):
        return ev.RunEnded("stopped", f"{end.tool} was refused: {end.rule}")
    return ev.RunEnded("done") if end.outcome == "ok" else ev.RunEnded("stopped", f"{end.tool} failed")


def _outcome_of(journal: Journal) -> Outcome:
    run, run_id = journal.run, journal.run_id
    for call in run.pending:
        has_begun = any(isinstance(event, ev.CallStarted) for event in run.events)
        text = (
            f"{'Not finished' if has_begun else 'Not run'} yet: it waits as {run_id} for an operator of the server "
            f"to {_OPERATORS_PART[call.kind]}. {call.reason} Once they have, make the same call again."
        )
        return Outcome("unknown" if has_begun else "pending", text, run_id)
    match _end_of(run):
        case ev.CallFinished() as end:
            data = end.result if end.shown is None else None
            return Outcome(end.outcome, end.text, run_id, data, end.media, journal.session.duties.owed_by(run_id))
        case ev.CallRefused() as end:
            return Outcome(
                "refused", run.history.looked_up(end.call_id) + f"Refused ({end.rule}): {end.reason}", run_id
            )
    return Outcome("failed", "The call was cut off. Make it again.", run_id)
