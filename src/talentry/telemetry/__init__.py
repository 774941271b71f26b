"""OpenTelemetry spans and metrics for agents, model calls and tools. It needs the `otel` extra."""

from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING

from talentry._support import import_extra
from talentry.session.observers import Observer, observers
from talentry.session.state import Session

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument", "uninstrument"]

_installed: list[Callable[[Session], Observer]] = []


def instrument(
    *,
    content: bool = False,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
) -> None:
    """Report every turn that starts from now on, in this process. A second call replaces the first.

    Args:
        content: Also report prompts, replies, arguments, results and reasons, masked like the trace.
        tracer_provider: OpenTelemetry's global one by default, as is `meter_provider`.
    """
    if not isinstance(content, bool):  # such as "false" from the environment
        raise TypeError(f"content= takes True or False, not {content!r}.")
    import_extra("opentelemetry.trace", "otel")
    from opentelemetry import metrics, trace

    from talentry.telemetry.meters import Meters
    from talentry.telemetry.spans import Spans

    tracer = trace.get_tracer("talentry", version("talentry"), tracer_provider)
    meters = Meters(metrics.get_meter("talentry", version("talentry"), meter_provider))
    uninstrument()
    _installed.append(lambda session: Spans(session, tracer, meters, content))
    observers.extend(_installed)


def uninstrument() -> None:
    """Stop reporting new turns. Those that are under way are still reported."""
    if _installed:
        observers.remove(_installed.pop())
