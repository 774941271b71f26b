"""Reads the numbered sentences of a written policy, in Markdown or plain text."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from talentry.errors import TalentryError
from talentry.rules.clauses import NUMBER, clause_number

# A whole number needs its dot or bracket, so that a line which begins with "24 hours" is no clause.
_NUMBERED = re.compile(
    rf"(?:[-*+] +)?[*_]*(?:§ ?)?\(?(?P<number>{NUMBER})[*_]*(?P<mark>\\?[.):]|(?=\s))"
    r"[*_]*(?:\s+|$|(?=[A-Z]))(?P<text>.*)"
)
_ENDS = re.compile(r"[.:;!?。][\"'”)*_]*$")
_NO_TEXT = re.compile(r"<!--.*?-->|^ *(```|~~~).*?^ *\1", re.DOTALL | re.MULTILINE)


class PolicyFileError(TalentryError):
    """A policy file cannot be read, or its numbers are ambiguous."""


@dataclass
class _Sentence:
    number: str
    text: str
    line: int
    indent: int


def read_policy(path: str | os.PathLike[str]) -> dict[str, str]:
    """Return the sentences of a UTF-8 file by their numbers, in the file's order."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PolicyFileError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PolicyFileError(f"{path} is not text in UTF-8. Save it as that.") from None
    found: dict[str, _Sentence] = {}
    for sentence in _sentences_in(text, str(path)):
        if (first := found.setdefault(sentence.number, sentence)) is not sentence:
            raise PolicyFileError(
                f"{path}: lines {first.line} and {sentence.line} both have the number {first.number}. Give each "
                "sentence its own, such as 2.1 in a second section. Numbers count as typed, not as Markdown shows them."
            )
    if not found:
        raise PolicyFileError(f"{path} has no numbered sentence. Begin each on a new line, with '1.', '1)' or '4.2'.")
    sections = {number.rpartition(".")[0] for number in found}
    return {n: s.text for n, s in found.items() if n not in sections or _ENDS.search(s.text)}  # the rest are titles


def _sentences_in(text: str, path: str) -> list[_Sentence]:
    sentences: list[_Sentence] = []
    last, after_blank = None, False
    for at, raw in enumerate(_NO_TEXT.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n"), 1):
        line, indent = " ".join(raw.lstrip("> ").split()), len(raw) - len(raw.lstrip())
        if re.match(r"#+ |[-=*_]{3,}$", line):
            last, line = None, line.lstrip("# ") if _ENDS.search(line) else ""
        found = _NUMBERED.fullmatch(line)
        if found and not found["mark"] and (found["number"].isdecimal() or found["text"][:1].islower()):
            found = None  # such as "24 hours" or "2.5 percent"
        if found and last and not after_blank and _is_wrapped(found["number"], last):
            if indent <= last.indent:
                raise PolicyFileError(
                    f"{path}, line {at}: {found['number']} may be a new clause or a part of clause {last.number}. "
                    "Put a blank line before it, or join it to the line above."
                )
            found = None
        if found:
            sentences.append(last := _Sentence(clause_number(found["number"]), found["text"], at, indent))
        elif line and last and (not after_blank or indent > last.indent or not _ENDS.search(last.text)):
            last.text = f"{last.text} {line}".strip()
        elif line:
            last = None
        after_blank = not line
    return sentences


def _is_wrapped(number: str, last: _Sentence) -> bool:
    """Whether the number is out of sequence, in the middle of a sentence."""
    this, before = (int(re.split(r"\D", text)[0]) for text in (number, last.number))
    return not _ENDS.search(last.text) and this - before not in (0, 1)
