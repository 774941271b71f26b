"""The Enforcer: Talents, tools and rules over a store, with no model."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Generic, TypeAlias

from talentry._support import Deps, Output, names
from talentry.enforcement.activation import Activation, AskUser
from talentry.enforcement.amendments import check_amended_call
from talentry.enforcement.budget import Budget, BudgetMeter
from talentry.enforcement.cache import SmallCache
from talentry.enforcement.conversation import Conversation
from talentry.enforcement.executor import CallExecutor
from talentry.enforcement.identity import IDENTITY_ATTRS
from talentry.enforcement.interceptors import ToolInterceptor
from talentry.enforcement.policy import Policy
from talentry.enforcement.rule_set import RulesByTool, RuleSet, check_definitions
from talentry.enforcement.runs import MAX_RESULT_CHARS, RunManager
from talentry.enforcement.versions import VersionCache
from talentry.errors import DefinitionError
from talentry.rules.clauses import clause_number
from talentry.session.journal import Journal, TimeSource, system_clock
from talentry.session.run_state import OpenCall
from talentry.stores import Store
from talentry.talents.prompt import Prompt
from talentry.talents.registry import Talents
from talentry.talents.talent import Talent
from talentry.tools.collect import ToolSource, collect_tools
from talentry.tools.context import Context
from talentry.tools.rule import Mode, Rule, SpeechRule
from talentry.tools.tool import Tool, checked_rules

MAX_DEPTH = 5
Clauses: TypeAlias = Mapping[Any, str | Sequence[str]]
"""Keyed by the numbers of a policy's sentences, such as 7 or "4.2"."""


class Enforcer(RunManager[Output], Generic[Deps, Output]):
    """Checks, runs and records the calls that any caller makes. Every agent is an Enforcer with a model.

    Args:
        rules: Further rules, by the tools that they guard or by those tools' names.
        log_only: Record what rules would refuse or have approved, and hold nothing back.
        name: What its runs are stored under.
        identity_attrs: The attrs that have to stay the same throughout a conversation. "*" stands for all whose
            names say who someone is, such as `user_id`.
        max_result_chars: How much of a result a model reads.
        max_refusals: After this many refused calls in a session, refuse all others, for a person to take over.
        clauses: For `check --policy`, what enforces the sentences that no rule does, as in {5: "pay.amount"}.
    """

    instruction = ""
    budget = Budget()
    max_depth = MAX_DEPTH
    _context_type: ClassVar[type[Context]] = Context

    def __init__(
        self,
        *,
        talents: Iterable[Talent] | None = None,
        tools: ToolSource = None,
        rules: RulesByTool | None = None,
        store: Store | str | None = None,
        log_only: bool = False,
        name: str | None = None,
        interceptors: Iterable[ToolInterceptor] = (),
        identity_attrs: Iterable[str] = IDENTITY_ATTRS,
        max_result_chars: int = MAX_RESULT_CHARS,
        max_refusals: int | None = None,
        clauses: Clauses | None = None,
        clock: TimeSource = system_clock,
    ) -> None:
        super().__init__(store, clock)
        if not isinstance(rules, Mapping | None):
            raise DefinitionError("rules= takes a dict, as in {'refund': [approval()]}. A list goes in a Talent.")
        if not isinstance(log_only, bool):  # such as "false" from the environment
            raise DefinitionError(f"log_only= takes True or False, not {log_only!r}.")
        if not isinstance(clauses, Mapping | None):
            raise DefinitionError("clauses= takes a dict, as in {5: 'pay.amount', 29: 'max_refusals'}.")
        self.clauses = {clause_number(number): _means(given) for number, given in (clauses or {}).items()}
        self.name = name or type(self).__name__
        self.talents = Talents(talents)
        self.tools = collect_tools(tools)
        self.rules: dict[str | Tool, tuple[Rule, ...]] = {}
        for key, given in (rules or {}).items():
            tool: Any = getattr(key, "__name__", key)  # a plain function goes by its name
            self.rules[tool] = (*self.rules.get(tool, ()), *checked_rules(given, self.name))
        self.log_only = log_only
        self.interceptors = list(interceptors)
        self.identity_attrs = names(identity_attrs)
        self.max_result_chars = max_result_chars
        self.max_refusals = max_refusals
        self._cache = SmallCache()
        self._version = VersionCache()
        if max_refusals is not None and (type(max_refusals) is not int or max_refusals < 1):
            raise DefinitionError(f"max_refusals must be a whole number, 1 or more, not {max_refusals!r}.")
        if max_result_chars < 1:
            raise DefinitionError("max_result_chars must be at least 1.")
        if not all(isinstance(interceptor, ToolInterceptor) for interceptor in self.interceptors):
            raise DefinitionError("interceptors= takes instances of Interceptor subclasses.")
        policy = self.policy()
        check_definitions(policy.talents, [tool for tools in policy.tools.values() for tool in tools], policy.rules)

    def conversation(
        self,
        session: str,
        *,
        attrs: Mapping[str, Any] | None = None,
        deps: Deps | None = None,
        switch_identity: bool = False,
    ) -> Conversation:
        """Begin the conversation of this name, or go on with it, in any process that shares the store."""
        return Conversation(self, session, attrs or {}, deps, switch_identity)

    def policy(self) -> Policy:
        """Return all that would be enforced on a turn that began now."""
        tools, mode = {f"{type(self).__name__} {self.name}": self.tools}, self._mode
        return Policy(list(self.talents), tools, self.rules, self.interceptors, mode, *self._limits, self._cache)

    @property
    def policy_version(self) -> str:
        """A digest of the declared rules and instructions, also of the agents that it calls. Each run records it."""
        return self._version.get(self)

    def declared_instructions(self) -> list[str]:
        """Return the instructions that belong to no Talent."""
        return [self.instruction]

    async def begin_turn(
        self,
        journal: Journal,
        policy: Policy,
        prompt: Prompt,
        *,
        deps: Deps | None = None,
        meter: BudgetMeter | None = None,
        parent: CallExecutor | None = None,
        opened: Collection[str] | None = None,
        ask_user: AskUser = "never",
    ) -> CallExecutor:
        """Activate the Talents for a run, and return the executor of its calls.

        The loop, conversations and the audit all reach tools and rules through this. Programs use `conversation`.
        """
        activation = self._new_activation(policy, prompt)
        activation.policy_version = self._version.get(self, policy)
        if parent:
            activation.nest_in(parent.activation, journal.run.started.shares_talents)
        await activation.start(opened, ask_user)
        journal.session.ledger.find_tools_through(activation, journal.run_id)
        return CallExecutor(self.name, journal, activation, deps, meter, parent, self._context_type)

    def declared_tools(self) -> tuple[list[Tool], bool]:
        """Return the tools that are known without a request, and whether there can be no others."""
        policy = self.policy()
        return policy.declared_tools(), not any(talent.chooses_tools for talent in policy.talents)

    def speech_rules(self) -> list[SpeechRule]:
        """Return the rules of its Talents on what is said. They bind the agents that call it too."""
        return RuleSet(self.policy().talents).speech_rules(self._mode)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def _mode(self) -> Mode:
        return "log_only" if self.log_only else "enforce"

    @property
    def _limits(self) -> tuple[int, Budget, int, int | None]:
        return self.max_result_chars, self.budget, self.max_depth, None if self.log_only else self.max_refusals

    async def _try_amendment(
        self,
        journal: Journal,
        slot: OpenCall,
        changes: Mapping[str, Any],
        policy: Policy | None,
        deps: Any,
        attrs: Mapping[str, Any] | None,
    ) -> None:
        executor = None
        for run_id in reversed(journal.session.ledger.lineage[journal.run_id]):
            run = journal.session.run(run_id)
            agent: object = self if run.started.agent == self.name else None
            if executor and run.parent and (calling := run.parent.open.get(run.started.parent_call or "")):
                agent = getattr(executor.activation.find_tool(calling.call.name), "agent", None)
            if not isinstance(agent, Enforcer):
                return
            current = run.attrs if attrs is None else {**run.attrs, **attrs} if run.parent else dict(attrs)
            prompt = Prompt(run.history.as_of(run.started.request_id or run_id), attrs=deepcopy(current))
            own = agent.policy() if executor or policy is None else policy
            try:
                executor = await agent.begin_turn(journal.for_run(run_id), own, prompt, deps=deps, parent=executor)
            except DefinitionError:
                if run.started.request_id:  # its tools are another framework's, which this process does not have
                    return
                raise
        assert executor
        await check_amended_call(executor, slot, changes, lacks_deps=deps is None)

    def _new_activation(self, policy: Policy, prompt: Prompt) -> Activation:
        return Activation(policy, prompt)


def _means(given: object) -> tuple[str, ...]:
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) and text.strip() for text in listed):
        raise DefinitionError(f"clauses= takes text for each number, not {given!r}. For a rule, write clause(7, rule).")
    return tuple(text.strip() for text in listed)
