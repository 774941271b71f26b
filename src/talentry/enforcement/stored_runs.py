"""Finds an Enforcer's runs in its store, with those that it has made as an MCP server."""

import heapq
from collections.abc import Iterable
from typing import Unpack

from talentry.stores import RunQuery, Store
from talentry.stores.store import RunRow


def stored_names(name: str) -> tuple[str, str]:
    """Return the names that the runs of the Enforcer of this name are stored under."""
    return name, f"mcp:{name}"


async def rows_of(store: Store, name: str, **query: Unpack[RunQuery]) -> list[RunRow]:
    """Return the matching runs of the Enforcer of this name, oldest first. With no name, those of all."""
    if not name:
        return await store.runs(**query)
    found = [await store.runs(**query | RunQuery(agent=stored)) for stored in stored_names(name)]
    rows, last = list(heapq.merge(*found, key=lambda row: row.started)), query.get("last")
    return rows if last is None else rows[max(0, len(rows) - last) :]


def by_session(rows: Iterable[RunRow]) -> dict[str, list[str]]:
    """Return the ids of the runs under the names of their sessions."""
    ids: dict[str, list[str]] = {}
    for row in rows:
        ids.setdefault(row.session, []).append(row.id)
    return ids
