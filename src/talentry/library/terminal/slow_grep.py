"""A fallback for ripgrep with the same output format. It runs as a process, so that a runaway regex can be killed."""

import contextlib
import os
import re
import sys
from pathlib import Path

from talentry.errors import ToolError
from talentry.library.terminal.finding import MAX_LINE_CHARS
from talentry.library.terminal.text import DecodedText, lines_of
from talentry.library.terminal.tree import Tree

MAX_FILE_BYTES = 10 * 2**20


def main(pattern: str, target: str, root: str) -> None:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        sys.exit(f"regex parse error: {error}")
    walked = (Path(*parts) for parts, entry in Tree(Path.cwd(), Path(root)).files() if not entry.is_symlink())
    for path in walked if target == "." else [Path(target)]:
        with contextlib.suppress(OSError, ToolError):
            if path.is_file() and (target != "." or path.stat().st_size <= MAX_FILE_BYTES):
                for number, line in enumerate(lines_of(DecodedText.of(path.read_bytes(), "").content), 1):
                    if search(line):
                        shown = f"\0{number}:{line[: MAX_LINE_CHARS + 1]}\n"
                        sys.stdout.buffer.write(os.fsencode(path) + shown.encode())
