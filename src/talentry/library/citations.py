"""The Citations Talent: no answer until its quotations have been found in the pages that it cites."""

import re
from typing import Annotated, Any
from urllib.parse import urldefrag

from pydantic import BaseModel, Field

from talentry.errors import ToolError
from talentry.rules import after, before_answer
from talentry.search.folding import folded
from talentry.talents.talent import Talent
from talentry.tools.context import Context
from talentry.tools.tool import tool

MIN_QUOTE_CHARS = 15
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_MARK = re.compile(r"\[(\d{1,4}(?:, ?\d{1,4})*)\]")
_URL = re.compile(r"https?://[^\s<>\]\"']+", re.IGNORECASE)
_MARKUP = re.compile(r"\]\((?:[^()\s]|\([^()\s]*+\))*+\)|[\[\]`*]")
_WORD_END, _WORD_START = r"(?![0-9a-z]|[.,]\d)", r"(?<![0-9a-z])(?<!\d[.,])"


class Citation(BaseModel):
    url: str = Field(description="As it was given to webfetch.")
    quote: str = Field(max_length=1_000, description="The page's own words that bear out the claim.")


class Citations(Talent):
    """Write from sources, with citations that are checked. It needs Webfetch on the same agent."""

    instruction = (
        "Fetch your sources, then draft. Follow each claim with a mark such as [1], which stands for your first "
        "citation. Hand the finished text to check_citations: if it passes, it is your answer."
    )
    rules = (before_answer("check_citations"),)

    @tool(read_only=True, return_direct=True, hearsay=True, untrusted=False, rules=[after("webfetch")])
    def check_citations(
        self,
        draft: Annotated[str, Field(max_length=200_000)],
        citations: Annotated[list[Citation], Field(min_length=1, max_length=200)],
        ctx: Context[Any],
    ) -> str:
        """Check the citations of a finished text, and deliver it. Call it alone.

        Args:
            draft: The whole text, without a list of sources, which is added.
        """
        # Beside another call, the result would not be the answer, and the model could then write any other.
        if not ctx.is_alone:
            raise ToolError("Call check_citations alone, with no other call in the same reply.")
        pages: dict[str, str] = {}
        for fetch in ctx.calls.all("webfetch"):
            url = urldefrag(fetch.args["url"]).url
            pages[url] = f"{pages.get(url, '')}\n{_plain(str(fetch.result))}"
        faults = [fault for number, cited in enumerate(citations, 1) if (fault := _fault_in(number, cited, pages))]
        if faults := faults + _faults_in_draft(_CODE.sub("", draft), len(citations), pages):
            raise ToolError("\n".join(["Correct the draft, or drop the claims that no source bears out:", *faults]))
        sources = (f'[{number}] {it.url} "{" ".join(it.quote.split())}"' for number, it in enumerate(citations, 1))
        return "\n".join([draft.strip(), "", "Sources:", *sources])


def _fault_in(number: int, citation: Citation, pages: dict[str, str]) -> str | None:
    quote, page = _plain(citation.quote), pages.get(urldefrag(citation.url).url)
    if page is None:
        return f"[{number}] {citation.url} has not been fetched."
    if len(quote) < MIN_QUOTE_CHARS:
        return f"[{number}] Quote at least {MIN_QUOTE_CHARS} characters."
    # Whole words and numbers only: "costs 1" is not in "costs 1,200".
    if not re.search(_WORD_START + re.escape(quote) + _WORD_END, page):
        return f"[{number}] These words are not on {citation.url}."
    return None


def _faults_in_draft(prose: str, count: int, pages: dict[str, str]) -> list[str]:
    marked = {int(number) for mark in _MARK.findall(prose) for number in mark.split(",")}
    cited = set(range(1, count + 1))
    fetched = {_bare(url) for url in pages}
    return [
        *(f"[{number}] is in the draft, but there is no such citation." for number in sorted(marked - cited)),
        *(f"[{number}] is not marked in the draft." for number in sorted(cited - marked)),
        *(f"{url} is in the draft, but was not fetched." for url in _URL.findall(prose) if _bare(url) not in fetched),
    ]


def _bare(url: str) -> str:
    return url.partition("#")[0].rstrip(".,;:!?)/")


def _plain(text: str) -> str:
    return " ".join(folded(_MARKUP.sub("", text)).split())
