"""Recording real models' replies, and replaying them with no model, network or key.

Replies are kept whole. Of a request only digests are kept, so no prompt, result or header reaches the file.
"""

import contextlib
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from talentry import errors
from talentry._support import encodable, names, shortened
from talentry.messages import Media, Message, Part, Reply, ToolCall, ToolResult
from talentry.procedures.logs import LogError, json_values
from talentry.providers.model import OnDelta, Request
from talentry.providers.model_override import NamedModel, override_models
from talentry.providers.names import digest
from talentry.providers.transport.endpoint import keys_in_use
from talentry.testing.scripted import streamed
from talentry.tools.results import jsonable
from talentry.tools.values import fingerprint

_VERSION = 1
_OWN_IDS = r"\b(?:call|run)_[0-9a-f]{20}\b"
# Local servers take placeholders such as "ollama", which replies may hold as words.
_SHORTEST_KEY = 8


class RecordingError(errors.TalentryError):
    """A recording cannot be read, or does not fit what the agent asks."""


class _RequestDigest(Struct, frozen=True, forbid_unknown_fields=True):
    model: str
    system_text: str
    tools: str
    options: str
    earlier_messages: str
    last_message: str


class _Failure(Struct, forbid_unknown_fields=True):
    kind: str
    message: str
    status: int | None = None


class _RecordedExchange(Struct, omit_defaults=True, forbid_unknown_fields=True):
    request: _RequestDigest
    reply: Reply | None = None
    error: _Failure | None = None

    def __post_init__(self) -> None:
        kind = getattr(errors, self.error.kind, None) if self.error else None
        if not (self.reply or (isinstance(kind, type) and issubclass(kind, errors.ModelError))):
            raise ValueError("an exchange needs a reply, or a ModelError")


class _Recording(Struct, forbid_unknown_fields=True):
    version: int
    exchanges: list[_RecordedExchange]


@contextlib.contextmanager
def record(path: str | os.PathLike[str], *, ignore: str | Iterable[str] = ()) -> Iterator[None]:
    """Save the block's model calls. If it raises, the file stays as it was.

    Args:
        ignore: Regular expressions for text that differs from run to run, such as times. Give `replay` the same.
    """
    digests, exchanges = _Digests(ignore), []

    async def forward(model: NamedModel, request: Request, on_delta: OnDelta | None) -> Reply:
        asked = digests.of(model, request)
        try:
            reply = await model.reply(request, on_delta)
        except errors.ModelError as error:
            kind = next(base.__name__ for base in type(error).__mro__ if base.__module__ == errors.__name__)
            exchanges.append(_without_keys(_RecordedExchange(asked, error=_Failure(kind, str(error), error.status))))
            raise
        exchanges.append(_without_keys(_RecordedExchange(asked, reply)))
        return reply

    with override_models(forward):
        yield
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(_Recording(_VERSION, exchanges))) + b"\n")
    draft.replace(target)


@contextlib.contextmanager
def replay(path: str | os.PathLike[str], *, ignore: str | Iterable[str] = ()) -> Iterator[None]:
    """Answer the block's model calls from a recording. They may come in any order, but have to be the same."""
    digests, misses = _Digests(ignore), []
    unused: defaultdict[_RequestDigest, deque[_RecordedExchange]] = defaultdict(deque)
    for exchange in _read(Path(path)):
        unused[exchange.request].append(exchange)

    async def answer(model: NamedModel, request: Request, on_delta: OnDelta | None) -> Reply:
        if not unused[asked := digests.of(model, request)]:
            candidates = [known for known, left in unused.items() if left]
            misses.append(f"{path} {_difference(asked, candidates, request)} Record it again if that is intended.")
            raise RecordingError(misses[-1])
        exchange = unused[asked].popleft()
        if exchange.reply:
            return streamed(exchange.reply, on_delta)
        assert exchange.error
        raise getattr(errors, exchange.error.kind)(exchange.error.message, status=exchange.error.status)

    with override_models(answer):
        yield
    if misses:  # in a nested agent, whose parent took it for a failed call
        raise RecordingError(misses[0])
    if left := sum(map(len, unused.values())):
        raise RecordingError(
            f"{path}: {left} of its replies were never asked for. Record it again if that is intended."
        )


class _Digests:
    def __init__(self, ignore: str | Iterable[str]) -> None:
        self._ignored = [re.compile(pattern) for pattern in (_OWN_IDS, *names(ignore))]

    def of(self, model: NamedModel, request: Request) -> _RequestDigest:
        messages = [message.once(self._of_message) for message in request.messages]
        tools = [[tool.name, tool.spec.description, tool.parameters] for tool in request.tools]
        options = jsonable([dict(request.options), request.schema])
        system, offered, sampling = map(self._of, (request.system, tools, options))
        return _RequestDigest(model.spec, system, offered, sampling, _short("".join(messages[:-1])), messages[-1])

    def _of_message(self, message: Message) -> str:
        return self._of([message.role, [_stable_content(part) for part in message.parts]])

    def _of(self, value: Any) -> str:
        return _short(fingerprint(_redacted(_redacted(value, _keys(), "[key]"), self._ignored, "")))


def _short(text: str) -> str:
    return digest(text)[:16]


def _stable_content(part: Part) -> Any:
    """Return a part's content without ids and providers' opaque data, which are new each time."""
    match part:
        case ToolCall():
            return [part.name, part.arguments]
        case ToolResult():
            return [part.name, part.text, list(map(str, part.media))]
        case Media():
            return str(part)
    return part.text


def _keys() -> list[re.Pattern[str]]:
    longest_first = sorted(keys_in_use(), key=len, reverse=True)
    return [re.compile(re.escape(key)) for key in longest_first if len(key) >= _SHORTEST_KEY]


def _without_keys(exchange: _RecordedExchange) -> _RecordedExchange:
    return msgspec.convert(_redacted(msgspec.to_builtins(exchange), _keys(), "[key]"), _RecordedExchange)


def _redacted(value: Any, patterns: list[re.Pattern[str]], mark: str) -> Any:
    match value:
        case str():
            for pattern in patterns:
                value = pattern.sub(mark, value)
            return encodable(value)
        case dict():
            return {_redacted(key, patterns, mark): _redacted(item, patterns, mark) for key, item in value.items()}
        case list() | tuple():
            return [_redacted(item, patterns, mark) for item in value]
    return value


def _difference(asked: _RequestDigest, candidates: list[_RequestDigest], request: Request) -> str:
    fields = _RequestDigest.__struct_fields__
    differences = ([name for name in fields if getattr(asked, name) != getattr(other, name)] for other in candidates)
    if not (nearest := min(differences, key=len, default=None)):
        return "has no reply left for this request."
    last = _redacted(request.messages[-1].text, _keys(), "[key]")
    now = f" The last message is now: {shortened(last, 300)!r}." if "last_message" in nearest else ""
    return f"has no such request. The nearest differs in: {', '.join(nearest).replace('_', ' ')}.{now}"


def _read(path: Path) -> list[_RecordedExchange]:
    if not path.exists():
        raise RecordingError(f"There is no recording at {path}. Make it with record(), or pytest --talentry-record.")
    try:
        match [value for _, value in json_values(path)]:
            case [{"version": int(version)}] if version != _VERSION:
                raise RecordingError(f"{path} has format {version}, and this release reads {_VERSION}.")
            case [whole]:
                return msgspec.convert(whole, _Recording).exchanges
        raise RecordingError(f"{path} is no recording: it does not hold exactly one JSON object.")
    except LogError as error:
        raise RecordingError(str(error)) from None
    except msgspec.ValidationError as error:
        raise RecordingError(f"{path} is no recording: {error}.") from None
