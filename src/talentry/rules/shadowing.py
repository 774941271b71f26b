"""Trying a rule out without enforcing it."""

from talentry.tools.rule import R, copied
from talentry.tools.tool import checked_rules


def shadow(rule: R) -> R:
    """Return a copy of the rule that records what it would refuse or have approved, and lets it pass."""
    checked_rules([rule], "shadow")
    return copied(rule, shadowed=True)
