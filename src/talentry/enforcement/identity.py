"""Whose session it is: its name, its attrs, and the check that nobody else goes on with it."""

import json
from collections.abc import Mapping
from typing import Any, TypedDict

from talentry.errors import SessionError

IDENTITY_ATTRS = ("user", "tenant", "role")
MAX_SESSION_NAME = 500


class IdentityOptions(TypedDict, total=False):
    attrs: Mapping[str, Any] | None
    switch_identity: bool


def checked_session(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_SESSION_NAME and name.isprintable()):
        raise SessionError(f"A session's name is a string of 1 to {MAX_SESSION_NAME} printable characters.")
    return name


def stored_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy, as it will come back from a store."""
    copy = {}
    for name, value in attrs.items():
        try:
            copy[str(name)] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise TypeError(f"attrs[{name!r}] is not JSON ({error}). Live objects and secrets go in deps.") from None
    return copy


def check_identity(session: str, held: Mapping[str, Any] | None, given: Mapping[str, Any]) -> None:
    """Raise SessionError if the identity has changed: history and evidence belong to whoever began the session."""
    if held is not None and held != given:
        differing = sorted(name for name in held.keys() | given.keys() if held.get(name) != given.get(name))
        raise SessionError(
            f"Session {session!r} was begun with another {' and '.join(differing)}. "
            "Use a new session, or pass switch_identity=True."
        )


def check_same_person(session: str, held: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
    kept = person_in(held)
    check_identity(session, kept, {name: attrs.get(name, value) for name, value in kept.items()})


def person_in(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return an identity without its role, which may change while a call waits. That is why the gates run again."""
    return {name: value for name, value in identity.items() if name != "role"}
