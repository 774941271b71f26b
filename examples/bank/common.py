"""What the desk's Talents share. Each `clause` number is that of a sentence in policy.md."""

from datetime import timedelta

from examples.bank.conditions import own_property
from examples.bank.records import Bank
from talentry import Talent
from talentry.rules import after, clause, only_if

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
PER_CUSTOMER = {"scope": "store", "per_attr": "user"}

VERIFIED = clause([1, 2], after("verify_identity", within=15 * MINUTE))
OWN = clause(4, only_if(own_property))


class BankTalent(Talent):
    def __init__(self, bank: Bank) -> None:
        self.bank = bank
