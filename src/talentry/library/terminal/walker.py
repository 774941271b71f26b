"""Finds directory entries by name, caching the listings of unchanged folders."""

import contextlib
import math
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

_CACHEABLE_AGE_NS = 2 * 10**9
"""The age at which a folder's listing may be cached. Timestamps are coarse, so two quick changes may share one."""


class _FolderListing(NamedTuple):
    changed: int
    folders: list[str]
    wanted: list[str]


class Walker:
    """A directory walker that rereads only changed folders, at one stat for each of the rest. It follows no symlink."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = is_wanted
        self._listings: dict[str, _FolderListing] = {}

    def find(self, root: Path, since_ns: float = math.inf) -> Iterator[Path]:
        """Yield the wanted entries. Folders made unreadable after `since_ns` are unlocked, or they could hide some."""
        unvisited = [str(root)]
        while unvisited:
            listing = self._listing(folder := unvisited.pop(), since_ns)
            unvisited += listing.folders
            yield from (Path(folder, name) for name in listing.wanted)

    def _listing(self, folder: str, since_ns: float) -> _FolderListing:
        try:
            changed = os.lstat(folder).st_ctime_ns
            if (known := self._listings.get(folder)) and known.changed == changed:
                return known
            listing = _FolderListing(changed if time.time_ns() - changed > _CACHEABLE_AGE_NS else -1, [], [])
            if changed > since_ns - _CACHEABLE_AGE_NS:
                grant_owner_access(Path(folder), os.R_OK | os.X_OK)
            with os.scandir(folder) as entries:
                for entry in entries:
                    if self._is_wanted(entry.name):
                        listing.wanted.append(entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        listing.folders.append(entry.path)
        except OSError:
            return _FolderListing(-1, [], [])
        self._listings[folder] = listing
        return listing


def grant_owner_access(folder: Path, needed: int) -> None:
    with contextlib.suppress(OSError):
        if folder.is_dir() and not (folder.is_symlink() or os.access(folder, needed)):
            folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
