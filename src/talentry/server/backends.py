"""The backends that execute the server's runs: its own process, or the Temporal workers."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from talentry.agents.agent import Agent
from talentry.agents.requests import SubmitOptions
from talentry.enforcement.decisions import DecideOptions
from talentry.talents.prompt import PromptInput
from talentry.trace.events import Event, RunResumed
from talentry.trace.run import Run

if TYPE_CHECKING:
    from talentry.distributed import Client

Events = AsyncGenerator[Event, None]


@dataclass(frozen=True)
class InProcess:
    agent: Agent
    deps: Any

    def start(self, prompt: PromptInput, **options: Unpack[SubmitOptions]) -> Events:
        return self.agent.stream(prompt, deps=self.deps, **options)

    def resume(self, run_id: str, **options: Unpack[DecideOptions]) -> Events:
        return self.agent.resume_stream(run_id, deps=self.deps, **options)

    async def cancel(self, run_id: str) -> None:
        await self.agent.cancel(run_id)


@dataclass(frozen=True)
class OnWorkers:
    """The Temporal backend. Closing an event stream does not stop its run."""

    client: "Client"

    async def start(self, prompt: PromptInput, **options: Unpack[SubmitOptions]) -> Events:
        run = await self.client.submit(prompt, **options)
        start = _last_resumed(run)  # a yes to a read-back goes on with an earlier run
        async with contextlib.aclosing(self.client.follow(run.id, start=start)) as events:
            async for event in events:
                yield event

    async def resume(self, run_id: str, **options: Unpack[DecideOptions]) -> Events:
        run = await self.client.resume(run_id, **options)
        if run.status == "running":
            async with contextlib.aclosing(self.client.follow(run_id, start=_last_resumed(run))) as events:
                async for event in events:
                    yield event

    async def cancel(self, run_id: str) -> None:
        await self.client.cancel(run_id)


def _last_resumed(run: Run) -> int:
    return max((event.seq for event in run.trace.of(RunResumed) if event.run_id == run.id), default=0)
