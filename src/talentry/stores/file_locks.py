"""Locks on single bytes of one file. The operating system releases them when their process dies."""

import errno
import functools
import os
import sys
import threading
from pathlib import Path

from talentry.stores.queues import Queues


class FileLocks:
    def __init__(self, path: Path) -> None:
        self.queues = Queues()
        """The queues within this process, since file locks exclude only other processes."""
        self._path = path
        self._descriptor: int | None = None
        self._held: set[int] = set()
        self._guard = threading.Lock()

    def try_lock(self, offset: int) -> bool:
        with self._guard:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                _set(self._descriptor, offset, locked=True)
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    raise
            else:
                self._held.add(offset)
            self._close_if_idle()
            return offset in self._held

    def unlock(self, offset: int) -> None:
        with self._guard:
            if offset in self._held and self._descriptor is not None:
                self._held.remove(offset)
                _set(self._descriptor, offset, locked=False)
                self._close_if_idle()

    def _close_if_idle(self) -> None:
        if not self._held and self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


@functools.cache
def locks_for(path: Path, pid: int) -> FileLocks:
    """Return the process's one FileLocks for a path: closing any descriptor of the file would drop all its locks."""
    return FileLocks(path)


if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset % 2**31, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set(descriptor: int, offset: int, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset)
