"""Takes the parameters' entries out of a Google, NumPy or Sphinx docstring, and leaves the rest as it was written."""

import inspect
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_HEADING = re.compile(r"\s*((keyword|other) )?(args|arguments|params|parameters)\s*:?\s*", re.IGNORECASE)
_UNDERLINE = re.compile(r"\s*[-=]{3,}\s*")
_GOOGLE = re.compile(r"\s*(?:[-*] +)?`*(?P<names>\w+)`*\s*(?:\((?P<type>.*?)\)\s*)?(?::| - )(?P<text>.*)")
_NUMPY = re.compile(r"\s*(?P<names>\w+(?:, *\w+)*)\s*(?::(?P<type>.*))?(?P<text>)")
_SPHINX = re.compile(
    r"\s*[:@](?:param|parameter|arg|argument|key|keyword) (?P<type>[^:]* )?(?P<names>\w+) ?:(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r"\s*[:@]type (?P<names>\w+) ?:(?P<type>.*)(?P<text>)")
_CHOICES = re.compile("[{'\"]")


class Entry(NamedTuple):
    """What a docstring says of one parameter."""

    text: str = ""
    type: str = ""

    def description(self, has_hint: bool) -> str:
        """Return the text, with the type where that says something that a hint does not."""
        if not self.text:
            return self.type
        return f"{self.text} ({self.type})" if self.type and (not has_hint or _CHOICES.search(self.type)) else self.text


def split_docstring(docstring: str, parameters: Collection[str]) -> tuple[str, dict[str, Entry]]:
    """Return the docstring without the entries of these parameters, and those entries."""
    lines = docstring.splitlines()
    entries: dict[str, Entry] = {}
    taken: set[int] = set()

    def take(at: int, end: int, form: re.Pattern[str]) -> None:
        if (found := form.fullmatch(lines[at])) and all(name in parameters for name in _names(found)):
            text = inspect.cleandoc("\n".join([found["text"], *lines[at + 1 : end]])).strip()
            for name in _names(found):
                known = entries.get(name, Entry())
                entries[name] = Entry(f"{known.text}\n{text}".strip(), f"{known.type} {found['type'] or ''}".strip())
            taken.update(range(at, end))

    for at, line in enumerate(lines):
        if at in taken:
            continue
        if _HEADING.fullmatch(line):
            is_underlined = _is_underlined(lines, at)
            section = list(_section(lines, at, is_underlined, parameters))
            for start, end in section:
                take(start, end, _NUMPY if is_underlined and _NUMPY.fullmatch(lines[start]) else _GOOGLE)
            if section and all(start in taken for start, _ in section):
                taken.update(range(at, section[-1][1]))
        elif line.lstrip().startswith((":", "@")):
            take(at, _end_of_entry(lines, at), _SPHINX_TYPE if _SPHINX_TYPE.fullmatch(line) else _SPHINX)
    if not taken:
        return docstring, {}
    rest = "\n".join(line.rstrip() for at, line in enumerate(lines) if at not in taken)
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), entries


def _names(found: re.Match[str]) -> list[str]:
    return re.findall(r"\w+", found["names"])


def _section(lines: list[str], heading: int, is_underlined: bool, known: Collection[str]) -> Iterator[tuple[int, int]]:
    """Yield the first line and the end of each entry under a heading."""
    at = heading + 1 + is_underlined
    is_indented = False
    while at < len(lines) and not _is_underlined(lines, at):
        end = at + 1
        if lines[at].strip():
            end = _end_of_entry(lines, at)
            if _indent(lines[at]) > _indent(lines[heading]):
                is_indented = True
            elif is_indented:
                return
            elif not lines[at - 1].strip():  # with no indent to go by, what follows a blank line may be prose
                found = _GOOGLE.fullmatch(lines[at]) or _NUMPY.fullmatch(lines[at])
                if not (found and (_names(found)[0] in known or (is_underlined and end > at + 1))):
                    return
            yield at, end
        at = end


def _end_of_entry(lines: list[str], first: int) -> int:
    end = first + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[first]):
                break
            end = at + 1
    return end


def _is_underlined(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and bool(_UNDERLINE.fullmatch(lines[at + 1]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
