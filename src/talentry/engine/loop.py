"""The one loop. It serves run, stream and resume for every kind of agent."""

import asyncio
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from types import MappingProxyType
from typing import Any

from talentry._support import described, leaves, time_limit
from talentry.enforcement import answers as speech
from talentry.enforcement.activation import Activation
from talentry.enforcement.budget import BudgetMeter
from talentry.enforcement.builtin_tools import OPEN_TALENT
from talentry.enforcement.checks import Refusal
from talentry.enforcement.dispatcher import dispatch
from talentry.enforcement.executor import Door
from talentry.enforcement.interceptors import Interceptor
from talentry.engine import loop_detector as repeats
from talentry.engine import planning
from talentry.engine.model_caller import ModelCaller
from talentry.engine.output import InvalidOutput
from talentry.engine.replies import UNFINISHED, as_event
from talentry.engine.setup import Setup
from talentry.errors import TalentryError
from talentry.messages import Message, Reply, ToolCall
from talentry.session.closing import at_a_limit, clean_up, end_run, waiting
from talentry.session.duties import reminder
from talentry.session.history import NO_REPLY
from talentry.session.journal import Journal
from talentry.session.observers import Activity
from talentry.session.recovery import interrupt_calls
from talentry.talents.prompt import Prompt
from talentry.tools.collect import tool_methods
from talentry.trace import events as ev

_EMPTY = "Your reply was empty. Call a tool, or answer the user."
_NOT_SENT = "Your answer was not sent. {} If the user asked for that, make the call. Otherwise answer without it."
_CIRCLING = "You have made the same call with the same result several times. Do something else, or answer."


class Turn:
    def __init__(self, setup: Setup, journal: Journal, parent: "Turn | None" = None) -> None:
        self.output: Any = None
        self.journal = journal
        self.depth_left: int = min(setup.max_depth, parent.depth_left - 1) if parent else setup.max_depth
        self._setup, self._parent = setup, parent
        self._run = journal.run
        self._meter: BudgetMeter = BudgetMeter(setup.budget, self._run, parent._meter if parent else None)
        above = parent._interceptors if parent else ()
        self._interceptors: Sequence[Interceptor] = [*above, *(i for i in setup.interceptors if i not in above)]
        self._repeats = repeats.LoopDetector(self._run)
        self._refused_answers = 0

    async def advance(self, goes_on_elsewhere: Callable[[BaseException], bool] = lambda error: False) -> None:
        """Take the run as far as it can go. However that ends, the ending is recorded, if the store lets it."""
        with self.journal.audience.watching(Activity("turn", self._run.id, self._setup)):
            await self._advance(goes_on_elsewhere)

    async def _advance(self, goes_on_elsewhere: Callable[[BaseException], bool]) -> None:
        journal = self.journal
        try:
            await self._end(await self._loop())
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, TalentryError):
                error.run_id = journal.run_id
            if journal.failure is None and self._run.status == "running":
                await interrupt_calls(journal, "the run ended")
                if not goes_on_elsewhere(error):
                    await self._end(self._ending_for(error))
            raise
        finally:
            if self._run.status == "running":  # its end could not be recorded, or it goes on in another process
                clean_up(self._run)

    async def _end(self, ending: ev.RunEnded) -> None:
        ending.seconds = self._meter.elapsed
        await end_run(self.journal, ending)

    def _ending_for(self, error: BaseException) -> ev.RunEnded:
        if isinstance(error, asyncio.CancelledError):
            return ev.RunEnded("waiting" if self._run.pending else "stopped", "cancelled")
        return ev.RunEnded("failed", described(error))

    async def _loop(self) -> ev.RunEnded:
        await self._activate()
        reply = self._run.reply  # on resume, the reply that was being acted on
        while True:
            if reply is not None:
                calls = reply.tool_calls
                if ending := await (self._act(calls) if calls else self._answer(reply)):
                    return ending
            step = await self._take_step()
            if isinstance(step, ev.RunEnded):
                return step
            reply = step

    async def _activate(self) -> None:
        setup, journal, run = self._setup, self.journal, self._run
        prompt = Prompt(self._request(), attrs=deepcopy(run.attrs))
        activation = self._activation = Activation(setup.talents, setup.tools, prompt, setup.shadow, setup.recent)
        if self._parent:
            activation.nest_in(self._parent._activation, setup.share if run.started.shares_talents else None)
        await activation.start(self._opened(), asks=setup.asks or bool(self._owed))
        for tool in tool_methods(planning.Planner(journal)) if setup.planning else ():
            activation.add_own(tool)
        journal.session.ledger.find_tools_through(activation, run.id)
        attrs = MappingProxyType(prompt.attrs)
        self._door = Door(
            journal, activation, attrs, setup.deps, self._interceptors, setup.max_result_chars, self._meter, self
        )
        self._asker = ModelCaller(setup, self._door)
        await self._asker.set_prefix()

    @property
    def _owed(self) -> list[ev.Duty]:
        return self.journal.session.duties.owed_by(self._run.id)

    def _request(self) -> Sequence[Message]:
        """On resume, gates judge the request that this run serves, not one of the turns since."""
        return self._run.history.as_of(self._run.id)

    def _opened(self) -> set[str]:
        return {call.opened.values["name"] for call in self.journal.session.ledger.succeeded(OPEN_TALENT, {})}

    async def _take_step(self) -> Reply | ev.RunEnded | None:
        """None if the time ran out."""
        await self.journal.checkpoint()
        began, self._asker.has_streamed = time.perf_counter(), False
        step = await self._setup.lead(self.journal) if self._setup.lead else None
        if isinstance(step, ev.RunEnded):
            return step
        if self._run.open:
            return self._run.reply
        if limit := self._limit(is_free=step is not None and not step.tool_calls):
            return at_a_limit(self._run, limit)
        try:
            async with time_limit(self._meter.seconds_left) as deadline:
                reply = step or await self._asker.ask(self._repeats.is_hopeless and not self._owed)
        except TimeoutError:
            if deadline.expired():
                return None
            raise
        event = as_event(reply, time.perf_counter() - began, self._activation)
        event.request = "led" if step else self._asker.fate
        event.withheld = self._door.objection(reply.text) is not None
        await self.journal.record(event)
        return self._run.reply

    def _limit(self, is_free: bool) -> str | None:
        """A team's answer is its members' work, and paid for already."""
        if self._run.steps >= self._setup.max_steps + is_free:
            return f"no answer within max_steps={self._setup.max_steps}"
        return None if is_free else self._meter.spent

    async def _act(self, calls: Sequence[ToolCall]) -> ev.RunEnded | None:
        await dispatch(self._door)
        if self._activation.closed and (opened := self._opened() & self._activation.closed.keys()):
            await self._activation.open(sorted(opened))
            await self._asker.set_prefix()
        if self._run.pending:
            return waiting(self._run)
        ends = [self._run.closed[call.id] for call in calls]
        if any(isinstance(end, ev.CallFinished) and end.exits for end in ends):
            return await self._hold_to_duties("") if self._owed else ev.RunEnded("done", direct=True)
        if all(isinstance(end, ev.CallFinished) and end.direct for end in ends):
            self._asker.has_streamed = False
            return await self._finish("\n".join(map(repeats.text_of, ends)), direct=True)

        self._repeats.note_calls(calls, ends)
        if self._repeats.idle_steps >= repeats.STOP_AT:
            names = ", ".join(dict.fromkeys(end.tool for end in ends))
            return ev.RunEnded("stopped", f"stuck in a loop: {names} repeated with the same result")
        if self._repeats.idle_steps == repeats.WARN_AT:
            await self.journal.record(ev.ModelTold(_CIRCLING))
        return None

    async def _answer(self, reply: Reply) -> ev.RunEnded | None:
        if reply.finish != "stop":
            await self.journal.record(ev.ModelTold(f"That was not taken as an answer: {UNFINISHED[reply.finish]}."))
            return None if reply.problem else ev.RunEnded("stopped", UNFINISHED[reply.finish])
        if reply.problem or reply.text.strip() in ("", NO_REPLY):  # a small model copies that from its history
            return await self._send_back(reply.text, reply.problem or _EMPTY)
        return await self._finish(reply.text, direct=False)

    async def _finish(self, text: str, direct: bool) -> ev.RunEnded | None:
        if self._owed:
            return await self._hold_to_duties(text)
        if planning.open_steps(self._run.plan):
            return await self._send_back(text, planning.unfinished(self._run.plan))
        try:
            recorded, output = self._setup.output.read(text) if self._setup.output else (text, text)
        except InvalidOutput as error:
            return await self._send_back(text, str(error))
        # JSON may hide a word behind escapes.
        texts = [text] if recorded is text else [text, "\n".join(map(str, leaves(recorded)))]
        if refusal := self._door.objection(*texts):
            return await self._refuse_answer(refusal)
        for rule in self._activation.speech_rules(shadowed=True):
            if refusal := speech.objection([rule], texts, self._door.context()):
                await self.journal.record(ev.RuleShadowed(refusal.rule, str(refusal), ""))
        for duty in self.journal.session.duties.owed_by(self._run.id, shadow=True):
            await self.journal.record(ev.RuleShadowed(duty.rule, f"{duty.tool} has not been called.", duty.tool))
        self.output = output
        if not self._asker.has_streamed:
            self.journal.announce(ev.TextDelta(text))
        return ev.RunEnded("done", output=recorded, direct=direct)

    async def _refuse_answer(self, refusal: Refusal) -> ev.RunEnded | None:
        await self.journal.record(ev.ModelTold(_NOT_SENT.format(refusal), refusal.rule))
        self._refused_answers += 1
        if self._refused_answers < speech.MAX_REFUSED_ANSWERS:
            return None
        return ev.RunEnded("stopped", f"{refusal.rule} refused the answer {self._refused_answers} times")

    async def _hold_to_duties(self, text: str) -> ev.RunEnded | None:
        if unavailable := [duty.tool for duty in self._owed if not self._activation.can_reach(duty.tool)]:
            return ev.RunEnded("stopped", f"{unavailable[0]} is not available in this turn")
        return await self._send_back(text, reminder(self._owed))

    async def _send_back(self, text: str, feedback: str) -> ev.RunEnded | None:
        await self.journal.record(ev.ModelTold(feedback))
        self._repeats.note([(text, feedback)])
        if self._repeats.idle_steps >= repeats.STOP_AT:
            return ev.RunEnded("stopped", "stuck in a loop: the same unusable reply repeated")
        return None
