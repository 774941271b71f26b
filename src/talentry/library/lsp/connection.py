"""JSON-RPC with a language server's process. It uses threads, so one server serves any number of event loops."""

import collections
import contextlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

from talentry._support import shortened
from talentry.errors import ToolError

T = TypeVar("T")

MAX_MESSAGE_BYTES = 64 * 2**20
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_CONTENT_MODIFIED, _SERVER_CANCELLED = -32801, -32802


class LspConnection:
    """A connection for one caller at a time. Deadlines are `time.monotonic` values."""

    def __init__(self, command: Sequence[str], folder: Path, on_notification: Callable[[str, Any], None]) -> None:
        self.name = Path(command[0]).name
        environment = {name: value for name, value in os.environ.items() if not _SECRET.search(name)}
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise ToolError(f"The language server {self.name} cannot be started ({error}). Use grep.") from error
        self.is_open = True
        self._on_notification = on_notification
        self._ids = itertools.count()
        self._replies: dict[int, Any] = {}
        self._log_tail: collections.deque[bytes] = collections.deque(maxlen=5)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._start_thread(self._write, self._process.stdin)
        self._log_reader = self._start_thread(self._read_log, self._process.stderr)
        self._start_thread(self._read, self._process.stdout)

    def notify(self, method: str, params: Any) -> None:
        self._send({"method": method, "params": params})

    def request(self, method: str, params: Any, deadline: float) -> Any:
        while True:
            id = next(self._ids)
            self._send({"id": id, "method": method, "params": params})
            reply = self.wait_for(lambda id=id: self._replies.pop(id, None), deadline)  # type: ignore[misc]
            if reply is None:
                self.notify("$/cancelRequest", {"id": id})
                raise ToolError(f"{self.name} did not answer in time. It may still be indexing, so try again.")
            if "error" not in reply:
                return reply.get("result")
            if reply["error"].get("code") not in (_CONTENT_MODIFIED, _SERVER_CANCELLED):
                raise ToolError(f"{self.name} failed: {reply['error'].get('message')}")
            time.sleep(0.05)  # both codes ask for the request again

    def wait_for(self, find: Callable[[], T | None], deadline: float) -> T | None:
        """Wait until `find` returns something other than None, and return that. Return None at the deadline."""
        with self._changed:
            while (found := find()) is None and (left := deadline - time.monotonic()) > 0:
                if not self.is_open:
                    log = shortened(b"".join(self._log_tail).decode(errors="replace").strip(), 1_000)
                    raise ToolError(f"The language server {self.name} has stopped. {log}".strip())
                self._changed.wait(left)
        return found

    def close(self) -> None:
        with contextlib.suppress(ToolError):
            self.request("shutdown", None, time.monotonic() + 1)
            self.notify("exit", None)
            self.wait_for(lambda: None, time.monotonic() + 1)
        self._outbox.put(b"")
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._process.kill()
        self._process.wait()

    def _send(self, message: dict[str, Any]) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._outbox.put(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def _start_thread(self, work: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
        def run() -> None:
            assert pipe is not None
            with contextlib.suppress(OSError), pipe:
                work(pipe)

        thread = threading.Thread(target=run, name=f"talentry-lsp-{self.name}", daemon=True)
        thread.start()
        return thread

    def _write(self, pipe: IO[bytes]) -> None:
        for frame in iter(self._outbox.get, b""):
            pipe.write(frame)
            pipe.flush()

    def _read_log(self, pipe: IO[bytes]) -> None:
        for line in iter(lambda: pipe.readline(1_000), b""):
            self._log_tail.append(line)

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            while size := _next_size(pipe):
                message = json.loads(pipe.read(size))
                with self._changed:
                    self._handle(message)
                    self._changed.notify_all()
            self._log_reader.join(0.5)
        except (ValueError, LookupError, TypeError) as error:
            self._log_tail.append(f"It broke the protocol: {error}".encode())
        finally:
            with self._changed:
                self.is_open = False
                self._changed.notify_all()

    def _handle(self, message: dict[str, Any]) -> None:
        if "method" not in message:
            self._replies[message["id"]] = message
        elif "id" not in message:
            self._on_notification(message["method"], message.get("params"))
        elif message["method"] == "workspace/configuration":
            self._send({"id": message["id"], "result": [None] * len(message["params"]["items"])})
        else:
            self._send({"id": message["id"], "result": None})


def _next_size(pipe: IO[bytes]) -> int:
    size = 0
    while (line := pipe.readline(1_000)) and (line.strip() or not size):
        if line.lower().startswith(b"content-length:"):
            size = int(line.partition(b":")[2])
    if not 0 <= size <= MAX_MESSAGE_BYTES:
        raise ValueError(f"a message of {size:,} bytes")
    return size if line else 0
