"""Lets a view, such as telemetry, follow sessions as they are written. It can change nothing."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from msgspec import Struct

from talentry.messages import Reply
from talentry.session.state import Session
from talentry.trace.events import Event

logger = logging.getLogger("talentry")
_UNOBSERVED = contextlib.nullcontext()


class Activity(Struct):
    """A turn, a model call or a tool call: the work that takes time between two events."""

    kind: Literal["turn", "model", "tool"]
    run_id: str
    subject: Any
    """A turn's Policy, a model and its Request, or a tool's CallStarted."""
    reply: Reply | None = None
    error: BaseException | None = None


class Observer(Protocol):
    def on_event(self, event: Event) -> None:
        """Receive an event that has been stored and applied to the session. Its values are unmasked."""

    def around(self, activity: Activity) -> AbstractContextManager[None]:
        """Wrap the activity. This is entered in its task, so it can set context variables for it."""

    def close(self) -> None:
        """Finish, because the session is being released."""


observers: list[Callable[[Session], Observer]] = []
"""The factories that `instrument()` has installed. Each makes an Observer whenever a session is opened."""


class Observers:
    """The observers of one open session. Their errors are logged, and never reach the run."""

    def __init__(self) -> None:
        self._observers: list[Observer] = []

    def start(self, session: Session) -> None:
        for make in observers:
            with _logged():
                self._observers.append(make(session))

    def notify(self, event: Event) -> None:
        for observer in self._observers:
            with _logged():
                observer.on_event(event)

    def watching(self, activity: Activity) -> AbstractContextManager[None]:
        return self._watching(activity) if self._observers else _UNOBSERVED

    def close(self) -> None:
        for observer in self._observers:
            with _logged():
                observer.close()

    @contextlib.contextmanager
    def _watching(self, activity: Activity) -> Iterator[None]:
        scopes = contextlib.ExitStack()
        for observer in self._observers:
            with _logged():
                scopes.enter_context(observer.around(activity))
        try:
            yield
        except BaseException as error:
            activity.error = error
            raise
        finally:
            with _logged():
                scopes.close()


@contextlib.contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # No traceback: it would be chained to a tool's error, which may quote sensitive values.
        logger.error("An observer failed with %s", type(error).__name__)
