"""Where sessions are kept."""

from talentry._support import import_extra
from talentry.errors import DefinitionError
from talentry.stores.memory import MemoryStore
from talentry.stores.pointers import Pointer
from talentry.stores.store import LimitReached, Reservation, RunQuery, RunRow, Store, Verification

__all__ = [
    "LimitReached",
    "MemoryStore",
    "Pointer",
    "Reservation",
    "RunQuery",
    "RunRow",
    "Store",
    "Verification",
    "open_store",
]


def open_store(store: Store | str | None, *, secret: str | None = None) -> Store:
    """Return the store for a URL, or a MemoryStore for None. Nothing is opened before its first use.

    `secret` keys the hash chain of a SQLite or PostgreSQL URL. The default is $TALENTRY_STORE_SECRET.
    """
    if secret is not None and not isinstance(store, str):
        raise DefinitionError("secret= goes with a URL. A Store takes its secret when it is made.")
    if store is None:
        return MemoryStore()
    if isinstance(store, Store):
        return store
    # Errors name only the scheme: the rest of a URL may hold a password.
    scheme, colon, rest = store.strip().partition(":") if isinstance(store, str) else (type(store).__name__, ":", "")
    match scheme.lower():
        case "memory":
            return MemoryStore()
        case "sqlite" if rest.startswith("///") and rest[3:] not in ("", ":memory:"):
            from talentry.stores.sqlite import SQLiteStore

            return SQLiteStore(rest[3:], secret=secret)
        case "postgresql" | "postgres":
            import_extra("psycopg", "postgres")
            from talentry.stores.postgres import PostgresStore

            return PostgresStore(f"postgresql:{rest}", secret=secret)
    named = f"There is no {scheme!r} store like that. " if colon else ""
    raise DefinitionError(f"{named}A store is memory://, sqlite:///FILE, postgresql://... or a Store.")
