"""The proxy's own standard input and output, with one message on each line."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from mcp import MCPError, types

from talentry.gateways.mcp.proxy.messages import (
    MAX_MESSAGE_BYTES,
    Message,
    Send,
    encoded,
    error_response,
    read_message,
)


@contextlib.contextmanager
def standard_output() -> Iterator[Send]:
    """Keep the output for messages. Whatever a rule prints meanwhile goes to standard error."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    _make_blocking(kept)

    def send(message: Message) -> None:
        data = memoryview(encoded(message) + b"\n")
        with contextlib.suppress(OSError):  # the client is gone, and the input ends next
            while data:
                data = data[os.write(kept, data) :]

    try:
        yield send
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


async def read_input(receive: Callable[[Message], object], send: Send) -> None:
    """Hand over each message until the input ends, and answer a line that is none with an error."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def take(line: bytes) -> None:
        try:
            if len(line) > MAX_MESSAGE_BYTES:
                raise MCPError(types.INVALID_REQUEST, f"A message has up to {MAX_MESSAGE_BYTES // 2**20} MB.")
            receive(read_message(line))
        except MCPError as error:
            send(error_response(error))

    # A thread can read any kind of input on any system, and it reads on while the loop waits to write.
    def read() -> None:
        with contextlib.suppress(RuntimeError), open(0, "rb", closefd=False) as lines:  # the loop may have closed
            with contextlib.suppress(OSError):
                while line := lines.readline(MAX_MESSAGE_BYTES + 1):
                    if line.strip():
                        loop.call_soon_threadsafe(take, line)
                    while line and not line.endswith(b"\n"):
                        line = lines.readline(MAX_MESSAGE_BYTES)
            loop.call_soon_threadsafe(ended.set)

    _make_blocking(0)
    threading.Thread(target=read, name="talentry-proxy-input", daemon=True).start()
    await ended.wait()


def _make_blocking(descriptor: int) -> None:
    """Undo what a parent process may have set, under which a message would be cut off."""
    if sys.platform != "win32":
        os.set_blocking(descriptor, True)
