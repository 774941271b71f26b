"""Markdown files that begin with a block of YAML."""

import json
import re
from pathlib import Path
from typing import Any

from talentry.errors import DefinitionError

MAX_FILE_BYTES = 2**20
MAX_HEADER_CHARS = 2**15

_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_PROSE = re.compile(r"""^((?:description|compatibility|license):[ \t]+)([^\s"'|>].*(?:\n[ \t]+\S.*)*)""", re.MULTILINE)
_FIELD = re.compile(r"^(?!name:)([\w-]+:)(.*(?:\n(?:[ \t-].*)?$)*)", re.MULTILINE)


def read_front_matter(path: Path, *, optional: bool = False) -> tuple[dict[str, Any], str]:
    """Return a file's fields and its body. Field names are in lower case, and all scalars are text."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DefinitionError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MB.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DefinitionError(f"{path} is not UTF-8. Save it in that encoding.") from None
    except OSError as error:
        raise DefinitionError(f"{path} cannot be read: {error.strerror}.") from None
    if not (fenced := _FENCED.match(text)):
        if optional:
            return {}, text.strip()
        raise DefinitionError(f"{path} has to begin with front matter between two lines of ---.")
    if len(fenced[1]) > MAX_HEADER_CHARS:
        raise DefinitionError(f"The front matter of {path} has more than {MAX_HEADER_CHARS:,} characters.")
    return _fields(fenced[1], path), text[fenced.end() :].strip()


def _fields(header: str, path: Path) -> dict[str, Any]:
    import yaml

    header = header.replace("\N{NO-BREAK SPACE}", " ")
    try:
        try:
            fields = _loaded(header)
        except yaml.YAMLError:
            fields = _loaded(_FIELD.sub(_repaired, header.expandtabs(2)))
    except (yaml.YAMLError, RecursionError) as error:
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply")
        raise DefinitionError(f"The front matter of {path} is not valid YAML: {cause}.") from None
    if not isinstance(fields, dict):
        raise DefinitionError(f"The front matter of {path} has to consist of `name: value` lines.")
    return {name.lower(): value for name, value in fields.items()}


def _loaded(header: str) -> Any:
    import yaml

    # People write "Use when: ..." and "issue #12" unquoted. YAML refuses the one, and cuts the other short.
    return yaml.load(_PROSE.sub(lambda line: line[1] + _quoted(line[2]), header), yaml.BaseLoader) or {}


def _repaired(field: re.Match[str]) -> str:
    """Quote a field that is not valid YAML, such as `globs: *.py`, so that it is read as text."""
    import yaml

    try:
        _loaded(field[0])
    except yaml.YAMLError:
        text = field[2].strip()
        is_quoted = text[:1] in "\"'" and text[-1:] == text[:1]
        return f"{field[1]} {_quoted(text[1:-1] if is_quoted else text)}"
    return field[0]


def _quoted(text: str) -> str:
    return json.dumps(" ".join(text.split()), ensure_ascii=False)
