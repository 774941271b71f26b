"""The paths that decide what other programs run, outside any sandbox: hooks, start-up files and settings."""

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
from talentry.library.terminal.walker import Walker, open_to_owner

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
"""The rest of .git stays open to the shell, so that it can commit."""

_HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?([^"#;\r\n]+)', re.IGNORECASE | re.MULTILINE)
_HARMLESS_SETTING = re.compile(
    r'\s*(\[(core|user|extensions|(remote|branch) "[\w./-]+")\]|(repositoryformatversion|filemode|bare|symlinks'
    r"|logallrefupdates|ignorecase|objectformat|name|email|url|fetch|remote|merge)\s*=[^\\]*)?",
    re.IGNORECASE,
)
_MAX_CONFIG_BYTES = 2**20


class ProtectedEntry(NamedTuple):
    """A protected entry. It stays the same if its folder is moved, or if the user saves the file anew."""

    folder: int
    name: str
    link: str | None


class Survey(NamedTuple):
    paths: list[Path]
    indirect: list[Path]
    """Those among them that are protected because a link or a setting leads there."""

    def snapshot(self) -> "Snapshot":
        return Snapshot(_places(self.paths), self.indirect, time.time_ns())


class Snapshot(NamedTuple):
    """How things stood as a command began."""

    existing: dict[ProtectedEntry, Path]
    indirect: list[Path]
    time_ns: int


class Protection:
    def __init__(self, roots: Sequence[Path], more: Sequence[Path], walker: Walker) -> None:
        self._roots, self._walker = roots, walker
        self._more = [path for path in more if path in roots or self._is_inside(path)]

    def covers(self, path: Path) -> bool:
        """Whether it exists or not, and in any letter case, since some file systems ignore that."""
        for root in self._roots:
            if path.is_relative_to(root) and any(map(is_protected_name, path.relative_to(root).parts)):
                return True
        return any(Path(str(path).lower()).is_relative_to(str(kept).lower()) for kept in self.survey().paths)

    def folders_above(self) -> list[Path]:
        """Those that lead to a path protected by its place, which would no longer be if one of them were moved."""
        return [folder for path in self._more if path.exists() for folder in path.parents if self._is_inside(folder)]

    def survey(self) -> Survey:
        named = list(self._named())
        indirect = [target for path in named for target in _led_to(path) if self._is_inside(target)]
        return Survey([*named, *indirect], indirect)

    def to_hold(self, survey: Survey) -> list[Path]:
        """Those that get a placeholder if they are missing. At the top of a project, two dozen would be in the way."""
        in_git = (path for path in survey.paths if path.parent.name == ".git" and path.name != "config")
        return [*self._more, *survey.indirect, *(path for path in in_git if os.path.lexists(path.parent / "HEAD"))]

    def restore(self, before: Snapshot) -> list[str]:
        """Undo what a read-only mount cannot prevent, new paths and replaced links, and say what was undone."""
        notes = [
            _set_aside(path)
            for place, path in _places([*self._named(before.time_ns), *before.indirect]).items()
            if place not in before.existing
            and os.path.lexists(path)
            and not (_is_from_git_init(path) or is_placeholder(path))
        ]
        for place, path in before.existing.items():
            if place.link and not os.path.lexists(path):
                with contextlib.suppress(OSError):
                    path.symlink_to(place.link)
                    notes.append(f"{path} is protected, and was put back.")
        return notes

    def _is_inside(self, path: Path) -> bool:
        return any(root in path.parents for root in self._roots)

    def _named(self, since_ns: float = math.inf) -> Iterator[Path]:
        yield from self._more
        for root in self._roots:
            yield from (root / name for name in AT_THE_TOP)
            for path in list(self._walker.find(root, since_ns)):  # all of it first, as that opens closed folders
                if is_protected_name(path.name) and not any(map(is_protected_name, path.relative_to(root).parts[:-1])):
                    is_repository = path.name == ".git" and path.is_dir() and not path.is_symlink()
                    yield from (path / name for name in IN_A_REPOSITORY) if is_repository else [path]


def is_protected_name(name: str) -> bool:
    return name.lower() in ANYWHERE


def _places(paths: Iterable[Path]) -> dict[ProtectedEntry, Path]:
    found = {}
    for path in filter(os.path.lexists, paths):
        with contextlib.suppress(OSError):
            link = str(path.readlink()) if path.is_symlink() else None
            found[ProtectedEntry(path.parent.stat().st_ino, path.name, link)] = path
    return found


def _led_to(path: Path) -> Iterator[Path]:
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


def _set_aside(path: Path) -> str:
    """It is not deleted, as the user may have made it while the command ran."""
    for folder in (path.parent, path):
        open_to_owner(folder, os.R_OK | os.W_OK | os.X_OK)
    try:
        moved = shutil.move(path, tempfile.mkdtemp(prefix="talentry-refused-"))
    except OSError as error:
        return f"{path} is protected and new, and could not be removed: {error.strerror}. Tell the user."
    return f"{path} is protected and may not be created. It was moved to {moved}."
