"""The command line and the environment that confine a shell, with bubblewrap."""

import asyncio
import contextlib
import functools
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from talentry._support import described, shortened
from talentry.library.folders import Folder, one_or_more
from talentry.library.secret_files import is_git_config, without_logins
from talentry.library.terminal.placeholders import hold_placeholders
from talentry.library.terminal.process import Launch
from talentry.library.terminal.workspace import Workspace

_Args = tuple[str | Path, ...]
_EXIT_TIMEOUT_MS = 5000
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not all of /etc, which holds passwords, keys and the addresses of private registries.
_IN_ETC = (
    "alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "protocols", "services",
    "localtime", "os-release", "mime.types", "terminfo", "fonts", "ssl/certs", "ssl/openssl.cnf", "ca-certificates",
    "pki/ca-trust", "pki/tls/certs", "java*", "maven/m2.conf", "maven/logging", "perl", "php", "python3*",
)  # fmt: skip
_TOOLCHAINS = (
    ".pyenv", ".local/share/uv/python", ".local/bin/uv", ".nvm/versions", ".rustup", ".cargo/bin", ".rbenv",
    ".sdkman/candidates",
)  # fmt: skip
_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "JAVA_HOME", "GOROOT")
_NON_INTERACTIVE = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}


@dataclass(frozen=True)
class Sandbox:
    """The shell's access beyond the workspace and the mounts.

    Args:
        readable: More files and folders to read, such as a toolchain, a package cache or a secret file.
        env: Variables to set. Of your own, only the PATH, the locale and a few like them are passed on.
    """

    network: bool = False
    readable: Folder | Iterable[Folder] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


class Confinement:
    def __init__(self, workspace: Workspace, sandbox: Sandbox | bool) -> None:
        self._workspace, self._wanted = workspace, bool(sandbox)
        self.sandbox = sandbox if isinstance(sandbox, Sandbox) else Sandbox()
        self._readable = [Path(path).expanduser().absolute() for path in one_or_more(self.sandbox.readable)]
        self._bwrap = workspace.program("bwrap")
        self._shell = next(filter(os.path.exists, ("/bin/bash", "/usr/bin/bash")), "/bin/sh")

    @functools.cached_property
    def problem(self) -> str | None:
        """The reason that there is no sandbox, or None if a trial run of one succeeds."""
        if not self._wanted:
            return "the sandbox is switched off"
        if self._bwrap is None:
            return "bubblewrap (bwrap) is not installed" if sys.platform == "linux" else "the sandbox needs Linux"
        try:
            command = self._confined("true", self._workspace.root, (), ())
            trial = subprocess.run(command, env=self.environment(), input=b"", capture_output=True, timeout=20)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not start ({shortened(described(error), 200)})"
        said = trial.stderr.decode(errors="replace").strip()
        return f"bubblewrap does not start ({shortened(said, 200)})" if trial.returncode else None

    async def launch(self, script: str, folder: Path) -> Launch:
        if self.problem:  # a person has approved this very command, whatever it writes
            return Launch([self._shell, "-c", script], folder, self.environment())
        protection = self._workspace.protection
        scan, secrets = await asyncio.to_thread(lambda: (protection.scan(), self._workspace.secrets()))
        # Nothing is awaited from here on, or a cancelled call would leave its placeholders.
        held = hold_placeholders(protection.placeholder_paths(scan))
        before, hidden = scan.snapshot(), secrets - {path.resolve() for path in self._readable}
        # Git cannot work without its settings, so it gets them without the logins.
        copies = {path: held.enter_context(_temp_fd(without_logins(path))) for path in hidden if is_git_config(path)}
        # A device cannot be opened there. An empty file could be committed, and later replace the real one.
        covers = [("--ro-bind", os.devnull, path) for path in hidden - copies.keys()]
        covers += [("--ro-bind-data", str(descriptor), path) for path, descriptor in copies.items()]
        bwrap, *arguments = self._confined(script, folder, before.existing.values(), covers)
        reading, writing = os.pipe()

        def cleanup() -> list[str]:
            with held:
                os.close(writing)
                _wait_for_exit(reading)
                return protection.restore(before)

        command = [bwrap, "--info-fd", str(writing), *arguments]
        return Launch(command, folder, self.environment(), [writing, *copies.values()], cleanup)

    def environment(self) -> dict[str, str]:
        """Build the command's environment from an allowlist, so that no secret is inherited, whatever its name."""
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        project = [str(path) for name in (".venv", "venv") if (path := self._workspace.root / name / "bin").is_dir()]
        search_path = os.pathsep.join([*project, *os.get_exec_path(), str(Path(sys.executable).parent)])
        mounts = {f"MOUNT_{name.upper().replace('-', '_')}": str(m.path) for name, m in self._workspace.mounts.items()}
        own = {"HOME": str(Path.home()), "PATH": search_path, "PYTHON": sys.executable}
        return {**inherited, **_NON_INTERACTIVE, **own, **mounts, **self._git_identity, **self.sandbox.env}

    @functools.cached_property
    def _git_identity(self) -> dict[str, str]:
        """Git's author and committer variables, as the sandbox hides ~/.gitconfig. The repository's setting wins."""
        found: dict[str, str] = {}
        for key in ("name", "email") if (git := self._workspace.program("git")) else ():
            command = [str(git), "config", "--get", f"user.{key}"]
            asked = subprocess.run(command, cwd=self._workspace.root, input=b"", capture_output=True)
            if value := os.fsdecode(asked.stdout).strip():
                found |= {f"GIT_{role}_{key.upper()}": value for role in ("AUTHOR", "COMMITTER")}
        return found

    def _confined(self, script: str, folder: Path, protected: Iterable[Path], covers: Iterable[_Args]) -> list[str]:
        assert self._bwrap
        # Root would keep its capabilities, and with them could take the mounts away.
        isolation = ["--unshare-all", *["--share-net"] * self.sandbox.network, "--cap-drop", "ALL", "--die-with-parent"]
        mounts = [str(word) for mount in [*self._mounts(list(protected)), *covers] for word in mount]
        return [self._bwrap, *isolation, *mounts, "--chdir", str(folder), "--", self._shell, "-c", script]

    def _mounts(self, protected: list[Path]) -> Iterator[_Args]:
        """Yield bubblewrap's mount arguments in order: a later mount covers an earlier one."""
        home, roots = Path.home(), self._workspace.roots
        system = [*map(Path, _SYSTEM), *(path for pattern in _IN_ETC for path in Path("/etc").glob(pattern))]
        # Applications are deployed in /opt and /usr/src, with their secrets. Only those on the PATH are tools.
        system += {Path(*Path(folder).parts[:3]) for folder in os.get_exec_path() if folder.startswith("/opt/")}
        yield from (("--ro-bind-try", path, path) for path in system)
        if Path("/usr/src").is_dir():
            yield "--tmpfs", "/usr/src"
        # The kernel's own settings are left out of reach even where the user is root.
        yield from (("--proc", "/proc"), ("--remount-ro", "/proc"), ("--dev", "/dev"), ("--tmpfs", "/tmp"))
        if home != home.parent:
            yield "--tmpfs", home
        pythons = [Path(prefix) for prefix in (sys.base_prefix, sys.prefix) if not home.is_relative_to(prefix)]
        yield from (("--ro-bind-try", p, p) for p in [*pythons, *(home / n for n in _TOOLCHAINS), *self._readable])

        # A mount point cannot be renamed, so binding .git keeps another from being put in its place.
        inner = {path.parent: True for path in protected if path.parent.name == ".git"}
        inner |= dict.fromkeys(self._workspace.protection.folders_above(), True)
        inner |= {path: False for path in protected if not path.is_symlink()}
        writable = roots | {path: may for path, may in inner.items() if self._workspace.is_writable(path)}
        for path in sorted(writable, key=lambda path: len(path.parts)):
            is_under_lock = path not in roots and any(inner.get(parent) is False for parent in path.parents)
            yield "--bind" if writable[path] and not is_under_lock else "--ro-bind", path, path
        if Path("/") not in roots:
            yield "--remount-ro", "/"


@contextlib.contextmanager
def _temp_fd(data: bytes) -> Iterator[int]:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()


def _wait_for_exit(info: int) -> None:
    """Wait for the sandbox's first process, which exits last: the kernel kills the rest after bubblewrap is gone."""
    with os.fdopen(info, "rb", buffering=0) as pipe, contextlib.suppress(OSError, ValueError, AttributeError):
        os.set_blocking(info, False)
        with os.fdopen(os.pidfd_open(json.loads(pipe.read() or b"")["child-pid"])) as first:
            watch = select.poll()
            watch.register(first, select.POLLIN)
            watch.poll(_EXIT_TIMEOUT_MS)
