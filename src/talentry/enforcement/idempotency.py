"""Idempotency keys, by which a request that is made again finds its first run."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from talentry.enforcement.identity import Identity
from talentry.errors import IdempotencyError
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.stores.store import owner_keys
from talentry.tools.values import digest

if TYPE_CHECKING:
    from talentry.enforcement.enforcer import Enforcer

MAX_KEY_CHARS = 255


class RequestKey(NamedTuple):
    """A key as it is stored, and the digest of the request that it came with."""

    key: str
    digest: str

    def first_run(self, session: Session) -> RunState | None:
        """Return the run that the key has been used for, or raise IdempotencyError if that was another request's."""
        if (first := session.requests.get(self.key)) is None:
            return None
        if first.request_digest != self.digest:
            raise key_reused()
        return session.run(first.run_id)


NO_KEY = RequestKey("", "")


def scoped_key(given: object, enforcer: "Enforcer", attrs: Mapping[str, Any]) -> str:
    """Return a key as it is stored, which is equal only for the same agent and the same person."""
    if not (isinstance(given, str) and 0 < len(given) <= MAX_KEY_CHARS):
        raise ValueError(f"An idempotency key is a string of 1 to {MAX_KEY_CHARS} characters.")
    return digest(enforcer.name, owner_keys(attrs), Identity(enforcer.identity_attrs, attrs).person, given)


def run_id_for(key: str) -> str:
    """Return the id of the run that a stored key starts. It names a lone run's session, whose hold then joins them."""
    return f"run_{key[:20]}"


def digest_of(request: object) -> str:
    """Hash what a request is made of, messages and media included."""
    return hashlib.sha256(msgspec.json.encode(request, order="deterministic")).hexdigest()


def key_reused() -> IdempotencyError:
    return IdempotencyError("This idempotency key has been used for another request. Give each request its own.")
