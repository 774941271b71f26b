"""Placeholders for missing protected paths while commands run, since only what exists can be mounted read-only."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

_FILES = {"commondir": b".\n", "config.worktree": b""}
"""Placeholder files, with content that Git reads as no setting. All others are empty folders, which Git ignores."""
_PLACEHOLDER_MTIME = 315_532_802
"""The modification time that identifies a placeholder to any process, even after a crash."""


def hold_placeholders(paths: Iterable[Path]) -> contextlib.ExitStack:
    """Create a placeholder for each missing path, and keep it until the returned stack is closed."""
    by_folder = defaultdict(list)
    for path in paths:
        if not os.path.lexists(path) or is_placeholder(path):
            by_folder[path.parent].append(path.name)
    stack = contextlib.ExitStack()
    for folder, names in by_folder.items():
        with contextlib.suppress(OSError):  # what a command then creates there is quarantined
            stack.enter_context(_hold_in_folder(folder, names))
    return stack


def is_placeholder(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if (status := path.lstat()).st_mtime == _PLACEHOLDER_MTIME and not path.is_symlink():
            if (content := _FILES.get(path.name)) is None:
                return not any(path.iterdir())
            return path.is_file() and status.st_size == len(content) and path.read_bytes() == content
    return False


@contextlib.contextmanager
def _hold_in_folder(folder: Path, names: list[str]) -> Iterator[None]:
    """Keep placeholders under a shared lock. The last holder removes them, as removal unmounts them everywhere."""
    import fcntl  # Windows has none, and can still import the library

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    pinned = Path(f"/proc/self/fd/{descriptor}")  # the command may move the folder
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        for name in names:
            _make(pinned / name)
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in filter(is_placeholder, list(pinned.iterdir())):
                path.unlink() if path.name in _FILES else path.rmdir()
        os.close(descriptor)


def _make(path: Path) -> None:
    with contextlib.suppress(FileExistsError):
        if path.name in _FILES:
            with path.open("xb") as file:
                file.write(_FILES[path.name])
        else:
            path.mkdir()
        os.utime(path, (_PLACEHOLDER_MTIME, _PLACEHOLDER_MTIME), follow_symlinks=False)
