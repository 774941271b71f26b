"""What the tests put in front of `till.py` with `talentry proxy`."""

from talentry import Enforcer
from talentry.rules import after, at_most


def noisy(result, arguments):
    print("Stray output must not reach the wire.")
    return True


RULES = {"pay": [after("verify", where=noisy), at_most(2, scope="session")]}
enforcer = Enforcer(name="Till", rules=RULES)
