"""The identity of the server's callers, which only the server itself decides."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from mcp.server.auth.provider import AccessToken

from talentry._support import MaybeAwaitable
from talentry.enforcement.identity import stored_attrs
from talentry.errors import DefinitionError
from talentry.gateways.mcp.config import read_json
from talentry.tools.invoke import invoke

Attrs: TypeAlias = Mapping[str, Any]
Auth: TypeAlias = Mapping[str, Attrs] | Callable[[str], MaybeAwaitable[Attrs | None]]
"""A mapping or function from a bearer token to its holder's attrs, which include `user`. None refuses the token."""

MIN_TOKEN_CHARS = 16


@dataclass(frozen=True)
class MCPCaller:
    attrs: dict[str, Any] = field(repr=False)
    conversation: tuple[str | None, ...] = ()

    def sessions_at(self, server: str) -> str:
        """Return the prefix of the names of all of this caller's sessions."""
        user = self.attrs.get("user")
        readable = re.sub(r"[^\w@.-]", "_", "local" if user is None else str(user))[:64]
        return f"mcp/{readable}/{_digest([server, user, self.attrs.get('tenant')])}/"

    def session_at(self, server: str) -> str:
        return self.sessions_at(server) + _digest(self.conversation)


class TokenVerifier:
    """An implementation of the SDK's TokenVerifier that looks tokens up in an `Auth`."""

    def __init__(self, auth: Auth) -> None:
        self._attrs_of = _lookup_in(auth) if isinstance(auth, Mapping) else auth
        if not callable(self._attrs_of):
            raise DefinitionError("auth is a mapping from tokens to attrs, or a function from a token to attrs.")

    async def verify_token(self, token: str) -> AccessToken | None:
        if not (attrs := await invoke(self._attrs_of, token)):
            return None
        claims = _checked_attrs(attrs)
        return AccessToken(token="", client_id=str(claims["user"]), scopes=[], claims=claims)


def read_tokens(path: Path) -> dict[str, Attrs]:
    if not isinstance(table := read_json(path), dict):
        raise DefinitionError(f'{path} has to hold an object, as in {{"TOKEN": {{"user": "ann", "role": "support"}}}}.')
    return table


def _lookup_in(tokens: Mapping[str, Attrs]) -> Callable[[str], MaybeAwaitable[Attrs | None]]:
    if not all(isinstance(token, str) and len(token) >= MIN_TOKEN_CHARS for token in tokens):
        raise DefinitionError(f"A token needs {MIN_TOKEN_CHARS} characters or more. Try: openssl rand -hex 24")
    # By digest, so that the time of a look-up says nothing about any token.
    holders = {_digest(token): _checked_attrs(attrs) for token, attrs in tokens.items()}

    async def attrs_of(token: str) -> Attrs | None:
        return holders.get(_digest(token))

    return attrs_of


def _checked_attrs(attrs: Any) -> dict[str, Any]:
    if not isinstance(attrs, Mapping) or attrs.get("user") in (None, ""):
        raise DefinitionError("The attrs of a token have to name its `user`: history is kept for each user.")
    return stored_attrs(attrs)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
