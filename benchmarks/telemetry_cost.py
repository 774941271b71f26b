"""The CPU that telemetry adds to a step, which is a scripted reply and one call of an empty tool.

    uv run python -m benchmarks.telemetry_cost

The SDK samples every span, and has no exporter. Each figure is the least of nine interleaved rounds.
"""

import asyncio
import time
import timeit

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from talentry import ReActAgent, telemetry
from talentry.session.observers import Activity, Observers
from talentry.testing import ScriptedModel, call

STEPS, RUNS, ROUNDS = 20, 20, 9


async def look(n: int) -> None: ...


async def step_seconds() -> float:
    model = ScriptedModel(*[*(call("look", n=n) for n in range(STEPS)), "done"] * RUNS)
    agent, began = ReActAgent(model, tools=[look]), time.process_time()
    for _ in range(RUNS):
        await agent.run("go")
    return (time.process_time() - began) / (STEPS * RUNS)


def idle_hooks(observers: Observers = Observers()) -> None:  # noqa: B008
    """All that a step does for observers when there are none."""
    for _ in ("ModelReplied", "CallStarted", "CallFinished"):
        observers.notify(None)
    for kind in ("model", "tool"):
        with observers.watching(Activity(kind, "", None)):
            pass


async def main() -> None:
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    rounds: dict[str, list[float]] = {"off": [], "on": [], "on, with content": [], "idle hooks alone": []}
    for _ in range(ROUNDS):
        rounds["off"].append(await step_seconds())
        for name, content in (("on", False), ("on, with content", True)):
            telemetry.instrument(content=content, **providers)
            rounds[name].append(await step_seconds())
        telemetry.uninstrument()
        rounds["idle hooks alone"].append(timeit.timeit(idle_hooks, timer=time.process_time, number=10_000) / 10_000)
    for name, seconds in rounds.items():
        print(f"{name:18}{min(seconds) * 1e6:7.1f} µs  {min(seconds) / min(rounds['off']):.3f}")


if __name__ == "__main__":
    asyncio.run(main())
