"""The files that a knowledge base has not read, as a list for a person or a model."""

from collections import Counter
from collections.abc import Mapping

from talentry._support import shortened

_MAX_CHARS = 2_000


def unread_lines(causes: Mapping[str, str]) -> list[str]:
    """Give each file a line. Rare causes come first, so that a folder of pictures hides no damaged document."""
    counts = Counter(causes.values())
    files = sorted(causes, key=lambda file: (counts[causes[file]], file))
    return [f"Not searched: {file}: {shortened(causes[file], 300)}" for file in files]


def unread_summary(causes: Mapping[str, str], see_also: str) -> str:
    """Return as many lines as suit a message, and say where the others are."""
    shown: list[str] = []
    size = 0
    for line in unread_lines(causes):
        if (size := size + len(line)) > _MAX_CHARS:
            shown.append(f"Not searched: {len(causes) - len(shown)} more files, which {see_also} names.")
            break
        shown.append(line)
    return "\n".join(shown)
