"""Code that wraps every model call and every tool call."""

import functools
from collections.abc import Sequence
from typing import Protocol

from talentry.enforcement.interceptors import ToolInterceptor
from talentry.messages import Reply
from talentry.providers.model import Request


class CallModel(Protocol):
    async def __call__(self, request: Request, *, stream: bool = True) -> Reply:
        """Ask the model. Pass `stream=False` if you may change the reply: its text is then shown once you return it."""


class Interceptor(ToolInterceptor):
    """Override `on_model`, `on_tool` or both. The first interceptor in a list is the outermost."""

    async def on_model(self, request: Request, proceed: CallModel) -> Reply:
        return await proceed(request)


def around_model(interceptors: Sequence[ToolInterceptor], innermost: CallModel) -> CallModel:
    def wrap(inner: CallModel, interceptor: Interceptor) -> CallModel:
        async def outer(request: Request, *, stream: bool = True) -> Reply:
            async def proceed(request: Request, *, stream: bool = True, allowed: bool = stream) -> Reply:
                return await inner(request, stream=stream and allowed)

            return await interceptor.on_model(request, proceed)

        return outer

    return functools.reduce(wrap, (each for each in reversed(interceptors) if isinstance(each, Interceptor)), innermost)
