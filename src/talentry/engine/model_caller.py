"""Asks the model for a turn's replies."""

from talentry._support import estimate_tokens
from talentry.enforcement.answers import SentenceBuffer
from talentry.enforcement.executor import Door
from talentry.enforcement.interceptors import around_model
from talentry.enforcement.system_text import system_text
from talentry.engine import planning
from talentry.engine.compaction import Compactor
from talentry.engine.recall import recaller
from talentry.engine.setup import Setup
from talentry.errors import ContextLengthError
from talentry.messages import Reply, ToolSpec
from talentry.providers.model import Request
from talentry.providers.request_tools import RequestTools
from talentry.session.observers import Activity
from talentry.trace import events as ev


class ModelCaller:
    """It keeps the start of the requests as it is, their size within the context, and unaccepted answers unshown."""

    def __init__(self, setup: Setup, door: Door) -> None:
        self.has_streamed = False
        """The reader has seen the last reply's text."""
        self.fate: ev.RequestFate = "sent"
        """What became of the last request."""
        self._sent: Request | None = None
        self._sentences: SentenceBuffer | None = None
        self._setup, self._door = setup, door
        self._journal, self._run = door.journal, door.journal.run
        self._call = around_model(door.interceptors, self._call_model)
        self._compactor = setup.compaction and Compactor(
            setup.compaction, door.journal, lambda request: self._call(request, stream=False)
        )

    async def set_prefix(self) -> None:
        """Whenever the Talents or tools may have changed."""
        activation, history = self._door.activation, self._run.history
        output, compaction, last = self._setup.output, self._setup.compaction, history.prefix
        if history.window.start and compaction and compaction.recall:
            activation.add_own(recaller(history))
        await self._journal.record(activation.event())
        tools = [offer.tool for offer in activation.offers.values()]
        specs = tuple(tool.spec for tool in tools)
        self._tools = RequestTools(tools).sharing(activation.recent.get(("on the wire", specs), dict))
        self._system = system_text(self._setup.instruction, activation, output.instruction if output else "")
        self._prefix_tokens = estimate_tokens(self._system) + self._tools.once(_tokens_of)
        if last is None or (last.system, last.tools) != (self._system, specs):
            await self._journal.record(ev.PrefixSet(self._system, specs))

    async def ask(self, should_answer: bool) -> Reply:
        compactor = self._compactor
        if compactor and await compactor.if_due(self._prefix_tokens):
            await self.set_prefix()
        while True:
            try:
                return await self._exchange(should_answer)
            except ContextLengthError:
                if not (compactor and await compactor.after_refusal(self._prefix_tokens)):
                    raise
                await self.set_prefix()

    async def _exchange(self, should_answer: bool) -> Reply:
        setup, window = self._setup, self._run.history.window
        schema = setup.output.schema if setup.output else None
        request = Request(
            window.messages, self._system, self._tools, setup.options, schema,
            attrs=self._door.attrs, should_answer=should_answer,
        )  # fmt: skip
        self._sent = None
        reply = await self._call(request)
        self.fate = "sent" if self._sent == request else "changed" if self._sent else "intercepted"
        if self._compactor:
            self._compactor.calibrate(self._prefix_tokens + window.tokens, reply.usage)
        return reply

    async def _call_model(self, request: Request, *, stream: bool = True) -> Reply:
        streaming = stream and self._journal.streaming and not self._may_send_back()
        self._sent = request
        work = Activity("model", self._run.id, (self._setup.model, request))
        is_ruled = streaming and self._door.activation.speech_rules(shadowed=False)
        self._sentences = SentenceBuffer(lambda text: not self._door.objection(text), self._show) if is_ruled else None
        with self._journal.audience.watching(work):
            work.reply = await self._setup.model.reply(request, self._on_delta if streaming else None)
        if self._sentences and not self._sentences.close():
            self.has_streamed = False
        return work.reply

    def _may_send_back(self) -> bool:
        owed = self._journal.session.duties.owed_by(self._run.id)
        return bool(self._setup.output or owed or planning.open_steps(self._run.plan))

    def _on_delta(self, delta: ev.TextDelta | ev.ReasoningDelta) -> None:
        if self._sentences and isinstance(delta, ev.TextDelta):
            self._sentences.add(delta.text)
        else:
            self.has_streamed |= isinstance(delta, ev.TextDelta)
            self._journal.announce(delta)

    def _show(self, text: str) -> None:
        self.has_streamed = True
        self._journal.announce(ev.TextDelta(text))


def _tokens_of(tools: RequestTools) -> int:
    return sum(tool.spec.once(_tokens_of_one) for tool in tools)


def _tokens_of_one(spec: ToolSpec) -> int:
    return estimate_tokens(spec.name + spec.description + ev.as_text(spec.parameters))
