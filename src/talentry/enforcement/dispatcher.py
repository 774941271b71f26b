"""The one door to a tool. It decides when each call of a reply has its turn; a Passage takes it through."""

import asyncio
import itertools

from talentry.enforcement.executor import Door, Passage
from talentry.session.state import OpenCall


async def dispatch(door: Door) -> None:
    """Take the last reply's open calls in order; read-only neighbours run at once, and so do parallel ones."""

    def company(slot: OpenCall) -> str | None:
        offer = door.activation.offer(slot.call.name)
        return "reads" if offer is None or offer.tool.read_only else "parallel" if offer.tool.parallel else None

    still_open = door.journal.run.open
    held = False
    for at_once, group in itertools.groupby(list(still_open.values()), company):
        slots = list(group)
        for batch in [slots] if at_once else [[slot] for slot in slots]:
            if ready := [slot for slot in batch if _has_its_turn(door, slot, held)]:
                await door.journal.checkpoint(wait_for_reader=not held)
                passages = [Passage(door, slot, held and not slot.decided) for slot in ready]
                await (passages[0].go() if len(passages) == 1 else _together(passages))
            held = held or any(slot.call.id in still_open for slot in batch)


def _has_its_turn(door: Door, slot: OpenCall, held: bool) -> bool:
    """Behind a waiting call, others only get as far as asking for their own approval."""
    if slot.waits_for or not held or slot.decided:
        return not slot.waits_for
    offer = door.activation.offer(slot.call.name)
    return slot.call.confirm or (offer is not None and any(rule.may_ask for rule in offer.tool.rules))


async def _together(passages: list[Passage]) -> None:
    # Every call gets to record its end before an error or a cancellation goes on.
    for outcome in await asyncio.gather(*(passage.go() for passage in passages), return_exceptions=True):
        if outcome is not None:
            raise outcome
