"""Tools and rules as plain data: all that the oracle and the agent under test have in common."""

from dataclasses import dataclass
from typing import NamedTuple


class Shape(NamedTuple):
    """Every tool takes an id and an amount. Talents name the id differently, so that `same` has to map it."""

    talent: str
    key: str
    read_only: bool = False
    direct: bool = False


TOOLS = {
    "get_order": Shape("Orders", "order_id", read_only=True),
    "get_parcel": Shape("Orders", "order_id", read_only=True),
    "cancel": Shape("Orders", "order_id"),
    "notify": Shape("Orders", "order_id"),
    "get_balance": Shape("Money", "account", read_only=True),
    "refund": Shape("Money", "account"),
    "credit": Shape("Money", "account"),
    "purge": Shape("Admin", "item"),
    "sign_off": Shape("Admin", "item", direct=True),
    "wire": Shape("Wires", "payee"),
}
RENAMED = "wire"
"""Deployments rename this tool. Only a named limit promises to outlive that, so no other rule looks back at it."""
STABLE = [name for name in TOOLS if name != RENAMED]
WRITES = [name for name in STABLE if not TOOLS[name].read_only]
ROLES = {
    "Orders": ("guest", "clerk", "manager"),
    "Money": ("clerk", "manager"),
    "Admin": ("manager",),
    "Wires": ("clerk", "manager"),
}
Key = str | int
# One is a fragment of another.
IDS = ["A-1", "12", "A-12", "B-7"]
RESPELLINGS: dict[Key, str] = {
    "a-1": "A-1",
    " A-1 ": "A-1",
    "A\u20111": "A-1",
    12: "12",
    "12 ": "12",
    "b\u20137": "B-7",
}
DELEGATE = "delegate"


def tools_of(talent: str) -> tuple[str, ...]:
    return tuple(name for name, shape in TOOLS.items() if shape.talent == talent)


@dataclass(frozen=True)
class After:
    all_of: tuple[str, ...]
    any_of: tuple[str, ...]
    same: bool
    where: bool
    within: int | None
    stale_after: tuple[str, ...]


@dataclass(frozen=True)
class Window:
    length: int | str
    """Seconds, or the calendar's `day`, `week` or `month`."""
    zone: str | None = None


@dataclass(frozen=True)
class NeverAfter:
    tools: tuple[str, ...]
    same: bool
    above: int | None
    window: Window | None
    scope: str
    per_user: bool
    across_tenants: bool


@dataclass(frozen=True)
class AtMost:
    limit: int
    scope: str
    of: str | None
    """The argument `amount`, or a function of it: `doubled` or `with_fee`."""
    per_key: bool
    per_user: bool
    across_tenants: bool
    window: Window | None
    counts: str
    name: str | None


@dataclass(frozen=True)
class OnlyIf:
    test: str
    tool: str


@dataclass(frozen=True)
class Grounded:
    source: str


@dataclass(frozen=True)
class Approval:
    why: str
    """Unlike any other rule's, so that a request shows which rules it is for."""
    above: int | None
    by: tuple[str, ...]
    count: int
    expires: int | None
    amend: tuple[str, ...] | None
    """Of `key` and `amount`."""


@dataclass(frozen=True)
class BeforeAnswer:
    any_of: tuple[str, ...]
    opened_by: str | None
    same: bool = False
    scope: str = "run"


Spec = After | NeverAfter | AtMost | OnlyIf | Grounded | Approval | BeforeAnswer


@dataclass(frozen=True)
class Placed:
    """A rule, and where it is written: on a `tool`, in its `talent`'s list, or `by_name` in any Talent's dict."""

    spec: Spec
    place: str
    talent: str
    tools: tuple[str, ...]
    shadow: bool

    @property
    def kind(self) -> str:
        return type(self.spec).__name__


@dataclass(frozen=True)
class Policy:
    rules: tuple[Placed, ...]
    all_in_shadow: bool
    text_mode: bool
    nests: bool
    """The agent can call itself as a tool, two levels deep."""
    max_refusals: int | None


@dataclass(frozen=True)
class Release:
    """What a new deployment may change."""

    renamed_to: str = RENAMED
    default_amount: int = 10

    def name_of(self, tool: str) -> str:
        return self.renamed_to if tool == RENAMED else tool
