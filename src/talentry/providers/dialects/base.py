"""What all dialects do alike: send a request, read its reply, and do without what a server turns down."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import Struct

from talentry.errors import BadRequestError, OutageError
from talentry.messages import Message, Reasoning, Reply, Text, ToolCall, ToolSpec
from talentry.providers.dialects import media
from talentry.providers.dialects.conversation import in_order
from talentry.providers.dialects.reader import ReplyReader
from talentry.providers.model import OnDelta, Request, discard
from talentry.providers.names import wire_name
from talentry.providers.registry import Provider
from talentry.providers.request_tools import RequestTools
from talentry.providers.transport.body import Array, JsonBody
from talentry.providers.transport.endpoint import Endpoint
from talentry.providers.transport.framing import read_documents

logger = logging.getLogger("talentry")

# Refused for what one conversation holds, which says nothing about the next.
_PER_REQUEST = {"signatures"}
_UNAVAILABLE = r"unsupported|not support|deprecated|not allowed|not permitted|only|cannot both|unrecognized"


@dataclass(frozen=True, slots=True)
class Target:
    """What a dialect talks to."""

    name: str
    model: str
    endpoint: Endpoint
    provider: Provider

    @property
    def issuer(self) -> str:
        """Marks opaque data, so that it goes back only to where it came from."""
        return f"{self.name}@{self.endpoint.host}"


class RequestAttempt(Struct):
    """One attempt at a request."""

    request: Request
    system: str
    messages: list[Message]
    on_delta: OnDelta | None
    refused: set[str]
    tried: set[str] = set()

    def tries(self, feature: str) -> bool:
        """Whether to use a feature that the request can do without."""
        if feature not in self.refused:
            self.tried.add(feature)
        return feature not in self.refused

    def adapt(self) -> None:
        """To a model that takes no system text, or that replies only in a stream or only whole."""
        if self.system and not self.tries("a system message"):
            first = self.messages[:1] if self.messages and self.messages[0].role == "user" else []
            parts = (Text(f"{self.system}\n\n"), *(first[0].parts if first else ()))
            self.system, self.messages = "", [Message("user", parts), *self.messages[len(first) :]]
        if self.on_delta:
            self.on_delta = self.on_delta if self.tries("streaming") else None
        elif not self.tries("waiting for the whole reply"):
            self.on_delta = discard

    def effort(self) -> str | None:
        effort: str | None = self.option("reasoning_effort")
        return effort if effort and self.tries("reasoning_effort") else None

    def option(self, name: str) -> Any:
        return self.request.options.get(name)

    def sampling(self, wire_names: Mapping[str, str]) -> dict[str, Any]:
        """The options that this format has, under its names for them."""
        options = self.request.options
        if not options:
            return {}
        given = {name: options[name] for name in wire_names if options.get(name) is not None}
        if "stop" in given:
            given["stop"] = [given["stop"]] if isinstance(given["stop"], str) else list(given["stop"])
        return {wire_names[name]: value for name, value in given.items() if self.tries(name)}

    def tools(self, encode: Callable[[ToolSpec], bytes]) -> Array:
        return RequestTools.of(self.request.tools).once(_encoded_tools, encode)

    def tool_choice(self) -> tuple[str, str | None]:
        """`auto`, `none` or `required`, and the wire name of the one tool that is required."""
        choice = self.option("tool_choice")
        if choice in (None, "auto") or not self.tries("tool_choice"):
            return "auto", None
        return (choice, None) if choice in ("none", "required") else ("required", wire_name(choice))

    def schema(self, *, beside_tools: bool) -> dict[str, Any] | None:
        """On many servers a schema keeps the model from calling tools. It is in the system text in any case."""
        schema = self.request.schema
        usable = schema and schema.get("type") == "object" and (beside_tools or not self.request.tools)
        return schema if usable and self.tries("schema") else None


class HttpDialect(ABC):
    optional: ClassVar[dict[str, str]] = {
        "tool_choice": r"tool[_ ]choice|forced tool",
        "parallel_tool_calls": r"parallel_tool",
        "a system message": r"system role (is )?not supported|developer instruction is not enabled",
        "streaming": r"verified to stream",
        "waiting for the whole reply": r"for non-streaming calls|only supports? stream",
        **{
            name: rf"(?s)^(?=.*{name})(?=.*({_UNAVAILABLE}))"
            for name in ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
        },
        "reasoning_effort": rf"(?s)^(?=.*reasoning.?effort)(?=.*({_UNAVAILABLE}))"
        r"|not support thinking|(think value \S+|thinking( level| budget)?) is not (supported|enabled)",
    }
    """Features, and the words with which a server turns each down. The request is then sent without it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._refused: set[str] = set()

    @abstractmethod
    def prepare(self, exchange: RequestAttempt) -> tuple[str, dict[str, Any], ReplyReader]:
        """The path, the body, and a reader for the reply."""

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        system, messages = in_order(request)
        refused = set(self._refused)
        while True:
            exchange = RequestAttempt(request, system, messages, on_delta, refused)
            exchange.adapt()
            try:
                path, body, reader = self.prepare(exchange)
            except media.UnsupportedMedia as error:
                if not (lighter := media.left_out(messages, like=error.media)):
                    raise
                messages = lighter
                continue
            try:
                reply = await self._send(path, _with_extra(body, exchange.option("extra_body") or {}), reader)
            except BadRequestError as error:
                if reader.has_shown or type(error) is not BadRequestError:
                    raise
                if feature := self._blamed(error, exchange.tried):
                    refused.add(feature)
                elif media.is_blamed(error) and (lighter := media.left_out(messages)):
                    messages = lighter
                else:
                    raise
                logger.warning("Sending the request again without %s: %s", feature or "earlier media", error)
            else:
                # Only a success shows that the feature was the cause.
                self._refused |= refused - _PER_REQUEST
                return reply

    async def _send(self, path: str, body: dict[str, Any], reader: ReplyReader) -> Reply:
        endpoint = self.target.endpoint
        await endpoint.send(
            path, JsonBody(body), lambda response: read_documents(response, reader.take, endpoint.timeout)
        )
        if not reader.finished:
            raise endpoint.fault(OutageError, "ended its response before the reply was finished.")
        return reader.reply()

    def _blamed(self, error: BadRequestError, tried: set[str]) -> str | None:
        complaint = str(error).lower()
        return next(
            (name for name, words in self.optional.items() if name in tried and re.search(words, complaint)), None
        )


def _encoded_tools(offered: RequestTools, encode: Callable[[ToolSpec], bytes]) -> Array:
    offered.by_name  # noqa: B018 - read for its error, if two names collide
    return Array([b",".join(tool.spec.once(encode) for tool in offered)])


def issued(part: Text | Reasoning | ToolCall, issuer: str | None) -> dict[str, Any]:
    """The part's opaque data, if it came from `issuer`."""
    data = part.provider_data
    return data if data and issuer and data.get("issuer") == issuer else {}


def _with_extra(body: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged, so that one more generation option does not displace the rest. None removes a field."""
    for key, value in extra.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(body.get(key), dict):
            body[key] = _with_extra(dict(body[key]), value)
        else:
            body[key] = value
    return body
