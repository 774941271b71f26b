"""What Chat Completions and AG-UI share: parsing a client's messages, and streaming one turn's events."""

import base64
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from msgspec import Struct

from talentry.enforcement.confirmations import run_confirmed_by
from talentry.enforcement.identity import Identity
from talentry.errors import TalentryError
from talentry.messages import Media, Message
from talentry.server.exchanges import Exchange
from talentry.server.service import Service
from talentry.server.wire import HTTPError
from talentry.session.state import Session
from talentry.trace import events as ev

MAX_MESSAGES = 10_000
MAX_PARTS = 20_000
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_NOT_CONVERSATION = ("tool", "function", "activity", "reasoning")


class ClientMessage(Struct):
    role: str
    content: Any = None
    id: Any = None


def read_messages(given: Sequence[ClientMessage]) -> list[Message]:
    """Convert a client's messages, dropping tool calls and results: only those that the Enforcer recorded count."""
    if len(given) > MAX_MESSAGES:
        raise HTTPError(400, f"A request may have at most {MAX_MESSAGES:,} messages.")
    if sum(len(message.content) for message in given if isinstance(message.content, list)) > MAX_PARTS:
        raise HTTPError(400, f"A request's messages may have at most {MAX_PARTS:,} parts.")
    messages = [_message(message) for message in given if message.role not in _NOT_CONVERSATION]
    messages = [message for message in messages if message.text.strip() or message.media]
    if not any(message.role == "user" for message in messages):
        raise HTTPError(400, "The request has no message from the user.")
    return messages


async def new_messages(service: Service, session: str | None, messages: list[Message]) -> list[Message]:
    """Return the messages that the session does not have yet. Clients send the whole conversation each time."""
    if session is None or not await service.agent.store.runs(session=session, last=1):
        return messages
    if messages[-1].role != "user":
        raise HTTPError(400, "In a session that has begun, the last message has to be the user's new one.")
    return messages[-1:]


def check_read_back_was_shown(exchange: Exchange, session: Session, messages: Sequence[Message]) -> None:
    """Refuse a yes that follows another message than the read-back that waits."""
    agent, said = exchange.service.agent, [message for message in messages if message.role != "system"]
    run = run_confirmed_by(said[-1:], session, agent.name, Identity(agent.identity_attrs, exchange.caller.run_attrs))
    if len(said) < 2 or run is None or (asked := run.read_back) is None:
        return
    if said[-2].role != "assistant" or asked.text.strip() not in said[-2].text:
        message = f"This yes replies to an earlier message. What waits now is: {asked.text}"
        raise HTTPError(409, message, code="read_back_not_shown", headers={"X-Should-Retry": "false"})


async def turn_events(exchange: Exchange) -> AsyncGenerator[list[ev.Event], None]:
    """Yield batches of the top-level run's events from the request on, with each answer's text once.

    If the reader leaves, the run is stopped.
    """
    streamed = False
    try:
        with exchange.service.runner.attending(exchange.run_id):
            async with contextlib.aclosing(exchange.batches()) as batches:
                async for batch in batches:
                    events: list[ev.Event] = []
                    for event in (event for _, event in batch if event.parent_id is None):
                        if isinstance(event, ev.TextDelta | ev.CallEvent | ev.ModelTold | ev.RunResumed):
                            streamed = isinstance(event, ev.TextDelta)
                        elif isinstance(event, ev.RunEnded) and event.output is not None and not streamed:
                            # An answer has no deltas if it was made elsewhere or earlier, or after a sensitive call.
                            events.append(ev.TextDelta(ev.as_text(event.output)))
                        events.append(event)
                    yield events
    except (TalentryError, HTTPError) as error:
        yield [ev.RunEnded("failed", type(error).__name__)]


def _message(given: ClientMessage) -> Message:
    if (role := _ROLES.get(given.role)) is None:
        raise HTTPError(400, f"A message cannot have the role {given.role[:40]!r}.")
    content = given.content or ""
    parts = [_part(part) for part in content] if isinstance(content, list) else [_part(content)]
    if role == "user":
        return Message.user(*parts)
    text = "".join(part for part in parts if isinstance(part, str))
    return Message.system(text) if role == "system" else Message.assistant(text)


def _part(part: Any) -> str | Media:
    """Convert one content part. Media has to be inline: a path or a URL would be read with the server's access."""
    try:
        match part:
            case str(text) | {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                return text
            case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}} if url.startswith("data:"):
                header, _, data = url.removeprefix("data:").partition(",")
                return _media(header.partition(";")[0], data)
            case {"input_audio": {"data": str(data), "format": str(format)}}:
                return _media(f"audio/{'mpeg' if format == 'mp3' else format}", data)
            case {"source": {"type": "data", "value": str(data), "mimeType": str(media_type)}}:
                return _media(media_type, data)
    except ValueError as error:
        raise HTTPError(400, f"The media in a message cannot be read: {error}") from None
    raise HTTPError(400, "A message's content is text, or parts of text and of media in base64. No URL is fetched.")


def _media(media_type: str, data: str) -> Media:
    return Media(media_type.lower(), base64.b64decode(data.encode("ascii").translate(None, b" \t\r\n"), validate=True))
