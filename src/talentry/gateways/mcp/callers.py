"""The identity of the server's callers, which only the server itself decides."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from mcp import MCPError, types
from mcp.server.auth.provider import AccessToken
from starlette.requests import Request

from talentry._credentials import SECRET
from talentry._support import MaybeAwaitable, described, names
from talentry.enforcement.identity import stored_attrs
from talentry.errors import DefinitionError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.config import read_json
from talentry.messages import new_id
from talentry.tools.invoke import invoke
from talentry.trace.owners import owner_as_text

Attrs: TypeAlias = Mapping[str, Any]
Auth: TypeAlias = Mapping[str, Attrs] | Callable[[str], MaybeAwaitable[Attrs | None]]
"""A mapping or function from a bearer token to its holder's attrs, which include `user`. None refuses the token."""

MIN_TOKEN_CHARS = 16
MAX_CONVERSATION_CHARS = 200
MAX_ATTRS_CHARS = 16_384
HOW_TO_NAME = (
    f"Name a conversation with `{wire.CONVERSATION}` in `_meta`, with the header {wire.CONVERSATION_HEADER}, "
    f"or with ?{wire.CONVERSATION_QUERY}=NAME in the URL."
)


@dataclass(frozen=True)
class MCPCaller:
    server: str
    attrs: dict[str, Any] = field(repr=False)
    conversation: str | None
    """The name that it has given."""
    connection: str | None = field(repr=False)
    others: dict[str, str] = field(default_factory=dict, repr=False)
    """The attrs beside `user` and `tenant` that say who it is."""

    @property
    def stands_alone(self) -> bool:
        """Whether nothing ties its request to any other."""
        return not (self.conversation or self.connection)

    @functools.cached_property
    def prefix(self) -> str:
        """What the names of all of this caller's sessions begin with."""
        user = self.attrs.get("user")
        readable = re.sub(r"[^\w@.-]", "_", "local" if user is None else str(user))[:64]
        whose = [self.server, user, self.attrs.get("tenant"), *filter(None, [self.others])]
        return f"mcp/{readable}/{_digest(whose)}/"

    @property
    def as_in_first_release(self) -> "MCPCaller":
        """The caller under whose names release 0.1.0 stored its sessions."""
        return replace(self, others={})

    @functools.cached_property
    def session(self) -> str:
        named = [None, self.conversation]
        return self.prefix + _digest(named if self.conversation else [self.connection or new_id("request"), None])

    @property
    def options(self) -> dict[str, Any]:
        """The options of its Conversation. The session's name holds the identity, whose role may change."""
        return {"switch_identity": True, "caller": self.prefix, "is_connection": not self.conversation}


class Callers:
    """Works out who makes a request, and in which conversation.

    Args:
        conversation: The name for requests that give none.
    """

    def __init__(
        self, server: str, attrs: Attrs | None, accept_attrs: str | Iterable[str], conversation: str | None = None
    ) -> None:
        self._server, self._conversation = server, conversation
        self._attrs = stored_attrs(attrs or {})
        self._accepted = frozenset(names(accept_attrs))
        if self._accepted & {"role", "roles"}:
            raise DefinitionError("A caller cannot choose its own role. Give roles with `attrs` or with tokens.")
        if conversation is not None and not 0 < len(conversation) <= MAX_CONVERSATION_CHARS:
            raise DefinitionError(f"A conversation's name has 1 to {MAX_CONVERSATION_CHARS} characters.")

    def identify(
        self, meta: Mapping[str, Any], connection: str | None, http: Request | None = None, proven: Attrs | None = None
    ) -> MCPCaller:
        """Return the caller, or raise MCPError. `proven` holds the attrs of its token."""
        given = [meta.get(wire.CONVERSATION)]
        if http is not None:
            given += http.headers.get(wire.CONVERSATION_HEADER), http.query_params.get(wire.CONVERSATION_QUERY)
        # An empty name is a variable that nobody has set, and all such callers would share it.
        name = next((name for name in given if name not in (None, "")), self._conversation)
        if not (name is None or (isinstance(name, str) and len(name) <= MAX_CONVERSATION_CHARS)):
            raise MCPError(
                types.INVALID_PARAMS, f"A conversation id is text of up to {MAX_CONVERSATION_CHARS} characters."
            )
        claimed = {name: value for name, value in sent_attrs(meta).items() if name in self._accepted}
        known = {**self._attrs, **(proven or {})}
        # A known user must not get a fresh history by claiming another account.
        owner = owner_as_text(claimed | known if known.get("user") is None else known)
        others = {attr: value for attr, value in owner.items() if attr not in ("user", "tenant")}
        return MCPCaller(self._server, claimed | known, name, connection, others)


def sent_attrs(meta: Mapping[str, Any]) -> dict[str, Any]:
    sent = meta.get(wire.ATTRS, {})
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(sent, dict) and len(encoded := msgspec.json.encode(sent)) <= MAX_ATTRS_CHARS:
            return msgspec.json.decode(encoded, type=dict)
    raise MCPError(types.INVALID_PARAMS, f"{wire.ATTRS} is an object of up to {MAX_ATTRS_CHARS:,} characters.")


class TokenVerifier:
    """An implementation of the SDK's TokenVerifier that looks tokens up in an `Auth`."""

    def __init__(self, auth: Auth) -> None:
        self._attrs_of = _lookup_in(auth) if isinstance(auth, Mapping) else auth
        if not callable(self._attrs_of):
            raise DefinitionError("auth is a mapping from tokens to attrs, or a function from a token to attrs.")

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            attrs = await invoke(self._attrs_of, token)
        except Exception as error:  # the web server logs what is raised here
            raise RuntimeError(f"auth raised {described(error).replace(token, SECRET)}") from None
        if not attrs:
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
