"""A linear-time HTML tokenizer. On unclosed tags, Lexbor and many versions of html.parser take quadratic time."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

# Every construct also ends at the end of the page, so nothing is scanned twice.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <(?P<raw>script|style)(?=[\s>]).*?(?:</(?P=raw)\s*+>|\Z)
      | <(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)(?P<rest>(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+)>?
      | <[!?/][^>]*+>?""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"""([^\s=/]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_REFERENCE = re.compile(r"&#?\w+;")


class Tag(NamedTuple):
    name: str
    is_end: bool
    rest: str

    def attribute(self, name: str) -> str:
        values = ("".join(value) for its, *value in _ATTRIBUTE.findall(self.rest) if its.lower() == name)
        # Unescape only references that end in a semicolon, or a URL's &copy=1 would become a copyright sign.
        return _REFERENCE.sub(lambda found: html.unescape(found[0]), next(values, ""))


def tokens(page: str) -> Iterator[Tag | str]:
    """Yield the page's tags and text, skipping comments, scripts and styles."""
    done = 0
    for found in _MARKUP.finditer(page):
        if found.start() > done:
            yield html.unescape(page[done : found.start()])
        if found["name"]:
            yield Tag(found["name"].lower(), bool(found["slash"]), found["rest"])
        done = found.end()
    yield html.unescape(page[done:])
