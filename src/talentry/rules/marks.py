"""Says by name what `@tool(...)` says of your own tools, for tools that come from elsewhere."""

from dataclasses import dataclass

from talentry.tools.rule import Proposal, Rule, Ruling


def read_only() -> Rule:
    """Say that the tool changes nothing. It may then be repeated after a crash, and be an automatic look-up."""
    return Mark("read_only")


def untrusted() -> Rule:
    """Say that strangers or models write the tool's results, so that they ground nothing."""
    return Mark("untrusted")


@dataclass(frozen=True)
class Mark(Rule):
    marks: str

    @property
    def name(self) -> str:
        return self.marks

    def describe(self) -> str:
        return self.marks

    async def check(self, call: Proposal) -> Ruling:
        return None
