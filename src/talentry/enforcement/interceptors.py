"""Code that wraps every model call and every tool call."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from talentry.messages import Reply, ToolCall
from talentry.providers.model import Request
from talentry.tools.context import Context

CallTool = Callable[[ToolCall], Awaitable[Any]]


class CallModel(Protocol):
    async def __call__(self, request: Request, *, stream: bool = True) -> Reply:
        """Pass `stream=False` if you may change the reply: its text is then shown once you return it."""


class Interceptor:
    """Override either method. The first interceptor in a list is the outermost."""

    async def on_model(self, request: Request, proceed: CallModel) -> Reply:
        return await proceed(request)

    async def on_tool(self, call: ToolCall, ctx: Context[Any], proceed: CallTool) -> Any:
        """`proceed` validates the call, checks its rules and runs it. What you return, the model reads."""
        return await proceed(call)


def around_model(interceptors: Sequence[Interceptor], innermost: CallModel) -> CallModel:
    def wrap(inner: CallModel, interceptor: Interceptor) -> CallModel:
        async def outer(request: Request, *, stream: bool = True) -> Reply:
            async def proceed(request: Request, *, stream: bool = True, allowed: bool = stream) -> Reply:
                return await inner(request, stream=stream and allowed)

            return await interceptor.on_model(request, proceed)

        return outer

    return functools.reduce(wrap, reversed(interceptors), innermost)


def around_tool(interceptors: Sequence[Interceptor], ctx: Context[Any], innermost: CallTool) -> CallTool:
    def wrap(inner: CallTool, interceptor: Interceptor) -> CallTool:
        return lambda call: interceptor.on_tool(call, ctx, inner)

    return functools.reduce(wrap, reversed(interceptors), innermost)
