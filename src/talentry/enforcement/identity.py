"""Whose session it is: its name, its attrs, and the check that nobody else goes on with it."""

import json
from collections.abc import Collection, Mapping
from typing import Any, TypedDict

from talentry.errors import SessionError
from talentry.session.run_state import RunState
from talentry.session.state import Session
from talentry.trace import events as ev
from talentry.trace.owners import owner_as_text, owner_in

BY_NAME = "*"
"""Among `identity_attrs`, it stands for every attr whose name says who someone is."""
IDENTITY_ATTRS = ("user", "tenant", "role", BY_NAME)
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
            advice = "Give an id as text and an enum as its value. Live objects and secrets go in deps."
            raise TypeError(f"attrs[{name!r}] is not JSON ({error}). {advice}") from None
    return copy


class Identity:
    """Whose turn it is. History and evidence belong to whoever began the session."""

    def __init__(self, identity_attrs: Collection[str], attrs: Mapping[str, Any]) -> None:
        self._attrs, self._goes_by_name = attrs, BY_NAME in identity_attrs
        self._listed = identity_attrs
        self.stored = {name: attrs[name] for name in identity_attrs if attrs.get(name) is not None}
        """The listed attrs, which a run records. The others are read from its attrs, as release 0.1.0 has them too."""
        self.person = _without_role(self.stored) | self._unlisted(attrs)

    def check_session(self, session: Session) -> None:
        """Raise SessionError if the session is somebody else's."""
        if (held := session.identity) is not None:
            _check_same(session.name, held, self.stored)
            _check_same(session.name, *self._to_compare(session.owner))

    def check_resumed(self, session: str, run: RunState) -> None:
        """Raise SessionError if the run is somebody else's. Attrs that are left out stay as they are."""
        held, owner = _without_role(run.started.identity or {}), run.attrs | owner_in(run.started.attrs)
        _check_same(session, held, {name: self._attrs.get(name, value) for name, value in held.items()})
        _check_same(session, *Identity(self._listed, {**owner, **self._attrs})._to_compare(owner))

    def owns(self, started: ev.RunStarted) -> bool:
        held, given = self._to_compare(started.attrs)
        return held == given and _without_role(started.identity or {}) == _without_role(self.stored)

    def _unlisted(self, attrs: Mapping[str, Any]) -> dict[str, str]:
        found = owner_as_text(attrs) if self._goes_by_name else {}
        return {name: value for name, value in found.items() if name not in self._listed}

    def _to_compare(self, earlier: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the unlisted attrs of then and of now. More may become known, but no user moves to a tenant."""
        held, given = self._unlisted(earlier), self._unlisted(self._attrs)
        moved = owner_in(given, "tenant") if owner_in(earlier, "user", "person") else {}
        return held, {name: value for name, value in given.items() if name in held or name in moved}


def _check_same(session: str, held: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    if held != given:
        differing = sorted(name for name in held.keys() | given.keys() if held.get(name) != given.get(name))
        raise SessionError(
            f"Session {session!r} was begun with another {' and '.join(differing)}. "
            "Use a new session, or pass switch_identity=True to Talentry's own agent or conversation. "
            "`identity_attrs=` says which attrs have to stay the same."
        )


def _without_role(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the role, which may change while a call waits. That is why the gates run again."""
    return {name: value for name, value in identity.items() if name != "role"}
