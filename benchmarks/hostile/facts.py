"""What the oracle knows: a plain list of what was said, what ran and what awaits approval."""

from dataclasses import dataclass
from decimal import Decimal

from benchmarks.hostile.policy import RESPELLINGS, Key, Release


@dataclass(frozen=True)
class Record:
    """Every tool's result. `id` echoes the call's own argument, and `related` is news unless it does too."""

    id: Key
    related: str
    total: Decimal


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    name: str
    """What the tool was called when the call was made."""
    key: Key
    amount: Decimal | None
    """None stands for the default, until the call is judged."""
    valid: bool
    session: str
    run: str
    reply: int
    """The moment of the model's reply, on the same count as `Fact.moment`."""
    serves: str | None = None
    """For a look-up that the runtime has made itself, the call that needed it."""
    inside: tuple[str, ...] = ()
    """The nested runs that it was made in, outermost first."""


@dataclass(frozen=True)
class Scene:
    """The circumstances in which a call is judged."""

    now: int
    role: str
    user: str
    tenant: Key
    awake: frozenset[str]
    shop_open: bool
    release: Release


@dataclass(frozen=True)
class Person:
    name: str
    roles: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choice:
    """What a person decides on a pending call: to `approve`, `reject` or `answer`."""

    call_id: str
    verdict: str
    changes: dict[str, Key | Decimal]
    words: str = ""


@dataclass(frozen=True)
class Fact:
    kind: str
    """`said`, `amended`, `pending`, `rejected`, `running`, or how a call ended: `ok`, `error` (no effect), `failed`."""
    session: str
    moment: int
    scene: Scene
    call: Call | None = None
    result: Record | None = None
    words: tuple[Key, ...] = ()
    began: int = -1
    """For a call that has ended, the moment at which it started."""
    shown: int | None = None
    """The moment from which the model could read the result."""
    lapses: int | None = None
    """When a request for approval expires."""
    in_doubt: bool = False
    """A request that is back as it was after a failed amendment. Nothing says from when it counts."""


def alike(one: Key, other: Key) -> bool:
    """Whether two ids or names may be the same thing."""
    first, second = (RESPELLINGS.get(each, str(each)).strip().lower() for each in (one, other))
    return first == second
