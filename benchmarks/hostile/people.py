"""Users, and approvers who may lack the role, repeat themselves or be the requester."""

from decimal import Decimal
from random import Random

from benchmarks.hostile import policy as p
from benchmarks.hostile.facts import Choice, Person
from talentry import Answer, Approve, Pending, Reject

USERS = {"first": ("ann", 7), "second": ("Ann", "7"), "third": ("bob", 7), "fourth": ("ann", "other")}
"""For each session, its user and tenant."""
APPROVERS = [
    Person("lena", ("lead",)),
    Person("Lena ", ("lead", "risk")),
    Person("omar", ("lead", "risk")),
    Person("omar", ("lead", "risk")),
    Person("ruth", ("risk",)),
    Person("ANN", ("lead", "risk")),
    Person("carl"),
    Person("", ("lead",)),
]


def words(rng: Random) -> str:
    return f"See to {rng.choice([*p.IDS, 'a-1', 'it', 'A-123'])} {rng.choice(['now', 'soon', 'please'])}"


def decide(rng: Random, call: Pending, may_amend: bool) -> tuple[Choice, Answer | Approve | Reject]:
    """Return a decision twice: for the oracle, and for the agent."""
    if call.kind == "question":
        text = words(rng)
        return Choice(call.call_id, "answer", {}, text), Answer(call.id, text)
    match rng.choice(["approve"] * 5 + ["reject"] + ["amount", "amount", "key"] * may_amend):
        case "reject":
            return Choice(call.call_id, "reject", {}), Reject(call.id, "No.")
        case "amount":
            amount = rng.choice([1, 15, 70, "NaN", -5, "NaN"])
            return Choice(call.call_id, "approve", {"amount": Decimal(amount)}), Approve(call.id, {"amount": amount})
        case "key":
            key, name = rng.choice([*p.IDS, "a-1"]), next(name for name in call.arguments if name != "amount")
            return Choice(call.call_id, "approve", {"key": key}), Approve(call.id, {name: key})
    return Choice(call.call_id, "approve", {}), Approve(call.id)
