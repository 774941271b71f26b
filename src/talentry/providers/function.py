"""A plain function in the place of a model."""

import inspect
from collections.abc import Callable
from typing import Any

from talentry.messages import Reply
from talentry.providers.model import OnDelta, Request
from talentry.talents.prompt import Prompt
from talentry.tools.invoke import invoke
from talentry.tools.results import jsonable
from talentry.trace.events import TextDelta, as_text


class FunctionModel:
    """A model that calls a function with the Prompt, or with just its text if the parameter is typed `str`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        first = next(iter(inspect.signature(function).parameters.values()), None)
        self._takes_text = first is not None and first.annotation in (str, "str")

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        prompt = Prompt(request.messages, attrs=request.attrs)
        argument = prompt.text if self._takes_text else prompt
        text = as_text(jsonable(await invoke(self._function, argument)))
        if on_delta:
            on_delta(TextDelta(text))
        return Reply.of(text)
