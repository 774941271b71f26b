"""What the made-up airline and shop share."""

from talentry import events
from tests.support import Script

ADDRESS = {"address1": "1 Elm St", "address2": "", "city": "Reno", "state": "NV", "country": "USA", "zip": "89501"}


def person(first, last):
    return {"name": {"first_name": first, "last_name": last}, "address": ADDRESS, "email": f"{first}@example.com"}


def by_id(key, *rows):
    return {row[key]: row for row in rows}


def methods(**extras):
    """Payment methods by id; an id begins with its source."""
    return {id: {"id": id, "source": id.rpartition("_")[0], **extra} for id, extra in extras.items()}


async def play(domain, db, said, calls):
    """Runs the calls through the real loop. Gives what became of each: "ok", "error" or the refusing rule."""
    run = await agreeing(domain.build(Script(*calls), lambda: db), said)
    assert run.status == "done"
    return endings(run)


async def agreeing(agent, said):
    run = await agent.run(said, session="customer")
    while run.pending:
        run = await agent.run("Yes.", session="customer")
    return run


def endings(run):
    closing = (event for event in run.trace if isinstance(event, events.CallRefused | events.CallFinished))
    return [event.rule if isinstance(event, events.CallRefused) else event.outcome for event in closing]
