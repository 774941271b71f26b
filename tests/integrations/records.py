"""Reads what an Enforcer has recorded of a conversation."""

from talentry import events


async def said(enforcer, session):
    started = [event for event in await enforcer.store.load(session) if isinstance(event, events.RunStarted)]
    return [message.text for event in started for message in event.messages if not message.from_runtime]


async def logged_rules(enforcer, session):
    """Return the names of the rules that would have refused, as one text."""
    return " ".join(e.rule for e in await enforcer.store.load(session) if isinstance(e, events.RuleShadowed))
