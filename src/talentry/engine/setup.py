"""What configures the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.policy import Policy
from talentry.engine.compaction import Compaction
from talentry.engine.extensions import Extension
from talentry.engine.output import OutputType
from talentry.providers.model import Model


@dataclass(frozen=True, slots=True)
class Setup:
    """What an agent and a request bring to one turn."""

    enforcer: Enforcer
    policy: Policy
    deps: Any
    model: Model
    instruction: str
    options: Mapping[str, Any]
    output: OutputType | None
    max_steps: int
    compaction: Compaction | None
    extensions: Sequence[Extension]
    ask_user: bool
