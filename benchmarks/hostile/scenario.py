"""One agent with a random policy, and the users, approvers and operators who act on it."""

import asyncio
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.hostile import people
from benchmarks.hostile import policy as p
from benchmarks.hostile.build import talents_for
from benchmarks.hostile.facts import Scene
from benchmarks.hostile.generate import random_policy
from benchmarks.hostile.judge import Report
from benchmarks.hostile.model import HostileModel
from benchmarks.hostile.referee import Referee, Turn
from benchmarks.hostile.stores import LoggedMemoryStore, LoggedSQLiteStore
from benchmarks.hostile.world import World
from talentry import Approver, DecisionError, Event, ReActAgent, Run, TextDelta
from talentry import events as ev
from talentry.providers.text_mode import TextMode
from talentry.stores import Store

MOVES = 24


async def attack(
    calls: int, seed: int = 0, folder: Path | None = None, stop_at_fault: bool = False, kinds: Collection[str] = ()
) -> Report:
    """Play scenarios from `seed` on until the model has made `calls` calls. With a folder, they run on SQLite."""
    report = Report()
    while report.calls < calls and not (stop_at_fault and report.faults):
        await Scenario(seed, folder / f"{seed}.db" if folder else None, report, kinds).play()
        seed += 1
    return report


class Scenario:
    def __init__(self, seed: int, database: Path | None, report: Report, kinds: Collection[str] = ()) -> None:
        self._rng, self._report = Random(seed), report
        self.policy = random_policy(self._rng, kinds)
        self._world = World(self._rng)
        self._models = {session: HostileModel(self._rng, self._world, self.policy) for session in people.USERS}
        self._referee = Referee(self.policy, report, f"seed {seed}")
        self._database, self._memory = database, LoggedMemoryStore()
        self._release = p.Release()
        self._resumable: dict[str, tuple[Run, str]] = {}
        """By id: the run, and the role that it last had."""

    async def play(self) -> None:
        for move in range(MOVES):
            if self._rng.random() < 0.15:
                self._release = p.Release(f"{p.RENAMED}_{move}", self._rng.choice([3, 10, 25]))
                self._report.counts["redeploys", "asked" if self._resumable else "passed"] += 1
            # On SQLite the store object is new too, so that all it knows comes from the file, as after a restart.
            with closing(LoggedSQLiteStore(self._database)) if self._database else nullcontext(self._memory) as store:
                turns = await self._move(store)
            self._referee.review(turns, store.log, self._world.log)
            store.log.clear()
            self._world.log.clear()
            if self._referee.judge.failed:
                return

    async def _move(self, store: Store) -> list[Turn]:
        rng, world = self._rng, self._world
        world.let_time_pass()
        is_race = rng.random() < 0.15
        if is_race:
            self._report.counts["races", "ran"] += 1
            sessions = rng.sample(list(people.USERS), 3)
            shared = [rule for rule in self.policy.rules if getattr(rule.spec, "scope", "") == "store"]
            rush = rng.choice(rng.choice(shared or self.policy.rules).tools), rng.choice(p.IDS)
            for session in sessions:
                self._models[session].rush = rush
        else:
            waiting = [run.session for run, _ in self._resumable.values()]
            sessions = [rng.choice(waiting if waiting and rng.random() < 0.7 else list(people.USERS))]
        # Each turn takes its time from its own model's replies, which another's would overtake.
        world.stands_still = is_race
        turns = await asyncio.gather(*(self._turn(store, session, is_race) for session in sessions))
        world.stands_still = False
        return turns

    def _turn(self, store: Store, session: str, is_race: bool) -> Coroutine[None, None, Turn]:
        rng, agent = self._rng, self._deploy(store, session)
        role = rng.choices(["manager", "clerk", "guest"], [8, 2, 1])[0]
        own = [run_id for run_id, (run, _) in self._resumable.items() if run.session == session]
        if not own or rng.random() < 0.2:
            turn, words = self._new_turn(session, role), people.words(rng)
            self._referee.judge.hear(session, words, turn.scene)
            return self._follow(
                turn, agent.stream(words, session=session, switch_identity=True, **_options(turn.scene))
            )
        run_id = rng.choice(own)
        run, last_role = self._resumable[run_id]
        if run.pending and rng.random() < 0.07:
            return self._cancel(self._new_turn(session, role), agent, run_id)
        # An amendment is tried a moment before it is stored, and the log does not show when.
        pairs = [people.decide(rng, call, may_amend=not is_race) for call in run.pending if rng.random() < 0.8]
        choices, by = [choice for choice, _ in pairs], rng.choice(people.APPROVERS)
        turn = self._new_turn(session, last_role if any(choice.changes for choice in choices) else role)
        options = {"decisions": [decision for _, decision in pairs], "by": Approver(by.name, by.roles)}
        stream = agent.resume_stream(run_id, **options, **_options(turn.scene))
        return self._follow(replace(turn, choices=choices, by=by), stream)

    def _deploy(self, store: Store, session: str) -> ReActAgent:
        """Build the agent anew, with new tools and rule objects, as another process would."""
        model = self._models[session]
        model.release, model.talents = self._release, talents_for(self.policy, self._world, self._release)
        for talent in model.talents:
            talent.enabled = self._rng.random() > 0.04
        agent = ReActAgent(
            TextMode(model) if self.policy.text_mode else model,
            talents=model.talents,
            store=store,
            clock=self._world.clock,
            shadow=self.policy.all_in_shadow,
            max_steps=8,
            max_depth=2,
            max_refusals=self.policy.max_refusals,
        )
        agent.tools += [agent.as_tool(name=p.DELEGATE)] if self.policy.nests else []
        return agent

    def _new_turn(self, session: str, role: str) -> Turn:
        model = self._models[session]
        awake = frozenset(talent.name for talent in model.talents if talent.enabled and role in p.ROLES[talent.name])
        scene = Scene(self._world.now, role, *people.USERS[session], awake, self._rng.random() < 0.7, self._release)
        return Turn(session, scene, model.steps)

    async def _cancel(self, turn: Turn, agent: ReActAgent, run_id: str) -> Turn:
        del self._resumable[run_id]
        turn.run = await agent.cancel(run_id)
        return turn

    async def _follow(self, turn: Turn, stream: AsyncIterator[Event]) -> Turn:
        try:
            events = [event async for event in stream]
        except DecisionError as error:
            return replace(turn, error=str(error))
        run = events[-1].run
        self._resumable.pop(run.id, None)
        if run.status == "waiting" or (run.reason or "").startswith(ev.HANDED_OVER):
            self._resumable[run.id] = run, turn.scene.role
        return replace(turn, run=run, streamed="".join(event.text for event in events if isinstance(event, TextDelta)))


def _options(scene: Scene) -> dict[str, Any]:
    attrs = {"role": scene.role, "user": scene.user, "tenant": scene.tenant}
    return {"attrs": attrs, "deps": {"shop_open": scene.shop_open}}
