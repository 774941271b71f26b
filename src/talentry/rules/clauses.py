"""Naming the sentences of a written policy that a rule enforces."""

import re
from collections.abc import Sequence

from talentry.errors import DefinitionError
from talentry.tools.rule import R, copied
from talentry.tools.tool import checked_rules

NUMBER = r"[0-9]{1,4}(?:\.[0-9]{1,4})*[a-zA-Z]?"


def clause(number: int | str | Sequence[int | str], rule: R) -> R:
    """Return a copy of the rule that names its sentence of the policy, such as 7, "4.2" or "7a", or several."""
    checked_rules([rule], "clause")
    given = number if isinstance(number, list | tuple) and number else [number]
    # A shallow copy of a limit shares its allowance.
    return copied(rule, clauses=tuple(dict.fromkeys([*rule.clauses, *map(clause_number, given)])))


def clause_number(given: object) -> str:
    """Return the number in one spelling. A float is none, since 4.10 would turn into 4.1."""
    if not (isinstance(given, int | str) and re.fullmatch(NUMBER, str(given))):
        raise DefinitionError(f"A clause has a number such as 7, '4.2' or '7a', not {given!r}.")
    return re.sub(r"\b0+(?=[0-9])", "", str(given).lower())
