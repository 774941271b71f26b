"""A bank's card and payments desk: identity, limits, timing and approvals as rules.

talentry chat examples.bank:agent --attr user=C-1

The attr `user` is who the caller claims to be. The passcode of C-1 is 1111.
"""

import os

from examples.bank.records import Bank, sample_bank
from examples.bank.talents import Accounts, Cards, Identity, Payees, Payments, Transfers
from talentry import ChatModel, Model, ReActAgent, Store


def build(model: ChatModel | Model, bank: Bank, store: Store | str | None = None) -> ReActAgent:
    return ReActAgent(
        model,
        name="Bank",
        instruction="You help a bank's customers with their cards and payments. Accounts are kept in pounds.",
        talents=[Identity(bank), Accounts(bank), Cards(bank), Payees(bank), Payments(bank), Transfers(bank)],
        max_refusals=3,
        store=store,
        clock=bank.clock,
    )


agent = build(ChatModel(os.environ.get("MODEL", "openai:gpt-4.1-mini")), sample_bank())
