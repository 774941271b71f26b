"""Protects the paths that decide what runs outside the sandbox: hooks, start-up files and settings."""

import contextlib
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from talentry.library.terminal.placeholders import is_placeholder
from talentry.library.terminal.walker import Walker, grant_owner_access

ANYWHERE = frozenset({
    ".git", ".talentry", ".envrc", ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout",
    ".bash_aliases", ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc",
    "config.fish",
})  # fmt: skip
AT_THE_TOP = (
    ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".gitconfig", ".gitmodules", ".ripgreprc",
    ".mcp.json", ".vscode", ".idea",
)  # fmt: skip
IN_A_REPOSITORY = ("hooks", "config", "config.worktree", "commondir", "modules", "worktrees")
"""The protected entries of .git. The rest stays writable, so that the shell can commit."""

_HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?([^"#;\r\n]+)', re.IGNORECASE | re.MULTILINE)
_HARMLESS_SETTING = re.compile(
    r'\s*(\[(core|user|extensions|(remote|branch) "[\w./-]+")\]|(repositoryformatversion|filemode|bare|symlinks'
    r"|logallrefupdates|ignorecase|objectformat|name|email|url|fetch|remote|merge)\s*=[^\\]*)?",
    re.IGNORECASE,
)
_MAX_CONFIG_BYTES = 2**20


class ProtectedEntry(NamedTuple):
    """The identity of a protected path, which survives a move of its folder or a rewrite of the file."""

    folder: int
    name: str
    link: str | None


class ProtectedPaths(NamedTuple):
    paths: list[Path]
    indirect: list[Path]
    """The subset of `paths` that is protected because a symlink or a Git setting points there."""

    def snapshot(self) -> "Snapshot":
        return Snapshot(_entries(self.paths), self.indirect, time.time_ns())


class Snapshot(NamedTuple):
    """The state of the protected paths when a command started."""

    existing: dict[ProtectedEntry, Path]
    indirect: list[Path]
    time_ns: int


class Protection:
    def __init__(self, roots: Sequence[Path], extra: Sequence[Path], walker: Walker) -> None:
        self._roots, self._walker = roots, walker
        self._extra = [path for path in extra if path in roots or self._is_inside(path)]

    def covers(self, path: Path) -> bool:
        """Return whether a path is protected, existing or not. Letter case is ignored, as on some file systems."""
        for root in self._roots:
            if path.is_relative_to(root) and any(map(is_protected_name, path.relative_to(root).parts)):
                return True
        return any(Path(str(path).lower()).is_relative_to(str(kept).lower()) for kept in self.scan().paths)

    def folders_above(self) -> list[Path]:
        """Return the ancestors of the explicitly protected paths, since moving one would end the protection."""
        return [folder for path in self._extra if path.exists() for folder in path.parents if self._is_inside(folder)]

    def scan(self) -> ProtectedPaths:
        named = list(self._named())
        indirect = [target for path in named for target in _targets_of(path) if self._is_inside(target)]
        return ProtectedPaths([*named, *indirect], indirect)

    def placeholder_paths(self, scan: ProtectedPaths) -> list[Path]:
        """Return the paths that get a placeholder if missing. Top-level names get none, to avoid clutter."""
        in_git = (path for path in scan.paths if path.parent.name == ".git" and path.name != "config")
        return [*self._extra, *scan.indirect, *(path for path in in_git if os.path.lexists(path.parent / "HEAD"))]

    def restore(self, before: Snapshot) -> list[str]:
        """Undo what a read-only mount cannot prevent (new paths, replaced symlinks), and return a note for each."""
        notes = [
            _quarantine(path)
            for entry, path in _entries([*self._named(before.time_ns), *before.indirect]).items()
            if entry not in before.existing
            and os.path.lexists(path)
            and not (_is_from_git_init(path) or is_placeholder(path))
        ]
        for entry, path in before.existing.items():
            if entry.link and not os.path.lexists(path):
                with contextlib.suppress(OSError):
                    path.symlink_to(entry.link)
                    notes.append(f"{path} is protected, and was put back.")
        return notes

    def _is_inside(self, path: Path) -> bool:
        return any(root in path.parents for root in self._roots)

    def _named(self, since_ns: float = math.inf) -> Iterator[Path]:
        yield from self._extra
        for root in self._roots:
            yield from (root / name for name in AT_THE_TOP)
            for path in list(self._walker.find(root, since_ns)):  # finish the walk first: it unlocks folders
                if is_protected_name(path.name) and not any(map(is_protected_name, path.relative_to(root).parts[:-1])):
                    is_repository = path.name == ".git" and path.is_dir() and not path.is_symlink()
                    yield from (path / name for name in IN_A_REPOSITORY) if is_repository else [path]


def is_protected_name(name: str) -> bool:
    return name.lower() in ANYWHERE


def _entries(paths: Iterable[Path]) -> dict[ProtectedEntry, Path]:
    found = {}
    for path in filter(os.path.lexists, paths):
        with contextlib.suppress(OSError):
            link = str(path.readlink()) if path.is_symlink() else None
            found[ProtectedEntry(path.parent.stat().st_ino, path.name, link)] = path
    return found


def _targets_of(path: Path) -> Iterator[Path]:
    links = [path]
    if path.parent.name == ".git" and path.name == "config":
        folders = _HOOKS_PATH.findall(_config(path))
        yield from (Path(os.path.realpath(path.parent.parent / folder.strip())) for folder in folders)
    elif path.name in ("hooks", ".talentry"):
        with contextlib.suppress(OSError):
            links += path.iterdir()
    yield from (Path(os.path.realpath(link)) for link in links if link.is_symlink())


def _config(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MAX_CONFIG_BYTES:
            return path.read_text(errors="replace")
    return "unreadable"


def _is_from_git_init(path: Path) -> bool:
    if path.parent.name != ".git" or path.is_symlink():
        return False
    if path.name == "hooks":
        return os.access(path, os.R_OK) and all(hook.suffix == ".sample" for hook in path.glob("*"))
    return path.name == "config" and all(map(_HARMLESS_SETTING.fullmatch, _config(path).split("\n")))


def _quarantine(path: Path) -> str:
    """Move a new protected path to a temporary folder. It is not deleted, as the user may have created it."""
    for folder in (path.parent, path):
        grant_owner_access(folder, os.R_OK | os.W_OK | os.X_OK)
    try:
        moved = shutil.move(path, tempfile.mkdtemp(prefix="talentry-refused-"))
    except OSError as error:
        return f"{path} is protected and new, and could not be removed: {error.strerror}. Tell the user."
    return f"{path} is protected and may not be created. It was moved to {moved}."
