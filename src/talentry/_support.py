"""Small helpers that every layer needs."""

import asyncio
import concurrent.futures
import importlib
import inspect
import re
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, Self, TypeAlias

from typing_extensions import TypeVar

T = TypeVar("T")
MaybeAwaitable: TypeAlias = T | Awaitable[T]
Deps = TypeVar("Deps", default=Any, contravariant=True)
Output = TypeVar("Output", default=Any, covariant=True)

UNSPACED = "\u1100-\u11ff\u3040-\u30ff\u3130-\u318f\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
"""Chinese, Japanese and Korean letters, for a character class: no space marks where their words end."""

# C0 and C1 controls but tab and newline, bidirectional overrides, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


async def resolved(value: MaybeAwaitable[T]) -> T:
    """The result of a user's callback, whether it is sync or async."""
    return await value if inspect.isawaitable(value) else value


async def in_daemon_thread(function: Callable[..., T], /, *args: Any) -> T:
    """For work that may download a model: unlike a pool's thread, it does not hold up Ctrl-C."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def names(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    return (value,) if isinstance(value, str) else tuple(value or ())


def check_keywords(given: Mapping[str, Any], allowed: Any, where: str, also: str | None = None) -> None:
    """Raise TypeError for a key that `allowed`, the TypedDict of a function's `**options`, does not have."""
    if unknown := given.keys() - allowed.__optional_keys__:
        known = ", ".join(sorted([*allowed.__optional_keys__, *names(also)]))
        raise TypeError(f"{where} has no option {min(unknown)!r}. It takes: {known}.")


def printable(text: str) -> str:
    """`text` with everything that could steer a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """`text` without the lone surrogates that file names and arguments can carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def estimate_tokens(text: str) -> int:
    """About four bytes of UTF-8 to a token, which needs no tokenizer."""
    return (len(text.encode(errors="replace")) + 3) // 4


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"{error.name} is missing. Install it with: pip install 'talentry[{extra}]'") from error


def leaves(value: Any, keys: bool = False) -> Iterator[Any]:
    """The strings and numbers in a JSON value."""
    if isinstance(value, dict):
        yield from value if keys else ()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, keys)
    elif value is not None and not isinstance(value, bool):
        yield value


class _NoLimit:
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None: ...

    def expired(self) -> bool:
        return False


def time_limit(seconds: float | None) -> asyncio.Timeout | _NoLimit:
    """asyncio.timeout(None) takes 10 µs, which would be paid twice at every step."""
    return _NoLimit() if seconds is None else asyncio.timeout(seconds)
