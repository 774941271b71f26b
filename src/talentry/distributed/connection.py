"""The Temporal connection and the queue's name, for clients and workers."""

import logging

from temporalio.client import Client as Temporal
from temporalio.envconfig import ClientConfig, ClientConnectConfig

from talentry.agents.agent import Agent
from talentry.errors import DefinitionError, QueueError
from talentry.stores import MemoryStore

__all__ = ["Temporal", "connect", "queue_of"]

logger = logging.getLogger("talentry")


async def connect(temporal: Temporal | str, namespace: str | None = None, tls: bool = False) -> Temporal:
    if not isinstance(temporal, str):
        return temporal
    settings = _settings_for(temporal)
    if namespace:
        settings["namespace"] = namespace
    if tls:
        settings["tls"] = settings.get("tls") or True
    try:
        return await Temporal.connect(**settings)
    except (RuntimeError, ValueError) as error:
        cause = str(error).replace(key, "***") if (key := settings.get("api_key")) else str(error)
        raise QueueError(f"Temporal cannot be reached at {temporal}: {cause.partition(',')[0]}") from None


def _settings_for(address: str) -> ClientConnectConfig:
    """Return what Temporal's environment variables and configuration file say, unless it is for another server."""
    try:
        settings = ClientConfig.load_client_connect_config()
    except OSError as error:
        raise QueueError(f"A file that Temporal's settings name cannot be read: {error.strerror}.") from None
    except (RuntimeError, ValueError):  # the message may quote the line with the key
        raise QueueError(
            "Temporal's settings are not valid. Check the TEMPORAL_* variables, and the profile in temporal.toml."
        ) from None
    if (other := settings.get("target_host", address)) != address:
        logger.warning("Temporal's settings are for %s, so they are not used for %s.", other, address)
        settings = {}
    settings["target_host"] = address
    if key := settings.get("api_key"):
        settings["api_key"] = key.strip()  # a mounted secret often ends in a newline
    return settings


def queue_of(agent: Agent) -> str:
    if isinstance(agent.store, MemoryStore):
        raise DefinitionError("Clients and workers have to share a store. Give the agent store='postgresql://...'.")
    return f"talentry-{agent.name}"
