"""Trying a rule out without enforcing it."""

import copy
from typing import TypeVar

from talentry.tools.rule import Rule
from talentry.tools.tool import checked_rules

R = TypeVar("R", bound=Rule)


def shadow(rule: R) -> R:
    """Return a copy of the rule that records what it would refuse, and lets it pass. An approval is still asked for."""
    checked_rules([rule], "shadow")
    shadowed = copy.copy(rule)
    object.__setattr__(shadowed, "shadowed", not rule.may_ask)
    return shadowed
