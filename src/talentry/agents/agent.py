"""What ChatModel and every agent can do: run, stream and resume."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Unpack, cast

from typing_extensions import TypeForm, TypeVar

from talentry._support import Deps, Output, check_keywords
from talentry.agents import planning
from talentry.agents.bridges import as_stream, run_blocking
from talentry.agents.delegation import AgentToolOptions, agent_tool
from talentry.agents.inherited import adopt_from_children, check_child, with_models_options
from talentry.agents.requests import LiveOptions, ResumeOptions, RunOptions, SubmitOptions, request_key, sampling_in
from talentry.enforcement.budget import Budget
from talentry.enforcement.confirmations import confirm, events_on_arrival, run_confirmed_by, withdraw_read_backs
from talentry.enforcement.decisions import DecideOptions, approver_in, check_deps, decisions_in, fresh_decisions
from talentry.enforcement.enforcer import MAX_DEPTH, Clauses, Enforcer
from talentry.enforcement.executor import executor_of
from talentry.enforcement.idempotency import key_reused, run_id_for
from talentry.enforcement.identity import IDENTITY_ATTRS, Identity, checked_session, stored_attrs
from talentry.enforcement.policy import Policy
from talentry.enforcement.rule_set import RulesByTool
from talentry.enforcement.runs import MAX_RESULT_CHARS
from talentry.enforcement.turns import ErrorTest, cancellable
from talentry.engine.compaction import Compaction
from talentry.engine.interceptors import Interceptor
from talentry.engine.loop import Turn
from talentry.engine.nesting import run_child
from talentry.engine.output import OutputType
from talentry.engine.setup import Setup
from talentry.errors import DefinitionError, RunNotFound, SessionError
from talentry.messages import new_id
from talentry.providers.model import Model, Options
from talentry.session.event_queue import EventQueue
from talentry.session.journal import Journal, TimeSource, system_clock
from talentry.session.run_state import RunState
from talentry.stores import Store
from talentry.talents.prompt import Prompt, PromptInput
from talentry.talents.registry import Talents
from talentry.talents.talent import Talent
from talentry.tools.collect import ToolSource, collect_tools
from talentry.tools.context import Context
from talentry.tools.rule import Mode
from talentry.tools.tool import Tool
from talentry.trace import events as ev
from talentry.trace.run import Approve, Run, RunAgain

TextOutput = TypeVar("TextOutput", default=str, covariant=True)
"""The output of an agent that can be made: text, unless it is given an `output_type`. A bare `Agent` has any."""
TEXT: Any = None
"""The default `output_type`, which stands for str. It is untyped, so that it fits every output."""

_RUN_ID = re.compile(r"run_[0-9a-f]{20}")


class AgentOptions(Options, total=False):
    name: str
    description: str
    instruction: str
    talents: Iterable[Talent] | None
    tools: ToolSource
    rules: RulesByTool
    max_steps: int
    max_result_chars: int
    store: Store | str | None
    interceptors: Iterable[Interceptor]
    identity_attrs: Iterable[str]
    shadow: bool
    log_only: bool
    clock: TimeSource
    compaction: Compaction | None
    budget: Budget
    max_depth: int
    max_refusals: int | None
    clauses: Clauses
    planning: bool
    ask_user: bool
    profile: Mapping[str, Any]
    output_key: str


class Agent(Enforcer[Deps, Output]):
    """An Enforcer with a model. It keeps no state of any run, so one agent serves any number of them at once."""

    default_max_steps: ClassVar[int] = 10
    preamble: ClassVar[str] = ""

    def __init__(
        self, model: "Model | Agent", *, output_type: TypeForm[Output] = TEXT, **options: Unpack[AgentOptions]
    ) -> None:
        check_keywords(options, AgentOptions, type(self).__name__, also="output_type")
        given: dict[str, Any] = {**options, **({} if output_type is TEXT else {"output_type": output_type or str})}
        if isinstance(model, Agent):
            given = with_models_options(given, model.given, options.get("name") or type(self).__name__)
        self.given: dict[str, Any] = given
        """The options that were given to it, or that it has inherited."""
        options = cast(AgentOptions, given)
        self.description = options.get("description") or ""
        self.instruction = options.get("instruction") or ""
        self.max_steps = options.get("max_steps", self.default_max_steps)
        self.compaction: Compaction | None = options.get("compaction", Compaction())
        self.budget = options.get("budget", Budget())
        self.max_depth = options.get("max_depth", MAX_DEPTH)
        self.planning = options.get("planning", False)
        self.ask_user = options.get("ask_user", self.planning)
        self.profile = dict(options.get("profile") or {})
        self.output_key = options.get("output_key")
        self.shadow = options.get("shadow", False)
        self._options = sampling_in(options)
        self.output_type: Any = output_type or str
        self._output = None if self.output_type is str else OutputType(self.output_type)
        self._backend: Model = model._backend if isinstance(model, Agent) else model
        self._layers: list[Agent] = [*model._layers, self] if isinstance(model, Agent) else [self]
        if self.max_steps < 1:
            raise DefinitionError("max_steps must be at least 1.")
        if not isinstance(self.budget, Budget):
            raise DefinitionError("budget= takes a Budget, such as Budget(tokens=100_000).")
        super().__init__(
            name=options.get("name"),
            talents=options.get("talents"),
            tools=options.get("tools"),
            rules=options.get("rules"),
            store=options.get("store"),
            log_only=options.get("log_only", False),
            interceptors=options.get("interceptors") or (),
            identity_attrs=options.get("identity_attrs", IDENTITY_ATTRS),
            max_result_chars=options.get("max_result_chars", MAX_RESULT_CHARS),
            max_refusals=options.get("max_refusals"),
            clauses=options.get("clauses"),
            clock=options.get("clock", system_clock),
        )
        adopt_from_children(self, self._children())

    async def run(self, prompt: PromptInput, **options: Unpack[RunOptions[Deps]]) -> Run[Output]:
        """Work on a request until it is done, has to wait for a person, or hits a limit."""
        return await self._start(prompt, options, None)

    def run_sync(self, prompt: PromptInput, **options: Unpack[RunOptions[Deps]]) -> Run[Output]:
        return run_blocking(self._start(prompt, options, None))

    def stream(self, prompt: PromptInput, **options: Unpack[RunOptions[Deps]]) -> AsyncGenerator[ev.Event, None]:
        """Yield the run's events as they happen. The last one holds the Run."""
        return as_stream(lambda events: self._start(prompt, options, events))

    async def resume(self, run_id: str, **options: Unpack[ResumeOptions[Deps]]) -> Run[Output]:
        """Go on with a run that is waiting, or that was cancelled or failed."""
        return await self._resume(run_id, options, None)

    def resume_sync(self, run_id: str, **options: Unpack[ResumeOptions[Deps]]) -> Run[Output]:
        return run_blocking(self._resume(run_id, options, None))

    def resume_stream(self, run_id: str, **options: Unpack[ResumeOptions[Deps]]) -> AsyncGenerator[ev.Event, None]:
        return as_stream(lambda events: self._resume(run_id, options, events))

    async def enqueue(self, prompt: PromptInput, **options: Unpack[SubmitOptions]) -> Run[Output]:
        """Store a request for `advance` to work on, perhaps in another process."""
        check_keywords(options, SubmitOptions, "A queued run")
        if under_way := await self._under_way(Prompt(prompt, attrs=options.get("attrs")), options):
            return under_way
        async with self._started(prompt, options, Talents(), [], None, alone=True) as journal:
            return self._stored_run(journal.session, journal.run_id)

    async def requeue(self, run_id: str, **options: Unpack[DecideOptions]) -> Run[Output]:
        """Store decisions, and mark the run for `advance` unless it is done."""
        check_keywords(options, DecideOptions, "A queued run")
        async with self._reopened(run_id, options, Talents(), [], None) as journal:
            return self._stored_run(journal.session, run_id)

    async def advance(
        self,
        run_id: str,
        *,
        deps: Deps | None = None,
        goes_on_elsewhere: ErrorTest = lambda error: False,
        take_up: Callable[[Journal], Awaitable[None]] = lambda held: held.record(ev.RunResumed(held.run.attrs)),
    ) -> Run[Output]:
        """Work on a run if it is `running` with nobody at work on it; leave any other as it is.

        An error for which `goes_on_elsewhere` is true is raised without ending the run. `take_up` is called once the
        session is held, and records either that the run is resumed or that it has ended.
        """
        async with self._journal(await self._session_of(run_id), run_id) as journal:
            if journal.run.status == "running":
                self._check_resumable(journal.run, Talents(), [])
                await take_up(journal)
            if journal.run.status != "running":
                return self._stored_run(journal.session, run_id)
            return await self._advance(journal, self.setup(journal.run.started, deps=deps), goes_on_elsewhere)

    def as_tool(self, input_type: Any = str, **options: Unpack[AgentToolOptions]) -> Tool:
        """Make the agent a tool for another. It takes `task`, or the fields of `input_type`."""
        check_keywords(options, AgentToolOptions, "as_tool")
        return agent_tool(self, input_type, options)

    async def run_inside(
        self,
        ctx: Context[Any],
        task: PromptInput,
        *,
        key: str = "",
        attrs: Mapping[str, Any] | None = None,
        tools: ToolSource = None,
        scope: Literal["own", "shared", "given"] = "own",
    ) -> Run[Output]:
        """Run as a child of the call that `ctx` belongs to, whose tool has `delegates=True`.

        Args:
            key: When the call is entered again, the child of the same key goes on where it stood.
            attrs: Added to the parent's.
            scope: Whether the child has its `own` Talents and tools beside `tools`, its parent's `shared` with it
                as well, or only those that are `given`.
        """
        parent = executor_of(ctx)
        if all(tool.agent is not self for tool in parent.activation.policy.declared_tools()):  # or it has been checked
            check_child(self, parent.journal.store, parent.journal.clock)
        given, added = collect_tools(tools), stored_attrs(attrs or {})
        started = ev.RunStarted(
            self.name,
            Prompt(task).messages,
            added,
            request_tools=tuple(t.name for t in given),
            key=f"{self.name}:{key}",
            shares_talents=scope == "shared",
        )
        setup = self.setup(started, tools=given, deps=ctx.deps)
        if scope == "given":
            policy = replace(setup.policy, talents=(), tools={"its parent": given})
            setup = replace(setup, policy=policy, output=None, extensions=(), ask_user=False)
        return await run_child(ctx, started, setup)

    def _children(self) -> list["Agent"]:
        return [tool.agent for tool in self.declared_tools()[0] if isinstance(tool.agent, Agent)]

    async def _under_way(self, prompt: Prompt, options: SubmitOptions) -> Run[Output] | None:
        """Return the running run that a request repeats, without waiting for the worker that holds its session."""
        key = request_key(self, prompt, stored_attrs(prompt.attrs), options)
        if not key.key:
            return None
        session = await self._loaded(checked_session(options.get("session") or run_id_for(key.key)))
        first = key.first_run(session)
        return self._stored_run(session, first.id) if first and first.status == "running" else None

    async def _start(self, prompt: PromptInput, options: RunOptions, events: EventQueue | None) -> Run[Output]:
        check_keywords(options, RunOptions, "A run")
        talents, tools = _talents_and_tools_in(options)
        async with self._started(
            prompt, options, talents, tools, events, has_deps=options.get("deps") is not None
        ) as journal:
            if journal.run.status != "running":  # a repeat, whose first run has ended
                return self._stored_run(journal.session, journal.run_id)
            return await self._advance(journal, self.setup(journal.run.started, talents, tools, options.get("deps")))

    async def _resume(self, run_id: str, options: ResumeOptions, events: EventQueue | None) -> Run[Output]:
        check_keywords(options, ResumeOptions, "resume")
        talents, tools = _talents_and_tools_in(options)
        async with self._reopened(run_id, options, talents, tools, events, live=options) as journal:
            if journal.run.status == "done":
                return self._stored_run(journal.session, run_id)
            return await self._advance(journal, self.setup(journal.run.started, talents, tools, options.get("deps")))

    @contextlib.asynccontextmanager
    async def _started(
        self,
        given: PromptInput,
        options: SubmitOptions,
        talents: Talents,
        tools: list[Tool],
        events: EventQueue | None,
        alone: bool = False,
        has_deps: bool = False,
    ) -> AsyncIterator[Journal]:
        prompt = Prompt(given, attrs=options.get("attrs"))
        if not any(message.text.strip() or message.media for message in prompt.messages):
            raise ValueError("The prompt is empty.")
        attrs = stored_attrs(prompt.attrs)
        identity = Identity(self.identity_attrs, attrs)
        key = request_key(self, prompt, attrs, options)
        run_id, named = run_id_for(key.key) if key.key else new_id("run"), options.get("session")
        session = run_id if named is None else checked_session(named)
        if named and _RUN_ID.fullmatch(named):
            await self.store.session_of(named)  # a lone run's session, which may be gone by now

        seen = await events_on_arrival(self.store, session) if named else 0
        with contextlib.suppress(RunNotFound):
            if key.key and await self.store.session_of(run_id) != session:
                raise key_reused()
        async with self._journal(session, run_id, events) as journal:
            if not options.get("switch_identity"):
                identity.check_session(journal.session)
            if first := key.first_run(journal.session):
                repeated = journal.instead_for(first.id)
                if first.is_continued_by_repeat or first.status == "running":  # its process has died
                    self._check_resumable(first, talents, tools)
                    check_deps(first, has_deps or alone)
                    await repeated.record(ev.RunResumed(attrs))
                yield repeated
                return
            if alone and named and (queued := await self.store.runs(session=session, status="running")):
                raise SessionError(
                    f"Session {session!r} has a run queued already: {queued[0].id}. Wait for it, or cancel it."
                )
            if named and journal.session.reading_back:
                run = run_confirmed_by(prompt.messages, journal.session, self.name, identity)
                if run:
                    self._check_resumable(run, talents, tools)
                    check_deps(run, has_deps or alone, is_approving=True)
                await withdraw_read_backs(journal, but=run)
                if run:
                    await confirm(resumed := journal.instead_for(run.id), prompt.messages, attrs, seen, key)
                    yield resumed
                    return
            started = ev.RunStarted(
                agent=self.name,
                messages=prompt.messages,
                attrs=attrs,
                instruction=options.get("instruction"),
                options=sampling_in(options),
                request_talents=tuple(talent.name for talent in talents),
                request_tools=tuple(tool.name for tool in tools),
                identity=identity.stored,
                has_deps=has_deps,
                key=key.key,
                request_digest=key.digest,
            )
            await journal.record(started)
            yield journal

    @contextlib.asynccontextmanager
    async def _reopened(
        self,
        run_id: str,
        options: DecideOptions,
        talents: Talents,
        tools: list[Tool],
        events: EventQueue | None,
        live: LiveOptions | None = None,
    ) -> AsyncIterator[Journal]:
        async with self._journal(await self._session_of(run_id), run_id, events) as journal:
            decisions = fresh_decisions(decisions_in(options), journal.run, approver_in(options))
            if journal.run.status != "done":
                self._check_resumable(journal.run, talents, tools)
                deps = live.get("deps") if live else None
                if live is not None:
                    check_deps(journal.run, deps is not None, any(isinstance(d, Approve | RunAgain) for d in decisions))
                await self._reopen(journal, decisions, options, self.policy(talents, tools), deps)
            yield journal

    def _check_resumable(self, run: RunState, talents: Talents, tools: list[Tool]) -> None:
        started = run.started
        if started.agent != self.name:
            raise SessionError(f"Run {started.run_id} belongs to agent {started.agent}, not to {self.name}.")
        if started.request_id:
            raise SessionError(f"Run {started.run_id} belongs to a Conversation. Decide it, and repeat the call there.")
        missing = [f"Talent {name}" for name in started.request_talents if name not in talents]
        missing += (f"tool {name}" for name in started.request_tools if name not in {tool.name for tool in tools})
        if missing:
            raise SessionError(f"The run was started with {', '.join(missing)}. Pass the same to resume.")

    async def _advance(
        self, journal: Journal, setup: Setup, goes_on_elsewhere: ErrorTest = lambda error: False
    ) -> Run[Output]:
        turn = Turn(setup, journal)
        async with cancellable(journal) as scope:
            await turn.advance(lambda error: not scope.expired() and goes_on_elsewhere(error))
        return journal.session.snapshot(journal.run_id, turn.output)

    def policy(self, talents: Iterable[Talent] = (), tools: Sequence[Tool] = ()) -> Policy:
        """Return all that would be enforced on a turn: the model's part, the agent's, and that of a request."""
        layers = self._layers
        # A later layer's Talent replaces one of the same name.
        by_name = {talent.name: talent for group in [*(layer.talents for layer in layers), talents] for talent in group}
        owned: dict[str, Sequence[Tool]] = {f"{type(layer).__name__} {layer.name}": layer.tools for layer in layers}
        owned["the request's tools"] = tools
        interceptors = [interceptor for layer in reversed(layers) for interceptor in layer.interceptors]
        rules = {
            tool: tuple(rule for each in layers for rule in each.rules.get(tool, ()))
            for layer in layers
            for tool in layer.rules
        }
        return Policy(list(by_name.values()), owned, rules, interceptors, self._mode, *self._limits, self._cache)

    def declared_instructions(self) -> list[str]:
        return [*(layer.instruction for layer in self._layers), self.preamble, planning.INSTRUCTION * self.planning]

    def setup(
        self,
        started: ev.RunStarted | None = None,
        talents: Iterable[Talent] = (),
        tools: Sequence[Tool] = (),
        deps: Any = None,
    ) -> Setup:
        """Return all that the model, the agent and a request bring to a turn."""
        layers, started = self._layers, started or ev.RunStarted(self.name, (), {})
        instructions = [layer.instruction for layer in layers] if started.instruction is None else [started.instruction]
        options: dict[str, Any] = {}
        for given in [*(layer._options for layer in layers), started.options or {}]:
            options |= given
        return Setup(
            enforcer=self,
            policy=self.policy(talents, tools),
            deps=deps,
            model=self._backend,
            instruction="\n\n".join(filter(None, [*instructions, self.preamble, planning.INSTRUCTION * self.planning])),
            options=options,
            output=self._output,
            max_steps=self.max_steps,
            compaction=self.compaction,
            extensions=[planning.Planning()] if self.planning else [],
            ask_user=self.ask_user,
        )

    @property
    def _mode(self) -> Mode:
        return "log_only" if self.log_only else "shadow" if self.shadow else "enforce"

    def typed_output(self, output: Any) -> Any:
        try:
            return self._output.load(output) if self._output and output is not None else output
        except Exception:  # it was stored under an earlier output_type, and users' validators may raise anything
            return output


def _talents_and_tools_in(options: LiveOptions) -> tuple[Talents, list[Tool]]:
    return Talents(options.get("talents")), collect_tools(options.get("tools"))
