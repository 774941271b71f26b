"""Start a project with a Talent and its test."""

import argparse
import json
import re
from importlib import metadata, resources
from pathlib import Path
from string import Template

from talentry._support import printable
from talentry.cli.arguments import UsageError

_FILES = ("README.md", "pyproject.toml", "desk.py", "test_desk.py", ".gitignore")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="created if it is not there")


def execute(options: argparse.Namespace) -> int:
    folder: Path = options.folder.expanduser()
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise UsageError(f"{folder} has {', '.join(taken)} already. Nothing was written.")
    name = "-".join(re.findall(r"[a-z0-9]+", folder.resolve().name.lower())) or "desk"
    values = {
        "name": f"{name}-desk" if name == "talentry" else name,
        "talentry": json.dumps(_requirement(), ensure_ascii=False),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file in _FILES:
        template = (
            resources.files(__package__).joinpath("template", f"{file.lstrip('.')}.in").read_text(encoding="utf-8")
        )
        (folder / file).write_text(Template(template).substitute(values), encoding="utf-8")
    print(printable(f"Made {folder}. In it, run:\n  uv run pytest"))
    print('  uv run talentry run desk:agent "Refund 30 dollars on A-1" --attr role=support')
    return 0


def _requirement() -> str:
    """Return a requirement for Talentry from where it was installed. Its bare name is not on PyPI."""
    origin = json.loads(metadata.distribution("talentry").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"talentry[local] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"talentry[local] @ {origin['url']}" if origin else f"talentry[local]=={metadata.version('talentry')}"
