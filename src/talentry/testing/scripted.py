"""A model that says what a test has written for it."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from talentry._support import resolved, shortened
from talentry.messages import Reply, ToolCall
from talentry.providers.model import OnDelta, Request
from talentry.tools.results import jsonable
from talentry.trace.events import ReasoningDelta, TextDelta

Step: TypeAlias = str | ToolCall | Sequence[ToolCall] | Reply | Exception | Callable[[Request], Any]


def call(name: str, /, **arguments: Any) -> ToolCall:
    """Return a ToolCall, as a step of a script or as what an assertion looks for."""
    return ToolCall(name, arguments)


class ScriptedModel:
    """A model that replies with one step of its script for each request.

    A step is text, a call, a list of calls, a Reply, an error to raise, or a function from the request to one.

    Args:
        then: The step to take whenever the others are used up. Without one, a further request fails the test.
    """

    def __init__(self, *steps: Step, then: Step | None = None) -> None:
        self.steps = list(steps)
        self.then = then
        self.requests: list[Request] = []

    def add(self, *steps: Step) -> None:
        self.steps += steps

    @property
    def observations(self) -> list[str]:
        """The results and refusals in the last request, as the model read them."""
        return [result.text for request in self.requests[-1:] for m in request.messages for result in m.results]

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        self.requests.append(request)
        step = self.steps.pop(0) if self.steps else self.then
        if step is None:
            last = shortened(request.messages[-1].text, 300)
            raise AssertionError(f"The script has no step for request {len(self.requests)}, which ends with: {last}")
        return streamed(_as_reply(await resolved(step(request)) if callable(step) else step), on_delta)


def streamed(reply: Reply, on_delta: OnDelta | None) -> Reply:
    """Stream the reply one character at a time, the hardest case for a reader, and return it."""
    if on_delta:
        for character in reply.reasoning:
            on_delta(ReasoningDelta(character))
        for character in "" if reply.problem else reply.text:
            on_delta(TextDelta(character))
    return reply


def _as_reply(step: Any) -> Reply:
    match step:
        case Exception():
            raise step
        case Reply():
            return step
        case str():
            return Reply.of(step)
        case ToolCall():
            return Reply.of("", _as_sent(step))
        case [*calls] if all(isinstance(made, ToolCall) for made in calls):
            return Reply.of("", *map(_as_sent, calls))
    raise TypeError(f"A step is text, a call, a list of calls, a Reply, an error or a function, not {step!r}.")


def _as_sent(made: ToolCall) -> ToolCall:
    """Convert the arguments to JSON, as a model would send them: a test may write a Decimal or a date."""
    return replace(made, arguments=json.loads(json.dumps(made.arguments, default=jsonable)))
