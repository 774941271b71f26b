"""Slash commands: prompts kept as Markdown files."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from talentry.errors import DefinitionError
from talentry.library.front_matter import read_front_matter

_PLACEHOLDER = re.compile(r"\$(?:ARGUMENTS\b|([1-9])(?!\d|[.,]\d))")


@dataclass(frozen=True)
class SlashCommand:
    name: str
    description: str
    template: str

    @classmethod
    def read(cls, name: str, path: Path) -> Self:
        fields, body = read_front_matter(path, optional=True)
        if not body:
            raise DefinitionError(f"{path} has no prompt in it.")
        return cls(name, " ".join(str(fields.get("description") or body.partition("\n")[0]).split()), body)

    def prompt(self, arguments: str = "") -> str:
        """Fill in `$ARGUMENTS` with all arguments, and `$1` to `$9` with single ones, or else append them."""
        if not _PLACEHOLDER.search(self.template):
            return f"{self.template}\n\n{arguments}".strip()
        try:
            words = shlex.split(arguments)
        except ValueError:  # an apostrophe
            words = arguments.split()
        words += [""] * 9
        return _PLACEHOLDER.sub(lambda place: words[int(place[1]) - 1] if place[1] else arguments, self.template)
