"""The Temporal connection and the queue's name, for clients and workers."""

from temporalio.client import Client as Temporal

from talentry.agents.agent import Agent
from talentry.errors import DefinitionError, QueueError
from talentry.stores import MemoryStore

__all__ = ["Temporal", "connect", "queue_of"]


async def connect(temporal: Temporal | str, namespace: str = "default") -> Temporal:
    if not isinstance(temporal, str):
        return temporal
    try:
        return await Temporal.connect(temporal, namespace=namespace)
    except (RuntimeError, ValueError) as error:
        raise QueueError(f"Temporal cannot be reached at {temporal}: {str(error).partition(',')[0]}") from None


def queue_of(agent: Agent) -> str:
    if isinstance(agent.store, MemoryStore):
        raise DefinitionError("Clients and workers have to share a store. Give the agent store='postgresql://...'.")
    return f"talentry-{agent.name}"
