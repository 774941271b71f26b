"""Has another framework run one call's tool and its look-ups."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from talentry.enforcement.attempt import Invocation
from talentry.enforcement.external_nesting import EnclosingCall, inside, on_loop
from talentry.messages import ToolCall
from talentry.session.history import amendment_note
from talentry.session.journal import Journal
from talentry.tools.values import fingerprint

T = TypeVar("T")


@dataclass
class Runner(Generic[T]):
    """How the framework runs a tool."""

    proceed: Callable[[dict[str, Any] | None], Awaitable[T]]
    """Runs the call. It gets None, or all the arguments if an approver or an interceptor has changed any."""
    look_up: Callable[[str, dict[str, Any]], Awaitable[T]]
    """Runs another of its tools, for `after(..., auto=True)`."""
    read: Callable[[str, T], Any] = lambda name, result: result
    """Gives the value for rules, from a tool's name and result. It raises for a result that reports an error."""
    translate: Callable[[Exception], Exception] = lambda error: error
    """Gives ToolError for an exception that means no effect, OutcomeUnknown, or Suspended for the framework's pause."""
    preface: Callable[[str, T], T] = lambda note, result: result
    """Puts a note for the model before a result, if a person has changed the arguments."""


class ExternalAttempt(Generic[T]):
    """It keeps what the call's own tool has returned or raised, since the framework is to get just that.

    Args:
        tools: The names of the framework's tools.
        describe: Describes a call to an agent inside its tool, given what to do when a model runs there.
    """

    def __init__(
        self,
        call: ToolCall,
        runner: Runner[T],
        tools: Collection[str],
        describe: Callable[[Callable[[], None]], EnclosingCall],
    ) -> None:
        self.call, self._runner, self._tools, self._describe = call, runner, tools, describe
        self._loop, self._note = asyncio.get_running_loop(), ""
        self._ending: tuple[T] | Exception | None = None
        self.with_a_model: set[str] = set()
        """The ids of the calls in whose tools a model has run."""

    @property
    def has_run(self) -> bool:
        return self._ending is not None

    def result(self) -> T:
        """Return or raise what the tool did."""
        assert self._ending is not None
        if isinstance(self._ending, Exception):
            raise self._ending
        return self._runner.preface(self._note, *self._ending) if self._note else self._ending[0]

    def start(self, journal: Journal, invocation: Invocation, arguments: dict[str, Any]) -> Awaitable[Any] | None:
        """Run the call or a look-up, and give its value for rules. None means that the framework has no such tool."""
        if not invocation.needed_for:
            self._note = amendment_note(journal.run.history.amended.get(invocation.slot.call.id))
            return self._proceed(invocation, arguments)
        return self._look_up(invocation, arguments) if invocation.tool.name in self._tools else None

    async def _proceed(self, invocation: Invocation, arguments: dict[str, Any]) -> Any:
        changed = None if fingerprint(arguments) == fingerprint(self.call.arguments) else arguments
        try:
            result = await self._run_tool(invocation, partial(self._runner.proceed, changed))
        except Exception as error:
            self._ending = error
            raise self._runner.translate(error)  # noqa: B904 - it may be the same one
        self._ending = (result,)
        return self._runner.read(invocation.tool.name, result)

    async def _look_up(self, invocation: Invocation, arguments: dict[str, Any]) -> Any:
        name = invocation.tool.name
        return self._runner.read(name, await self._run_tool(invocation, partial(self._runner.look_up, name, arguments)))

    async def _run_tool(self, invocation: Invocation, tool: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await tool()

        with inside(self._describe(partial(self.with_a_model.add, invocation.slot.call.id))):
            # An agent inside a sync tool has a loop of its own, and its tools stay there.
            return await on_loop(self._loop, run())
