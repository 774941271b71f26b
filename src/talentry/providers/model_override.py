"""Sends the model calls of a block of code elsewhere, whichever agents make them. Tests and evaluations use it."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar

from talentry.messages import Reply
from talentry.providers.model import Model, OnDelta, Request

ModelOverride = Callable[["NamedModel", Request, OnDelta | None], Awaitable[Reply]]
"""It gets the model that the request was meant for, and may pass the request on to it."""

_overrides: ContextVar[tuple[ModelOverride, ...]] = ContextVar("talentry_detours", default=())


class NamedModel:
    """The way into a ChatModel's model."""

    def __init__(self, model: Model, spec: str) -> None:
        self.spec = spec
        self._model = model

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        if not (overrides := _overrides.get()):
            return await self._model.reply(request, on_delta)
        with _using(overrides[:-1]):
            return await overrides[-1](self, request, on_delta)


def override_models(through: ModelOverride) -> contextlib.AbstractContextManager[None]:
    return _using((*_overrides.get(), through))


@contextlib.contextmanager
def _using(overrides: tuple[ModelOverride, ...]) -> Iterator[None]:
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)
