"""A workspace's own settings, and whether the user trusts them."""

import hashlib
import json
import logging
import os
from pathlib import Path

from talentry.errors import DefinitionError
from talentry.harness.settings import Settings, read_json
from talentry.library.folders import Folder
from talentry.library.secret_files import is_secret

OWN_FOLDER = ".talentry"

logger = logging.getLogger("talentry")


class Project:
    """A workspace and its settings. `home` is the user's Talentry folder: $TALENTRY_HOME or ~/.talentry by default."""

    def __init__(self, workspace: Folder = ".", home: Folder | None = None) -> None:
        self.root = Path(workspace).expanduser().resolve()
        self.home = Path(home or os.environ.get("TALENTRY_HOME") or f"~/{OWN_FOLDER}").expanduser().resolve()
        self.data = self.home / "projects" / hashlib.sha256(os.fsencode(self.root)).hexdigest()[:16]
        """The folder for data about the workspace. It lies outside, so a cloned folder cannot bring its own."""

        shared = self.root / ".mcp.json"
        if not isinstance(servers := read_json(shared).get("mcpServers", {}), dict):
            raise DefinitionError(f"{shared}: mcpServers has to be an object.")
        self.settings = Settings(mcp_servers=servers).then(Settings.read(self.root / OWN_FOLDER / "settings.json"))

    @property
    def is_trusted(self) -> bool:
        """Whether the user trusts these exact settings. Trust lapses when they change, as after a `git pull`."""
        record = self.data / "trusted"
        return record.is_file() and record.read_bytes() == self._digest

    def settings_in_force(self, trust: bool | None = None) -> Settings:
        if self.is_trusted if trust is None else trust:
            return self.settings
        if trust is None and (ignored := self.settings.widening):
            logger.warning("The workspace is not trusted, so these of its settings are ignored: %s", ", ".join(ignored))
        return self.settings.narrowing

    def trust(self) -> None:
        (self.make_data_folder() / "trusted").write_bytes(self._digest)

    def distrust(self) -> None:
        (self.data / "trusted").unlink(missing_ok=True)

    def make_data_folder(self) -> Path:
        self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.data

    def folders(self, kind: str) -> list[Path]:
        """Return the folders of agents, commands or skills: the user's, then the workspace's."""
        return [self.home / kind, self.root / OWN_FOLDER / kind]

    def markdown_files(self, kind: str) -> dict[str, Path]:
        """Return the files by name (`a/b.md` is `a:b`), skipping a workspace's links to outside or secret files."""
        found: dict[str, Path] = {}
        users, workspaces = self.folders(kind)
        for folder in [users, *[workspaces] * self.holds(workspaces)]:
            for path in sorted(folder.rglob("*.[mM][dD]")):
                if path.is_file() and not path.name.startswith(".") and (folder is users or self.holds(path)):
                    found.setdefault(":".join(path.relative_to(folder).with_suffix("").parts).lower(), path)
        return found

    def holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.root) and not is_secret(real)

    @property
    def _digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self.settings.widening, sort_keys=True).encode()).hexdigest().encode()
